"""The one definition of phases, which out-of-memory findings and allocation histories share."""

import traceback

import pytest

from devexplorer.frameworks.torch.history import TorchHistory
from devexplorer.frameworks.torch.phases import phases_entered
from devexplorer.frameworks.torch.progress import progress
from devexplorer.model.phases import current_phase

CELL, CLOSURE, LAMBDA = (("cell.py", name) for name in ("<module>", "closure", "<lambda>"))
CALL = ("/lib/torch/nn/modules/module.py", "_call_impl")
MOVE = (r"C:\lib\torch\nn\modules\module.py", "_apply")
BACKWARD = ("/lib/torch/autograd/__init__.py", "backward")
STEP = ("/lib/torch/optim/adam.py", "step")
GENERATE = ("/lib/transformers/generation/utils.py", "_sample")
TRAINING_STEP = ("cell.py", "training_step")


@pytest.mark.parametrize(
    ("stack", "phase", "role"),
    [
        ([CELL, LAMBDA], None, "other"),
        ([CELL, MOVE], "loading", "parameter"),
        ([CELL, CALL, MOVE], "forward", "parameter"),
        ([LAMBDA, STEP], "optimizer", "optimizer state"),
        ([STEP, CLOSURE, TRAINING_STEP], "forward", "activation"),
        ([STEP, LAMBDA, CALL], "forward", "activation"),
        ([STEP, CLOSURE, BACKWARD], "backward", "gradient"),
        ([TRAINING_STEP, STEP], "optimizer", "optimizer state"),
        ([BACKWARD, CALL], "backward", "activation"),
        ([CALL, ("cell.py", "backward"), CALL], "forward", "activation"),
        ([("cell.py", "backward")], None, "gradient"),
        ([GENERATE, CALL], "generation", "activation"),
    ],
)
def test_a_call_stack_has_one_phase_and_allocates_one_role(stack, phase, role):
    assert current_phase(phases_entered(stack)) == phase
    frames = [{"filename": file, "name": name} for file, name in reversed(stack)]
    assert TorchHistory.role_of(None, frames) == role


@pytest.mark.slow
def test_the_methods_of_the_user_s_own_optimizers_and_modules_have_their_phases(needs_torch):
    import torch

    def fail(*_):
        raise torch.OutOfMemoryError

    class Sam(torch.optim.SGD):
        def first_step(self):
            fail()

    class Net(torch.nn.Linear):
        def load_state_dict(self, _state):
            fail()

        def __deepcopy__(self, _memo):
            fail()

    class Unbuilt(torch.optim.Optimizer):
        def __init__(self):
            fail()

    net = Net(2, 2)
    calls = {
        Unbuilt: None,
        Sam(net.parameters()).first_step: "optimizer",
        lambda: net.load_state_dict({}): "loading",
        lambda: torch.optim.swa_utils.AveragedModel(net): "loading",
    }
    for call, phase in calls.items():
        with pytest.raises(torch.OutOfMemoryError) as caught:
            call()
        frames = [frame for frame, _ in traceback.walk_tb(caught.tb)][1:]
        found = progress(torch, frames)
        assert (found and found.step.phase) == phase
