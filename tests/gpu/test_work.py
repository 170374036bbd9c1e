"""Recordings, the cell watch and measured copies, on a GPU that nothing else is using."""

import pytest

import devexplorer as dx
from tests.gpu import smi

pytestmark = pytest.mark.gpu


@pytest.mark.alone
def test_three_loads_that_all_read_100_percent_are_told_apart(kernel):
    @kernel.run
    def _():
        import time

        import torch

        a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
        b = a @ a  # noqa: F841

        def repeat(step, count):
            end = time.monotonic() + 2
            while time.monotonic() < end:
                for _ in range(count):
                    step()
                torch.cuda.synchronize()

    loads = {
        "a few SMs busy": "lambda: torch.cuda._sleep(10**9), 1",
        "tensor-bound": "lambda: torch.mm(a, a, out=b), 100",
        "memory-bound": "lambda: b.copy_(a), 1000",
    }
    for verdict, load in loads.items():
        report = kernel.run(f"%%gpu -o r\nrepeat({load})").shown("text/plain")[-1]
        print(report)
        assert f"GPU0: {verdict}" in report
        assert kernel.value("r.samples.utilization_percent.max()") >= 99
        figures = kernel.value("r.summary.value['GPU0'].dropna().to_dict()")
        watts = figures["energy_joules"] / figures["wall_seconds"]
        assert 0.7 < watts / figures["mean_power_watts"] < 2


@pytest.mark.alone
def test_a_spike_inside_one_c_call_shows_and_peak_counters_stay(kernel, folder):
    (folder / "spike.c").write_text("""#include <unistd.h>
        int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *);
        int spike(void) {
            void *memory;
            usleep(500000);
            int code = cuMemAlloc_v2(&memory, 4ul << 30);
            usleep(200000);
            cuMemFree_v2(memory);
            usleep(500000);
            return code;
        }""")
    kernel.run(f"!cc -shared -fPIC -o spike.so {folder}/spike.c")

    @kernel.run
    def _():
        import ctypes

        import torch

        torch.empty(2**30, dtype=torch.uint8, device="cuda").sum().item()
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        peak = torch.cuda.max_memory_allocated()
        with dx.record() as r:
            assert ctypes.PyDLL("./spike.so").spike() == 0  # holds the GIL
        figures, samples = r.summary.value["GPU0"], r.samples
        for column in ("process_memory_bytes", "memory_used_bytes"):
            assert 2 <= (samples[column] - samples[column][0] >= 4 * 2**30).sum() <= 7
        assert samples.seconds.diff().max() < 0.1
        assert abs(figures["process_net_memory_bytes"]) < 2**24
        assert torch.cuda.max_memory_allocated() == peak
        with dx.record() as r:
            torch.empty(peak + 2**30, dtype=torch.uint8, device="cuda")
        exact = r.summary.loc["GPU0", "torch_peak_allocated_bytes"]
        assert (exact.value, exact.method) == (torch.cuda.max_memory_allocated(), "exact")


@pytest.mark.alone
def test_measured_bandwidth_is_torchs_and_leaves_the_kernel_without_a_context(kernel):
    kernel.run("dx.measure().save('measured.json');")
    assert smi.mib_by_pid() == {}
    assert kernel.value("bool(dx.snapshot().contexts.driver_initialized.any())") is False
    outputs = kernel.run(_compare_with_torch)
    print(outputs.stdout)


def _compare_with_torch():
    import statistics

    import torch

    transfers = dx.load("measured.json").transfers
    transfers = transfers.query("source in ('host', 'GPU0') and target in ('host', 'GPU0')")
    assert set(transfers.outcome) == {"verified"}
    size = int(transfers.size_bytes.iloc[0])
    host = torch.ones(size, dtype=torch.uint8).pin_memory()
    here, there = host.cuda(), host.cuda()
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for row in transfers.query("route != 'pageable'").itertuples():
        source, target = (
            host if row.source == "host" else here,
            host if row.target == "host" else there,
        )
        rates = []
        for _ in range(5):
            ends[0].record()
            for _ in range(10):
                target.copy_(source, non_blocking=True)
            ends[1].record(), ends[1].synchronize()
            rates.append(10 * size / ends[0].elapsed_time(ends[1]) / 1e6)
        print(row.source, row.target, row.bandwidth_gb_per_second, statistics.median(rates))
        assert 0.95 <= row.bandwidth_gb_per_second / statistics.median(rates) < 1.5, (row, rates)
        assert 0.3 < row.latency_microseconds < 30, row


def test_the_watch_follows_any_library(kernel):
    def footer(code):
        return "".join(kernel.run(code).shown("text/plain"))

    kernel.run("%gpu watch\nimport torch\nfrom cuda.bindings import driver")
    assert "context created · allocated +1.0 GiB" in footer("x = torch.empty(2**28, device='cuda')")
    assert footer("y = 1") == ""
    assert footer("raw = driver.cuMemAlloc(2**31)").startswith("GPU cuda:0: this process +2.0 GiB")
    assert footer("del x") == "GPU cuda:0: allocated -1.0 GiB → 0 B"
