"""The explorer in a real kernel, on a real GPU that nothing else is using."""

import json
import re
from pathlib import Path

import pytest

import devexplorer as dx
from tests.gpu import smi

pytestmark = pytest.mark.gpu
MIB = 2**20


def snapshot_of(kernel, folder):
    kernel.run(f"dx.snapshot().save({str(folder / 's.json')!r});")
    return dx.load(folder / "s.json")


@pytest.mark.alone
def test_values_agree_with_nvidia_smi(kernel, folder):
    kernel.run("import torch; x = torch.ones(2**28, device='cuda'); torch.cuda.synchronize()")
    snapshot = snapshot_of(kernel, folder)
    texts = {"name": "name", "uuid": "uuid", "pci.bus_id": "pci_bus_id", "index": "smi_index"}
    texts["compute_cap"] = "compute_capability"
    numbers = {
        f"memory.{p}": (f"memory_{p}_bytes", MIB, 2) for p in ("total", "reserved", "used", "free")
    }
    numbers["temperature.gpu"] = ("temperature_celsius", 1, 3)
    numbers["enforced.power.limit"] = ("power_limit_watts", 1, 0)
    numbers["clocks.mem"] = ("memory_clock_mhz", 1, 0)
    details = {"vbios_version": "vbios_version", "pcie.link.width.max": "pcie_max_width"}
    details["clocks.max.sm"] = "max_sm_clock_mhz"
    for expected in smi.query(*texts, *numbers, *details, "driver_version"):
        label = f"GPU{expected['index']}"
        row = snapshot.devices.loc[label]
        facts = snapshot.properties.set_index(["device", "name"])["value"][label]
        assert {k: str(row[v]) for k, v in texts.items()} == {k: expected[k] for k in texts}
        assert {k: str(facts[v]) for k, v in details.items()} == {k: expected[k] for k in details}
        for field, (column, scale, slack) in numbers.items():
            assert row[column] / scale == pytest.approx(float(expected[field]), abs=slack), field
        assert f"driver {expected['driver_version']}" in repr(snapshot)
    (ours,) = snapshot.processes[snapshot.processes.this_kernel].itertuples()
    assert (ours.pid, ours.memory_bytes // MIB) == (kernel.pid, smi.mib_by_pid()[kernel.pid])
    assert "ipykernel_launcher" in ours.command

    links = snapshot.peers("link")
    for line in re.findall(r"^GPU\d+\t.*", smi.run("topo", "-m"), re.MULTILINE):
        label, *cells = (cell.strip() for cell in line.split("\t"))
        affinity = list(snapshot.devices.loc[label, ["cpu_affinity", "numa_affinity"]])
        assert cells[: len(links) + 2] == [*links.loc[label], *affinity]


def test_values_agree_with_the_frameworks(kernel):
    @kernel.run
    def _():
        import cupy
        import torch

        row, theirs = dx.device("cuda:0"), torch.cuda.get_device_properties(0)
        facts = dx.snapshot().properties.set_index(["device", "name"])["value"][row.name]
        assert (row["name"], row["uuid"]) == (theirs.name, f"GPU-{theirs.uuid}")
        assert row["compute_capability"] == f"{theirs.major}.{theirs.minor}"
        assert facts["MULTIPROCESSOR_COUNT"] == theirs.multi_processor_count
        assert facts["L2_CACHE_SIZE"] == theirs.L2_cache_size
        usable = row["memory_total_bytes"] - row["memory_reserved_bytes"]
        assert abs(usable - theirs.total_memory) < 2 * 2**20

        ours = {name.replace("_", ""): value for name, value in facts.items()}
        attributes = {name.upper(): v for name, v in cupy.cuda.Device(0).attributes.items()}
        shared = ours.keys() & attributes.keys()
        assert len(shared) > 40
        assert {name: ours[name] for name in shared} == {name: attributes[name] for name in shared}
        for ref in (torch.device("cuda"), torch.device("cuda:0"), cupy.cuda.Device(0), theirs.uuid):
            assert dx.device(ref)["uuid"] == row["uuid"]


def test_devices_of_the_other_frameworks(kernel):
    for name in ("jax", "numba", "cuda.core"):
        pytest.importorskip(name)

    @kernel.run
    def _():
        import jax
        from cuda import core
        from numba import cuda

        for ref in (jax.devices()[0], core.Device(0), cuda.get_current_device()):
            assert dx.device(ref)["ordinal"] == 0


@pytest.mark.parametrize("imports", ["", "import torch, cupy"])
def test_looking_changes_nothing(kernel, imports):
    kernel.run(imports)
    kernel.run("%gpu")
    kernel.run("from tests.support.views import open_every_view; open_every_view()")

    @kernel.run
    def _():
        import os
        import time

        from cuda.bindings import driver

        time.sleep(2.5)
        dx.snapshot()  # once more, now that libcuda is certainly loaded
        assert driver.cuDeviceGetCount()[0] == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED
        if (child := os.fork()) == 0:
            try:
                import torch

                os._exit(int(torch.ones(7, device="cuda").sum()))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

    assert kernel.pid not in smi.mib_by_pid()


def test_no_context_is_made_after_torch_initializes(kernel):
    kernel.run("import torch, cupy; torch.cuda.init()")
    kernel.run("from tests.support.views import open_every_view; open_every_view()")
    assert kernel.value("list(dx.snapshot().contexts.state)")[0] == "inactive"
    assert kernel.pid not in smi.mib_by_pid()


def test_a_stream_reads_busy_then_idle(kernel):
    @kernel.run
    def _():
        import cupy
        import torch
        from cuda.bindings import driver

        def read(name):
            return dx.snapshot().streams.set_index("names").loc[name]

        urgent, pool = torch.cuda.Stream(priority=-1), {"copy": cupy.cuda.Stream()}
        generic = torch.Stream(device="cuda")
        read("urgent")
        with torch.cuda.stream(urgent):
            torch.cuda._sleep(6_000_000_000)
            assert read("urgent").roles == "current"
        row = read("urgent")
        assert (row.state, row.priority, row["flags"]) == ("busy", -1, "non-blocking")
        assert (row.id, row.device) == (
            driver.cuStreamGetId(urgent.cuda_stream)[1],
            dx.device(0).name,
        )
        row = read("pool['copy']")
        assert (row.state, row["flags"], row.handle) == ("idle", "blocking", pool["copy"].ptr)
        assert (read("generic").state, generic.query()) == ("idle", True)
        urgent.synchronize()
        assert read("urgent").state == "idle"


def test_borrowed_streams_are_never_queried(kernel):
    pytest.importorskip("numba")
    pytest.importorskip("cuda.core")

    @kernel.run
    def _():
        import cupy
        import torch
        from cuda import core
        from cuda.bindings import driver
        from numba import cuda

        torch.ones(1, device="cuda")
        core.Device().set_current()
        handle = int(driver.cuStreamCreate(0)[1])
        external = torch.cuda.ExternalStream(handle)
        with torch.cuda.stream(external):
            wrappers = [
                torch.cuda.current_stream(),
                cupy.cuda.ExternalStream(handle),
                cupy.cuda.Stream.from_external(external),
                cuda.external_stream(handle),
                core.Stream.from_handle(handle),
            ]
        owned = cuda.stream()
        driver.cuStreamDestroy(handle)
        streams = dx.snapshot().streams
        dead = streams[streams.handle == handle]
        assert set(dead.state) == {"not queried"}
        assert set(dead.framework) == {"torch", "cupy", "numba", "cuda.core"}, streams.to_string()
        assert all(f"wrappers[{n}]" in " ".join(dead.names) for n in range(len(wrappers)))
        row = streams.set_index("names").loc["owned"]
        assert (row.state, row.handle, row.device) == ("idle", int(owned), dx.device(0).name)
        defaults = streams[streams.roles.str.contains("default")]
        assert set(defaults.framework) == {"torch", "cupy", "numba", "cuda.core"}
        assert set(defaults.state) == {"idle"}


def test_streams_of_a_reset_context_are_never_queried(kernel):
    pytest.importorskip("numba")
    kernel.run("from numba import cuda; old = [cuda.stream() for _ in range(8)]; cuda.close()")
    kernel.run("import cupy; cupy.cuda.Device(0).use(); array = cupy.empty(100)")
    assert kernel.value("list(dx.snapshot().contexts.state)")[0] == "active"
    states = kernel.value("list(dx.snapshot().streams.query('names != \"\"').state)")
    assert states == ["not queried"] * 8


def test_graph_captures_succeed_with_the_explorer_live(kernel):
    kernel.run("%gpu")

    @kernel.run
    def _():
        import threading
        import time

        import torch

        x, side, done = torch.zeros(8, device="cuda"), torch.cuda.Stream(), []

        def capture(times, during=lambda: time.sleep(0.02)):
            for _ in range(times):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=side):
                    x.add_(1)
                    during()
                graph.replay()
                done.append(True)

        def look():
            assert dx.snapshot().streams.set_index("names").state["side"] == "capturing"

        def look_from_another_thread():
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor() as pool:
                pool.submit(look).result()

        capture(200)
        capture(5, look)
        capture(5, look_from_another_thread)
        worker = threading.Thread(target=capture, args=(200, lambda: time.sleep(0.002)))
        worker.start()

    while kernel.value("worker.is_alive()"):  # each of these cells has the streams read again
        pass
    assert kernel.value("[len(done), x[0].item()]") == [410, 410]


def test_a_blocking_streams_capture_survives(kernel):
    @kernel.run
    def _():
        import cupy

        x, side = cupy.zeros(8), cupy.cuda.Stream()
        x += 1
        with side:
            side.begin_capture()
            x += 1
            streams = dx.snapshot().streams.set_index("roles")
            side.end_capture().launch()
        assert dict(streams.state) == {"current": "capturing", "default": "not queried"}
        assert float(x[0]) == 2


def test_the_explorer_renders_after_a_device_side_assert(kernel):
    kernel.run("%gpu")
    kernel.run("import torch; side = torch.cuda.Stream()")
    crash = "torch.ones(2, device='cuda')[torch.tensor([9], device='cuda')].item()"
    assert "device-side assert" in kernel.attempt(crash).error
    (still,) = kernel.attempt("%gpu").shown("text/html")
    assert smi.query("name")[0]["name"] in still
    assert re.search('dx-problem">[^<]*device-side assert', still)
    kernel.run("from tests.support.views import open_every_view; open_every_view()")
    assert kernel.value("list(set(dx.snapshot().streams.state))") == ["failed"]


def test_visible_devices_cases(kernel):
    recorded = json.loads((Path(__file__).parents[1] / "data/visible-devices.json").read_text())
    gpus = smi.query("uuid")
    if len(gpus) != 1:
        pytest.skip("the cases were recorded on a machine with one GPU")
    old, new = recorded["only_gpu"][4:], gpus[0]["uuid"][4:]
    spellings = (str, str.upper, lambda uuid: uuid.replace("-", ""))
    kernel.run("import os")
    for case in recorded["cases"]:
        value = f"GPU-{new[0]}" if case["value"] == f"GPU-{old[0]}" else case["value"]
        for spell in spellings:
            value = value.replace(spell(old), spell(new))
        kernel.run(f"os.environ['CUDA_VISIBLE_DEVICES'] = {value!r}")
        seen = kernel.value("dx.snapshot().devices.hidden.tolist()")
        # Without "GPU-" a UUID is read as a number, as "0abc" is: "0bb6ea9f-..." is device 0.
        is_device_zero = value == new and re.match(r"0+(?![0-9])", new)
        assert seen == [case["count"] == 0 and not is_device_zero], value


def test_a_late_change_of_visible_devices_is_ignored(kernel):
    kernel.run(
        "import os, torch; torch.cuda.is_available(); os.environ['CUDA_VISIBLE_DEVICES'] = ''"
    )
    assert kernel.value("int(dx.snapshot().devices.ordinal.min())") == 0
    assert kernel.value("'WARP_SIZE' in set(dx.snapshot().properties.name)")


def test_the_bar_shows_the_memory_of_this_process(kernel):
    kernel.run("import torch; held = torch.ones(2**30, device='cuda')")
    line = kernel.run("%gpu bar").shown("text/plain")[0].splitlines()[2]
    assert 4 < float(re.search(r"cuda:0 +([0-9.]+) GiB", line)[1]) < 6


def test_a_retry_reaches_a_real_gpu(kernel):
    @kernel.run
    def _():
        from devexplorer.query.machine.trials import NvmlTrial

        assert NvmlTrial("GPU0", [0], was_unreachable=True).conclude()
        assert dx.snapshot().devices.power_watts.notna().all()
