"""Every public function, on each of the machines that differ most from the H100 that we test on.

Each check is a cell of one kernel, in which `machine` says what to expect.
"""

from dataclasses import dataclass, field
from inspect import isclass

import pytest

import devexplorer as dx
from tests.support import simulated


@dataclass
class Machine:
    settings: dict
    numbered: list  # the labels, from cuda:0 on
    others: list = field(default_factory=list)
    driver: str = "580.1"
    cuda: str = "13.0"
    name: str = "Simulated GPU"
    capability: str = "8.0"
    mib: int | None = 40960  # of cuda:0; None for the host's memory
    best: list = field(default_factory=lambda: ["GPU0"])  # the picks of as many as there can be
    notes: list = field(default_factory=list)
    offers_fabric: bool = True


PAIR, MIG = {"gpus": 2, "nvlink": "pairs"}, {"gpus": 3, "mig": 0}
TWO = ["GPU0", "GPU1"]
SLICE = {"name": "Simulated GPU MIG 3g.20gb", "mib": 20096}
MACHINES = {
    "driver 535": Machine(
        {**PAIR, "cuda": 12020}, TWO, driver="535.1", cuda="12.2", best=TWO, offers_fabric=False
    ),
    "driver 550": Machine({**PAIR, "cuda": 12040}, TWO, driver="550.1", cuda="12.4", best=TWO),
    "MIG on 550": Machine(
        {**MIG, "cuda": 12040},
        ["GPU0/0"],
        ["GPU0", "GPU0/1", "GPU1", "GPU2"],
        driver="550.1",
        cuda="12.4",
        best=["GPU1", "GPU2"],
        **SLICE,
    ),
    "MIG on 570": Machine(
        {**MIG, "cuda": 12080},
        ["GPU0/0", "GPU0/1", "GPU1", "GPU2"],
        ["GPU0"],
        driver="570.1",
        cuda="12.8",
        best=["GPU0/0", "GPU0/1", "GPU1", "GPU2"],
        notes=[("index-mismatch", "info")],
        **SLICE,
    ),
    "T4": Machine(
        {"model": "t4", "cuda": 12040},
        ["GPU0"],
        driver="550.1",
        cuda="12.4",
        name="Tesla T4",
        capability="7.5",
        mib=15360,
        offers_fabric=False,
    ),
    "GB10": Machine(
        {"model": "gb10"},
        ["GPU0"],
        name="NVIDIA GB10",
        capability="12.1",
        mib=None,
        notes=[("unified-memory", "info")],
        offers_fabric=False,
    ),
}
CHECKS = []


def checks(*names):
    def register(cell):
        CHECKS.append((names, cell))
        return cell

    return register


@checks()
def _():
    def found(findings):
        """Without those about the tests' own environment, which has frameworks for the CPU."""
        ours = ("cpu-only-build", "other-python", "small-shm")
        return [(f.code, f.severity) for f in findings if f.code not in ours]


@checks("snapshot", "device")
def _(machine):
    import psutil

    snapshot = dx.snapshot(wait_seconds=60)
    assert snapshot.devices.ordinal.dropna().sort_values().index.tolist() == machine.numbered
    assert list(snapshot.devices.index) == sorted(machine.numbered + machine.others)
    assert f"driver {machine.driver} · CUDA {machine.cuda}" in repr(snapshot)
    row = dx.device("cuda:0")
    assert (row.name, row["name"]) == (machine.numbered[0], machine.name)
    assert row.compute_capability == machine.capability
    total = machine.mib * 2**20 if machine.mib else psutil.virtual_memory().total
    assert row.memory_total_bytes == total
    assert dx.device(row.uuid).name == row.name
    assert snapshot.devices.sm_active_percent.isna().all()


@checks("pick")
def _(machine):
    import pytest

    assert sorted(dx.device(uuid).name for uuid in dx.pick(len(machine.best))) == machine.best
    with pytest.raises(dx.DevExplorerError, match=rf": {len(machine.best)} can .*fewer"):
        dx.pick(len(machine.best) + 1)


@checks("resolve")
def _(machine):
    assert dx.resolve("cuStreamGetId").via == "cuGetProcAddress"
    assert dx.resolve("nvmlDeviceGetMemoryInfo_v2").found
    assert dx.resolve("cuMemcpyBatchAsync").status == (
        "needs a newer driver" if machine.driver < "570" else "absent"
    )


@checks("measure")
def _(machine):
    measured = dx.measure(max_bytes=2**20)
    pinned = measured.transfers.query("route == 'pinned' and source == 'host'")
    assert dict(zip(pinned.target, pinned.bandwidth_gb_per_second, strict=True)) == dict.fromkeys(
        machine.numbered, 25
    )
    tried = measured.transfers.query("route != 'peer access on' or advertised")
    assert set(tried.outcome) <= {"verified", "through the host"}
    assert dx.snapshot().transfers.equals(measured.transfers)


@checks("doctor")
def _(machine, found):
    import os

    for load in (0, 100):
        simulated.set_load(load)
        assert found(dx.doctor()) == machine.notes
    deep = dx.doctor(deep=True)
    assert found(deep) == machine.notes
    outcomes = deep.snapshot.checks.groupby("check").outcome.agg(list).to_dict()
    assert outcomes["allocation and copy"] == ["passed"] * len(machine.numbered)
    assert set(outcomes["fabric handle"]) == {"passed" if machine.offers_fabric else "skipped"}
    assert "cuInit" not in {call.function for call in simulated.calls() if call.pid == os.getpid()}


@checks("load", "diff", "demo", "demos", "parse")
def _(machine):
    here = dx.snapshot()
    saved = dx.load(here.save("here.json"))
    assert saved.devices.equals(here.devices)
    assert dx.diff(here, saved).empty
    assert "h100" in dx.demos()
    differences = dx.diff(dx.demo("h100"), here).set_index("field")
    assert differences.loc["driver_version"].tolist()[-1] == machine.driver
    listing = dx.parse(f"GPU 0: {here.devices['name']['GPU0']} (UUID: {simulated.uuid(0)})")
    assert dx.device(here.devices.uuid["GPU0"], listing).name == "GPU0"


@checks("gather")
def _(machine, found):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster, Client(cluster) as client:
        gathered = dx.gather(client, timeout_seconds=90)
    assert gathered.workers.devices.tolist() == [", ".join(machine.numbered)]
    assert len(gathered.devices) == len(machine.numbered + machine.others)
    assert found(dx.doctor(gathered)) == machine.notes


@checks()
def _(machine):
    import os
    import sys

    from IPython import get_ipython

    from tests.support.simulated import user

    user.use_device()
    user.fake_cupy()
    cupy, ours = sys.modules["cupy"], machine.numbered[0]
    get_ipython().run_line_magic("gpu", "watch")
    simulated.set_processes((0, os.getppid(), 2**25), (0, os.getpid(), 2**25))
    assert dx.snapshot().processes.pid.tolist() == [os.getppid(), os.getpid()]
    assert dx.snapshot().contexts.query("state == 'active'").device.tolist() == [ours]
    assert cupy.get_default_memory_pool().used == 0


@checks("holders", "locate")
def _(cupy, ours):
    import os

    from tests.support.simulated import user

    weights = cupy.ndarray(2**26)
    simulated.set_processes((0, os.getppid(), 2**25), (0, os.getpid(), 3 * 2**25))
    user.add_range(weights.data.ptr, 2**26)
    assert dx.holders()[["path", "device", "bytes"]].to_numpy().tolist() == [
        ["weights", ours, 2**26]
    ]
    for target in (weights, weights.data.ptr):
        assert (dx.locate(target).kind, dx.locate(target).device) == ("device", ours)
    snapshot = dx.snapshot()
    parts = snapshot.memory.query("device == @ours").set_index("part")["bytes"]
    assert (parts["live arrays"], parts["other processes"]) == (2**26, 2**25)
    assert parts.sum() == snapshot.devices.memory_total_bytes[ours]


@checks("cells", "actions", "release")
def _(cupy, ours):
    assert dx.cells().allocated_change_bytes.iloc[-1] == 2**26
    cupy.ndarray(2**28)
    assert dx.actions.synchronize().device.tolist() == [ours]
    assert dx.actions.empty_cache().to_numpy().tolist() == [[ours, "cupy", 2**28]]
    cupy.ndarray(2**27)
    assert dx.release().cache_bytes == 2**27


@checks("record", "recording")
def _(machine, ours, found):
    import time

    from tests.support.simulated import user

    with dx.record(trace=True) as recorded:
        user.Queue(int(machine.cuda[:2])).launch(1.2, b"gemm")
        time.sleep(1.3)
    assert recorded.summary.value[ours, "process_peak_memory_bytes"] == 3 * 2**25
    assert recorded.trace[["device", "name"]].to_numpy().tolist() == [[ours, "gemm"]]
    assert recorded.samples.sm_active_percent.isna().all()
    if "/" not in ours:  # a slice has no utilization
        assert recorded.readings[ours].verdict == "busy"
    assert dx.recording(recorded.save("run.json")).summary.equals(recorded.summary)
    assert {severity for _, severity in found(dx.doctor())} <= {"info"}


@checks("explore")
def _(machine):
    from tests.support import views

    explorer = dx.explore()
    assert machine.name.split()[-1] in views.markup(views.tab(explorer, "Overview"))
    assert "weights" in views.markup(views.tab(explorer, "Memory"))
    explorer.close()
    views.open_every_view()


@checks("max_batch")
def _(cupy, ours):
    sample = 2**26
    fits = int(dx.snapshot().devices.memory_free_bytes[ours]) // sample

    class OutOfMemoryError(MemoryError):
        __module__ = "cupy.cuda.memory"

    def step(batch):
        if batch > fits:
            wording = "Out of memory allocating {:,} bytes (allocated so far: {:,} bytes)."
            raise OutOfMemoryError(wording.format(batch * sample, 2**26))
        cupy.get_default_memory_pool().free_all_blocks()  # the stand-in never reuses its cache
        cupy.ndarray(batch * sample)

    largest = dx.max_batch(step)
    assert 0.9 * fits <= largest.batch_size <= fits
    assert largest.bytes_per_sample == sample


def test_every_public_function_has_a_check():
    functions = {name for name in dx.__all__ if not isclass(getattr(dx, name))}
    assert {name for names, _ in CHECKS for name in names} == functions


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", MACHINES)
def test_every_public_function(name, sim, start_kernel):
    machine = MACHINES[name]
    sim.configure(imex=1, DASK_DISTRIBUTED__DIAGNOSTICS__NVML="False", **machine.settings)
    simulated.build("cc", sim.folder, {"cupti.c": "libcupti.so.12"})
    kernel = start_kernel(sim, LD_LIBRARY_PATH=f"{sim.environment['LD_LIBRARY_PATH']}:{sim.folder}")
    kernel.run("%load_ext devexplorer\nfrom types import SimpleNamespace")
    kernel.run(f"machine = SimpleNamespace(**{vars(machine)!r})")
    for _, cell in CHECKS:
        kernel.run(cell)
