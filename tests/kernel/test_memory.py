"""Memory in a notebook, on the simulated driver with a stand-in for CuPy."""

import pytest

import devexplorer as dx
from tests.support import simulated
from tests.support.notebook import has_line


def test_the_breakdown_adds_up_and_release_empties_the_caches(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2, fast=1))

    @kernel.run
    def _():
        import ctypes
        import os
        import sys

        from tests.support.simulated import user

        user.use_device()
        user.fake_cupy()
        cupy, gib = sys.modules["cupy"], 2**30
        weights = {"w": cupy.ndarray(2 * gib)}
        cupy.ndarray(3 * gib)  # straight into the cache
        user.library.simFillPool(0, ctypes.c_uint64(5 * gib), ctypes.c_uint64(gib))
        simulated.set_processes((1, os.getpid(), 12 * gib), (1, 2**23, 6 * gib))
        assert weights

    kernel.run("cupy.ndarray(gib)")

    @kernel.run
    def _():
        import re

        from devexplorer.api.snapshot import machine_of
        from devexplorer.render.html.memory import breakdown as breakdown

        snapshot = dx.snapshot()
        parts = snapshot.memory.query("device == 'GPU1'").set_index("part")["bytes"] / 2**30
        assert parts.sum() == 40
        assert parts.drop(["driver reserve", "free"]).to_dict() == {
            "other processes": 6,
            "live arrays": 3,
            "allocated, not reachable": 1,
            "cupy cache": 3,
            "CUDA pool cache": 4,
            "context and unattributed": 1,
            "used, owner unknown": 0,
        }
        holders = [["weights['w']", "GPU1"], ["Out[3]", "GPU1"]]
        for table in (snapshot.holders, dx.holders(), dx.holders("cuda:0"), dx.holders("GPU1")):
            assert table[["path", "device"]].to_numpy().tolist() == holders
        assert dx.holders("GPU0").empty
        opening = re.search(r"<p class=.dx-answer.*?>(.*?)</p>", breakdown(machine_of(snapshot)))[1]
        assert re.findall(r"([\d.]+) GiB", opening) == ["18.0", "80.0", "12.0", "6.0"]
        assert dx.load(snapshot.save("m.json")).memory.equals(snapshot.memory)
        assert dx.release("GPU0").dropped == ()
        for dry_run in (True, False):
            freed = dx.release(dry_run=dry_run)
            assert (freed.reference_bytes, freed.cache_bytes) == (2**30, 7 * 2**30)
        assert list(dx.snapshot().allocators.cached_bytes) == [0, 0]


def test_other_kernels_are_named_by_their_notebook(sim, start_kernel):
    other = start_kernel(sim, JPY_SESSION_NAME="/home/someone/<b>train.ipynb")
    other.run(f"import ctypes; driver = ctypes.CDLL({simulated.LIBCUDA!r})")
    (sim.folder / "processes").write_text(f"0 {other.pid} {2**30}\n")
    snapshot = sim.snapshot()
    assert list(snapshot.processes.notebook) == ["<b>train.ipynb"]
    assert f"&lt;b&gt;train.ipynb (PID {other.pid}) 1.0 GiB" in snapshot._repr_html_()


@pytest.mark.usefixtures("needs_torch")
def test_locate_points_out_the_odd_one(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer\nimport torch")
    kernel.run("net = torch.nn.Sequential(*(torch.nn.Linear(4, 4, bias=False) for _ in range(3)))")
    assert kernel.value("[dx.locate(net).kind, dx.locate(net).size_bytes, dx.locate(net).odd]") == [
        "pageable",
        192,
        [],
    ]
    kernel.run("net[1].to('meta');")
    assert kernel.value("[dx.locate(net).kind, dx.locate(net).odd[0].path]") == [
        "mixed",
        "net[1].weight",
    ]
    assert has_line(kernel.run("%gpu where net").stdout.splitlines()[0], "net[1].weight", "meta")
