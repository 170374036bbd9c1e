"""`dx.pick()`."""

import devexplorer as dx
from tests.support import simulated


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
            dx.DevExplorerError, match=r"4 can be used \(GPU1 has 9.5 GiB free; GPU5 is out"
        ):
            dx.pick(5, min_free_bytes=20e9)
        simulated.set_processes(*((gpu, 1, 39 * gib) for gpu in range(6)))
        with pytest.raises(dx.DevExplorerError, match="0 can be used"):
            dx.pick()
        for bad in (0, 1.5, "2", True):
            with pytest.raises(dx.DevExplorerError, match="positive integer"):
                dx.pick(bad)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1,2,3,4"
