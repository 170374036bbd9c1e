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
        with pytest.raises(dx.DevExplorerError, match=r"5 GPUs: 4 .*GPU1 .*9.5 GiB.*; GPU5 "):
            dx.pick(5, min_free_bytes=20e9)
        simulated.set_processes(*((gpu, 1, 39 * gib) for gpu in range(6)))
        with pytest.raises(dx.DevExplorerError, match="1 GPU: 0 "):
            dx.pick()
        for bad in (0, 1.5, "2", True):
            with pytest.raises(dx.DevExplorerError, match=f"not {bad!r}"):
                dx.pick(bad)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1,2,3,4"


def test_a_gpu_that_fails_its_queries_is_not_picked_and_the_doctor_names_it(sim):
    @sim.configure(gpus=2, faults=simulated.failing_readings(0)).run
    def _():
        import pytest

        simulated.set_processes((1, 2**23, 2**34))  # so the dead GPU looks the freest
        assert dx.pick() == [simulated.uuid(1)]
        with pytest.raises(dx.DevExplorerError, match=r"GPU0 .*responding") as raised:
            dx.pick(2)
        assert "wait" not in str(raised.value)
        (lost,) = (finding for finding in dx.doctor() if finding.code == "gpu-lost")
        assert (lost.severity, "GPU0" in lost.summary) == ("error", True)


def test_a_value_that_hides_every_gpu_is_named_since_waiting_would_not_help(sim):
    @sim.configure(gpus=3, CUDA_VISIBLE_DEVICES='"2"').run
    def _():
        import pytest

        with pytest.raises(dx.DevExplorerError, match=r"""DEVICES='"2"'.*%gpu doctor"""):
            dx.pick()
