import devexplorer as dx
from tests import simulated
from tests.simulated import uuid


def test_the_freest_then_the_best_linked_within_the_allocation(sim):
    @sim.configure(gpus=6, nvlink="pairs", CUDA_VISIBLE_DEVICES="0,1,2,3,4").run
    def _():
        import os

        import pytest

        def picked(*arguments, **options):
            return sorted(int(found[5]) for found in dx.pick(*arguments, **options))

        gib = 2**30
        simulated.set_processes((1, 1, 30 * gib), (0, 1, gib // 2), (2, 1, gib), (3, 1, gib))
        assert picked() == [4]
        assert picked(2) == [2, 3]  # a little fuller than 0 and 4, but joined by NVLink
        assert picked(3) == [0, 2, 3]
        with pytest.raises(
            dx.DevExplorerError, match=r"4 can be had \(GPU1 has 9.5 GiB free; GPU5 is out"
        ):
            dx.pick(5, min_free_bytes=20e9)
        simulated.set_processes(*((gpu, 1, 39 * gib) for gpu in range(6)))
        with pytest.raises(dx.DevExplorerError, match="0 can be had"):
            dx.pick()
        for bad in (0, 1.5, "2", True):
            with pytest.raises(dx.DevExplorerError, match="whole number"):
                dx.pick(bad)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1,2,3,4"


def test_the_magic_sets_the_variable_and_can_pick_again(sim, start_kernel):
    (sim.folder / "processes").write_text(f"0 1 {2**34}\n1 1 {2**33}\n")
    kernel = start_kernel(sim.configure(gpus=4, CUDA_VISIBLE_DEVICES="0,1,2"))
    assert "cuda:0 is GPU2" in kernel.run("%load_ext devexplorer\nimport os\n%gpu pick").stdout
    assert kernel.value("os.environ['CUDA_VISIBLE_DEVICES']") == uuid(2)
    kernel.run("%gpu pick 2 --min-free 30")
    assert kernel.value("dx.snapshot().devices.ordinal.dropna().to_dict()") == {
        "GPU1": 1,
        "GPU2": 0,
    }
    for words in ("2 --min-free=30GiB", "2 --min-free 30 GB", "--min-free .5 2"):
        assert "cuda:1 is GPU1" in kernel.run(f"%gpu pick {words}").stdout
    assert "3 can be had" in kernel.attempt("%gpu pick 4").stderr
    for words in ("two", "2 GiB", "1 2", "--min-free 1.5.2"):
        assert (
            "Write: %gpu pick [N] [--min-free GIB]" in kernel.attempt(f"%gpu pick {words}").stderr
        )
