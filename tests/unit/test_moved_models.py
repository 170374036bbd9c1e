"""Lightning moves its model to the CPU after an error, and the diagnosis must still count it.

These trainers run on the CPU, which leaves the objects just as Lightning's teardown does.
"""

import pytest

import devexplorer as dx
from devexplorer.analysis.memory.budget import Budget, by_role
from devexplorer.frameworks.torch.cuda import Torch
from devexplorer.model.failure import ErrorFigures, MemoryFailure
from devexplorer.model.memory import Allocator
from devexplorer.model.records import Device, Machine
from devexplorer.query.kernel.memory.failure import with_holders

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
MIB = 2**20
WEIGHTS = 8 * MIB


def failed_fit(phase):
    """The error that a model of eight layers raises in this phase of its second step."""
    lightning, torch = pytest.importorskip("lightning"), pytest.importorskip("torch")

    def fail_in(here):
        if here == phase and trainer.global_step:
            raise torch.OutOfMemoryError

    class Adam(torch.optim.AdamW):
        def _init_group(self, group, weights, gradients, averages, *more):
            result = super()._init_group(group, weights, gradients, averages, *more)
            fail_in("optimizer")
            return result

    class Net(lightning.LightningModule):
        def training_step(self, x, _index):
            loss = self.net(x).sum()
            loss.register_hook(lambda _gradient: fail_in("backward"))
            fail_in("forward")
            return loss

        def test_step(self, x):
            fail_in("test")

        def configure_optimizers(self):
            return Adam(self.net.parameters(), foreach=True)

    model = Net()
    model.net = torch.nn.Sequential(*(torch.nn.Linear(512, 512, False) for _ in range(8)))
    quiet = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")
    trainer = lightning.Trainer(max_steps=2, accelerator="cpu", **dict.fromkeys(quiet, False))
    loader = torch.utils.data.DataLoader(torch.ones(32, 512), 16)
    if phase == "test":
        trainer.fit(model, loader)
    with pytest.raises(torch.OutOfMemoryError) as caught:
        (trainer.test if phase == "test" else trainer.fit)(model, loader)
    return caught.value, trainer


@pytest.fixture
def diagnose(monkeypatch):
    def diagnose(error, allocated, now=0):
        """The failure of a full GPU that had `allocated` bytes in use, and has `now`."""
        monkeypatch.setattr("sys.last_value", error, raising=False)
        figures = ErrorFigures("torch", False, 0, MIB, 0, allocated, 0)
        pools = (Allocator("g", "torch", now, allocated),)
        failure = MemoryFailure("g", figures, allocated, 0, pools=pools, others_bytes=0)
        return with_holders(failure, error, ("cuda:0",), Machine())

    return diagnose


def finding_for(failure):
    state = Machine(devices=(Device("g", "GPU0", ordinal=0),), memory_failure=failure)
    return dx.doctor(dx.Snapshot(state))[0]


def test_the_optimizer_step_gets_the_sizes_of_the_moved_model(diagnose):
    failure = diagnose(failed_fit("optimizer")[0], 4 * WEIGHTS + MIB)
    roles = {role: size // MIB for role, size in by_role(failure.roles).items()}
    assert roles == {"parameter": 8, "gradient": 8, "optimizer state": 16}
    assert failure.trainable_bytes == WEIGHTS
    finding = finding_for(failure)
    assert (finding.code, "32.0 MiB" in finding.evidence) == ("oom-model-too-large", True)
    assert "Adafactor(self.parameters())" in finding.fix


@pytest.mark.parametrize(("phase", "model_bytes"), [("forward", 4), ("backward", 3)])
def test_the_moved_model_is_not_taken_for_the_batch_s_memory(diagnose, phase, model_bytes):
    """Lightning clears the gradients between the forward and the backward pass."""
    failure = diagnose(failed_fit(phase)[0], model_bytes * WEIGHTS + 20 * MIB)
    assert failure.step.phase == phase
    assert Budget(failure).step_bytes == pytest.approx(20 * MIB, abs=1024)
    assert Budget(failure).fixed == pytest.approx(4 * WEIGHTS, abs=1024)
    assert finding_for(failure).code == "oom-too-large"


def test_what_the_error_still_holds_on_the_gpu_counts_once(diagnose, monkeypatch):
    """The optimizer's frame has a list of the averages, which the move replaces only in `state`."""
    error, trainer = failed_fit("optimizer")
    states, describe = trainer.optimizers[0].state.values(), Torch._describe
    on_gpu = {state["exp_avg"].data_ptr() for state in states}
    for state in states:
        state["exp_avg"] = state["exp_avg"].clone()

    def placed(adapter, array):
        refs = describe(adapter, array)
        return [ref._replace(place="cuda:0") if ref.address in on_gpu else ref for ref in refs]

    monkeypatch.setattr(Torch, "_describe", placed)
    failure = diagnose(error, 4 * WEIGHTS + MIB, now=WEIGHTS)
    assert by_role(failure.roles).total() // MIB == 32
    assert failure.moved_bytes // MIB == 24


def test_after_fitting_a_test_run_has_no_optimizer_state_on_the_gpu(diagnose):
    failure = diagnose(failed_fit("test")[0], 3 * WEIGHTS + MIB)
    assert "optimizer state" not in by_role(failure.roles)
    assert by_role(failure.roles)["parameter"] == WEIGHTS
    assert finding_for(failure).code == "oom-too-large"


def test_measuring_the_moved_model_runs_none_of_its_code(diagnose):
    class Watched(dict):
        def values(self):
            raise AssertionError("looking ran the user's code")

    error, trainer = failed_fit("forward")
    layer = trainer.lightning_module.net[0]
    layer._parameters = Watched(layer._parameters)
    assert by_role(diagnose(error, 5 * WEIGHTS).roles)["parameter"] == WEIGHTS


def test_a_model_that_cannot_have_been_on_the_gpu_is_not_counted(diagnose):
    assert diagnose(failed_fit("forward")[0], WEIGHTS).roles == ()
