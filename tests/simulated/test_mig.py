"""Which MIG slices CUDA lists, before and after driver 570, and what can be picked."""

import pytest

import devexplorer as dx
from devexplorer.model.mig import ONE_FOR_EACH_INSTANCE, ONE_SLICE
from tests.support import simulated
from tests.support.simulated import uuid

R550, R570 = 12040, 12080
SLICES = f"{uuid(1, mig=1)},{uuid(1, mig=0)}"


@pytest.mark.parametrize(
    ("settings", "listed", "left_out", "why"),
    [
        ({"cuda": R550}, ["GPU1/0"], "GPU0", ONE_SLICE),
        ({"cuda": R550, "CUDA_VISIBLE_DEVICES": SLICES}, ["GPU1/1"], "GPU1/0", ONE_SLICE),
        ({"cuda": R550, "CUDA_VISIBLE_DEVICES": "0,2"}, ["GPU0", "GPU2"], "GPU1/0", "'0,2'"),
        ({"cuda": R570, "CUDA_VISIBLE_DEVICES": SLICES}, ["GPU1/1", "GPU1/0"], "GPU0", SLICES),
        ({"cuda": R570, "one_gi": 1}, ["GPU0", "GPU1/0", "GPU2"], "GPU1/1", ONE_FOR_EACH_INSTANCE),
    ],
)
def test_what_cuda_lists_and_why_not_the_rest(sim, settings, listed, left_out, why):
    snapshot = sim.configure(gpus=3, mig=1, **settings).snapshot()
    assert snapshot.devices.ordinal.dropna().sort_values().index.tolist() == listed
    reasons = snapshot.unavailable.query("field == 'ordinal'").set_index("device").reason
    assert why in reasons[left_out]


def test_before_570_any_slice_of_an_allocation_can_be_picked_but_only_alone(sim):
    @sim.configure(gpus=2, mig=0, cuda=R550, CUDA_VISIBLE_DEVICES=f"{uuid(0, 0)},{uuid(0, 1)}").run
    def _():
        import pytest

        from tests.support.simulated import user

        simulated.set_processes((0, 2**23, 2**33))  # on the first slice, which CUDA lists
        assert dx.pick() == [simulated.uuid(0, mig=1)]
        with pytest.raises(dx.DevExplorerError, match=r"GPU0/1 [^;]*570; GPU1 [^;]*hidden"):
            dx.pick(2)
        user.use_device()
        assert dx.pick() == [simulated.uuid(0, mig=0)]


def test_from_570_what_is_picked_is_what_cuda_then_lists(sim):
    @sim.configure(gpus=2, mig=0, cuda=R570, one_gi=1).run
    def _():
        import os

        import pytest

        with pytest.raises(dx.DevExplorerError, match=r"GPU0/1 [^;]*instance[^;]* GPU0/0"):
            dx.pick(3)
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(dx.pick(2))
        assert dx.snapshot().devices.ordinal.dropna().to_dict() == {"GPU1": 0, "GPU0/0": 1}
