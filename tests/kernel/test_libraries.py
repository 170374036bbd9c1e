"""Fixes and `%gpu free` beside accelerate and Flax, in a real kernel, on the host."""

import pytest

from tests.support import flax_case, launcher_case
from tests.support.notebook import has_line


@pytest.fixture
def flax_kernel(sim, start_kernel):
    pytest.importorskip("flax")
    kernel = start_kernel(sim)
    kernel.run(f"%load_ext devexplorer\n{flax_case.SET_UP}")
    return kernel


@pytest.mark.linux
@pytest.mark.parametrize(
    "mistake",
    [
        "import accelerate; accelerate.Accelerator()",
        # What each rank raises on a GPU, if a cell has used it.
        "def train(): raise RuntimeError('Cannot re-initialize ' + 'CUDA in forked subprocess')",
    ],
)
def test_a_launch_that_comes_too_late(start_kernel, mistake):
    launcher_case.follow(start_kernel, mistake, "cpu")


def test_an_nnx_step_is_compiled_with_nnx_and_still_learns(flax_kernel):
    """On the events that a GPU gave for a launch-bound JAX loop, with this kernel's libraries."""
    flax_kernel.run(
        "from tests.unit.test_slow_findings import analysed, machine_of, slow_findings\n"
        "fix = slow_findings(analysed('jax', setup=machine_of(dx.snapshot()).setup))[0].fix"
    )
    flax_case.follow(flax_kernel, flax_kernel.value("fix"))


@pytest.mark.parametrize(
    ("made", "kernel_of"),
    [
        ("nnx.Linear(512, 1024, rngs=r)", "recovered_model.kernel[...]"),
        (
            "TrainState.create(apply_fn=None, params=w(), tx=optax.adam(1))",
            "recovered_model.params['w']",
        ),
        ("w()", "recovered_model['w']"),
    ],
)
def test_free_keeps_a_jax_model(flax_kernel, made, kernel_of):
    flax_kernel.run(
        "from flax.training.train_state import TrainState\n"
        "w = lambda: {'w': jax.numpy.ones((512, 1024))}\n"
        f"def fit(): params = {made}; batch = jax.numpy.ones(2**22); 1 / 0"
    )
    flax_kernel.attempt("fit()")
    report = flax_kernel.run("%gpu free cpu").stdout
    assert flax_kernel.value("hasattr(__import__('sys'), 'last_value')") is False
    assert has_line(report, "`params`", "`fit()`", "`recovered_model`")
    assert flax_kernel.value(f"{kernel_of}.shape") == [512, 1024]
