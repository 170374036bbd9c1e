"""Holders, the memory breakdown, release, locate and actions on a real, otherwise idle GPU."""

import pytest

import devexplorer as dx
from tests.gpu import smi
from tests.support.notebook import has_line, next_step

pytestmark = pytest.mark.gpu
MIB, GIB = 2**20, 2**30
SETUP = """
import torch
def gib(count): return torch.empty(int(count * 2**30), dtype=torch.uint8, device='cuda')
def leave_free(count): return gib(torch.cuda.mem_get_info()[0] / 2**30 - count)
"""


@pytest.mark.alone
def test_a_leak_found_after_the_failure(start_kernel):
    other = start_kernel(JPY_SESSION_NAME="/somewhere/train.ipynb")
    other.run(SETUP + "held = gib(4)")
    kernel = start_kernel()
    kernel.run(SETUP + "import cupy")
    kernel.run(
        "model = torch.nn.ModuleList(torch.nn.Linear(2**14, 2**14, False, 'cuda') for _ in 'ab')"
    )
    kernel.run("shown = gib(1); shown")  # Out[4]
    kernel.run("del shown; view = gib(1).fill_(7)[:1]; grid = cupy.ones(2**26)")
    kernel.run(
        "loss = torch.ones(2**26, device='cuda', requires_grad=True).exp().sum(); gib(0.25);"
    )
    assert kernel.attempt("def train():\n    batch = gib(3)\n    1 / 0\ntrain()").error
    kernel.run("%load_ext devexplorer\nspare = gib(0.5); del spare")

    rows = kernel.value(
        "dx.holders()[['path', 'bytes', 'small_view', 'keeps_graph']].to_numpy().tolist()"
    )
    assert {path: rest for path, *rest in rows if "no name" not in path} == {
        "local `batch` of `train()` in the last error": [3 * GIB, False, False],
        "model[0].weight": [GIB, False, False],
        "model[1].weight": [GIB, False, False],
        "Out[4]": [GIB, False, False],
        "view": [GIB, True, False],
        "grid": [GIB // 2, False, False],
        "loss.grad_fn.<…>": [GIB // 2, False, False],
        "loss": [4, False, True],
    }

    parts = kernel.value("dx.snapshot().memory.set_index('part')['bytes'].to_dict()")
    allocated, reserved = kernel.value(
        "[torch.cuda.memory_allocated(), torch.cuda.memory_reserved()]"
    )
    (gpu,), by_pid = smi.query("memory.total", "memory.reserved", "memory.free"), smi.mib_by_pid()
    independent = {
        "driver reserve": int(gpu["memory.reserved"]) * MIB,
        "other processes": by_pid[other.pid] * MIB,
        "live arrays": sum(row[1] for row in rows),
        "allocated, not reachable": allocated + GIB // 2 - sum(row[1] for row in rows),
        "torch cache": reserved - allocated,
        "cupy cache": kernel.value("cupy.get_default_memory_pool().free_bytes()"),
        "context and unattributed": by_pid[kernel.pid] * MIB - reserved - GIB // 2,
        "free": int(gpu["memory.free"]) * MIB,
    }
    assert {part: parts[part] for part in independent} == pytest.approx(independent, abs=2 * MIB)
    assert parts["allocated, not reachable"] < 64 * MIB  # the graph has what `exp` saved
    assert 0 < parts["context and unattributed"] < GIB
    assert sum(parts.values()) == pytest.approx(int(gpu["memory.total"]) * MIB, abs=MIB)
    assert "train.ipynb" in kernel.run("%gpu").shown("text/html")[0]

    stats = "dx.snapshot().allocator_stats.set_index(['measure', 'pool']).loc['requested', 'large']"
    theirs = "torch.cuda.memory_stats_as_nested_dict()['requested_bytes']['large_pool']"
    assert kernel.value(f"[int(n) for n in {stats}.iloc[2:]]") == kernel.value(
        f"[{theirs}[key] for key in ('current', 'peak', 'allocated', 'freed')]"
    )
    assert kernel.value("int(dx.snapshot().segments.size_bytes.sum())") == reserved

    figures = "(lambda r: [r.reference_bytes, r.cache_bytes])(dx.release(dry_run={}))"
    promised = kernel.value(figures.format(True))
    assert promised[0] == 4 * GIB
    assert smi.mib_by_pid() == by_pid
    freed = kernel.value(figures.format(False))
    assert freed == pytest.approx(promised, rel=0.05)
    returned = (by_pid[kernel.pid] - smi.mib_by_pid()[kernel.pid]) * MIB
    assert returned == pytest.approx(sum(freed), abs=4 * MIB)
    assert kernel.value("[view.item(), model[1].weight.isfinite().all().item()]") == [7, True]


def test_jax_and_cudas_own_pools(start_kernel):
    pytest.importorskip("jax")
    kernel = start_kernel(XLA_PYTHON_CLIENT_MEM_FRACTION="0.1")
    kernel.run("%load_ext devexplorer\nimport jax, cupy")
    kernel.run("dx.snapshot(), dx.holders(), dx.release(), dx.actions.synchronize();")
    assert kernel.value("jax._src.xla_bridge.backends_are_initialized()") is False

    @kernel.run
    def _():
        import cupy
        import jax
        from cuda.bindings import driver

        params = {"w": jax.numpy.ones(2**28).block_until_ready()}
        cupy.cuda.Device(0).use()
        side = cupy.cuda.Stream()
        kept, spare = (driver.cuMemAllocAsync(2**28, 0)[1] for _ in range(2))
        driver.cuMemFreeAsync(spare, 0)
        snapshot = dx.snapshot()
        pools = snapshot.allocators.set_index("framework")
        theirs = params["w"].device.memory_stats()
        assert pools.allocated_bytes.to_dict() == {
            "jax": theirs["bytes_in_use"],
            "CUDA pool": 2**28,
        }
        assert pools.reserved_bytes["jax"] == theirs["pool_bytes"]
        assert list(snapshot.holders.loc[0, ["path", "bytes"]]) == ["params['w']", 2**30]
        assert 0 < snapshot.memory.set_index("part")["bytes"]["context and unattributed"] < 2**30
        assert (dx.locate(params["w"]).kind, dx.locate(kept).kind) == ("device", "device")
        assert snapshot.streams.set_index("names").state["side"] == "idle"
        assert side.done
        assert "jax" in set(dx.actions.synchronize().framework)

    kernel.run("jax.numpy.ones(2**28)")
    assert kernel.value("dx.release().reference_bytes") == pytest.approx(GIB, rel=0.01)
    note = kernel.attempt("jax.numpy.ones(2**32).block_until_ready()").shown("text/plain")[0]
    assert has_line(note, "jax", "[oom-capped")


def test_free_keeps_a_model_on_the_host_whose_traceback_it_drops(kernel):
    kernel.run(SETUP + "def fit(): net = torch.nn.Linear(4, 4); batch = gib(0.1); 1 / 0")
    kernel.attempt("fit()")
    assert kernel.value("dx.release().dropped") == ["the last error"]
    assert kernel.value("str(recovered_model.weight.device)") == "cpu"


def test_locate(kernel):
    @kernel.run
    def _():
        from types import SimpleNamespace

        import cupy
        import numpy
        import torch
        from cuda.bindings import driver

        assert dx.locate(torch.ones(3)).kind == dx.locate(numpy.ones(3)).kind == "pageable"
        assert dx.locate(12345).kind == "pageable"
        assert driver.cuDeviceGetCount()[0] == 3

        whole, grid = torch.ones(2**23, device="cuda"), cupy.ones(10)
        found = dx.locate(whole[4:8])
        assert (found.kind, found.uuid, found.size_bytes) == ("device", dx.device(0)["uuid"], 16)
        assert (found.allocation_address, found.allocation_bytes) == (whole.data_ptr(), 2**25)
        foreign = SimpleNamespace(__cuda_array_interface__=grid.__cuda_array_interface__)
        assert {dx.locate(obj).kind for obj in (grid, foreign, whole.data_ptr())} == {"device"}
        assert dx.locate(torch.ones(9).pin_memory().numpy()).kind == "pinned"
        assert dx.locate(cupy.cuda.malloc_managed(4096)).kind == "managed"
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).cuda()
        net[1].running_mean = net[1].running_mean.cpu()
        assert [part.path for part in dx.locate(net).odd] == ["net[1].running_mean"]
        shared = cupy.from_dlpack(whole[100:])
        assert list(dx.holders().query("bytes > 2**20").path) == ["whole"]
        assert len(shared)


def test_actions(kernel):
    @kernel.run
    def _():
        import cupy
        import torch

        assert dx.actions.empty_cache().empty
        assert set(dx.actions.set_device("cuda:0").framework) == {"torch", "cupy"}
        torch.empty(2**28, device="cuda")
        dx.snapshot(), dx.holders(), dx.release(dry_run=True)
        assert torch.cuda.max_memory_allocated() == 2**30
        dx.actions.reset_peak_stats()
        assert torch.cuda.max_memory_allocated() == 0
        assert dx.actions.empty_cache().set_index("framework").freed_bytes["torch"] == 2**30
        dx.actions.reset_accumulated_stats()
        assert torch.cuda.memory_stats()["allocated_bytes.all.freed"] == 0

        side, other = torch.cuda.Stream(), cupy.cuda.Stream()
        dx.actions.set_stream(side)
        dx.actions.set_stream(other)
        assert (torch.cuda.current_stream(), cupy.cuda.get_current_stream()) == (side, other)
        torch.cuda._sleep(2_000_000_000)
        assert not side.query()
        dx.actions.synchronize()
        assert side.query()

        for size in (8, 16, 32):
            torch.fft.fft(torch.ones(size, device="cuda")), cupy.fft.fft(cupy.ones(size))
        assert list(dx.actions.fft_plan_cache().plans) == [3, 3]
        limited = dx.actions.limit_fft_plan_cache(2)
        assert limited[["plans", "max_plans"]].to_numpy().tolist() == [[2, 2], [2, 2]]
        assert list(dx.actions.clear_fft_plan_cache().plans) == [0, 0]


@pytest.mark.parametrize("setting", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_torchs_other_allocators_are_counted_once(start_kernel, setting):
    kernel = start_kernel(PYTORCH_CUDA_ALLOC_CONF=setting)
    kernel.run(SETUP + "held = gib(2); gib(1);")
    parts = kernel.value("dx.snapshot().memory.set_index('part')['bytes'].to_dict()")
    assert (parts["live arrays"], parts["allocated, not reachable"]) == (2 * GIB, 0)
    assert 0 < parts["context and unattributed"] < GIB
    if "expandable" in setting:  # what is mapped, and not all the addresses that torch reserved
        assert 2 * GIB <= kernel.value("dx.locate(held).allocation_bytes") < 3.1 * GIB


def test_numba_s_arrays_and_cupy_s_fft_plans(kernel):
    kernel.run("import cupy, numba.cuda; array = numba.cuda.device_array(2**28); array[5:]")
    kernel.run("cupy.fft.fft(cupy.ones(2**26 + 2, 'complex64'));")
    rows = kernel.value("dx.holders().set_index('variable').bytes.to_dict()")
    assert rows["array"] == 2 * GIB
    assert rows["cuFFT plan cache"] >= GIB // 2
    report = kernel.run("del array\n%gpu free").stdout
    assert "2.0 GiB from old outputs" in report.splitlines()[0]
    kernel.run(next_step(report))
    assert kernel.value("cupy.get_default_memory_pool().total_bytes()") == 0


def test_a_compiled_model_s_cuda_graphs_count_once_and_can_be_freed(kernel):
    kernel.run("from tests.support.training import *\nmodel = mlp()[:4]; batch = inputs(0.02)")
    kernel.run(
        "fast = torch.compile(model, mode='reduce-overhead')\n"
        "for _ in range(4): model.zero_grad(); fast(batch).mean().backward()\n"
        "model.zero_grad()"
    )
    assert kernel.value("int(dx.holders().bytes.sum()) <= torch.cuda.memory_allocated()")
    report = kernel.run("%gpu free").stdout
    assert "torch.compiler.reset()" in report
    kernel.run("torch.compiler.reset()\n%gpu free")
    assert "private" not in kernel.value("dx.snapshot().segments.pool.tolist()")


def test_the_history_waits_for_cuda_and_says_when_torch_keeps_none(start_kernel):
    kernel = start_kernel()
    kernel.run(SETUP + "from cuda.bindings import driver\nwith dx.record(memory=True): pass")
    assert kernel.value("int(driver.cuDeviceGetCount()[0])") == 3
    kernel.run("with dx.record(memory=True) as r: gib(1)")
    assert kernel.value("[r.peak.bytes.sum(), torch._C._cuda_isHistoryEnabled()]") == [GIB, False]
    other = start_kernel(PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    other.run(SETUP + "with dx.record(memory=True) as r: gib(1)\n%load_ext devexplorer")
    assert "cudaMallocAsync" in other.value("repr(r)")
    assert "[oom-too-large]" in other.attempt("gib(1000)").shown("text/plain")[0]
