"""A Flax NNX step that is not compiled. `jax.jit` would make it fast, and freeze its model."""

from tests.support.notebook import edit

SET_UP = """
import jax, optax
from flax import nnx
r = nnx.Rngs(0)
model = nnx.Sequential(nnx.Linear(64, 64, rngs=r), nnx.relu, nnx.Linear(64, 1, rngs=r))
opt, x = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param), jax.numpy.ones((32, 64))
def step(model, opt, x):
    loss, grads = nnx.value_and_grad(lambda m: ((m(x) - 9) ** 2).mean())(model)
    opt.update(model, grads)
    return loss
step(model, opt, x);
"""
LOOP = "losses = [step(model, opt, x) for _ in range(20)]"


def follow(kernel, fix):
    assert "jax.jit" not in fix
    kernel.run(f"had = step, model, opt\n{fix}\nassert had == (step, model, opt)")
    kernel.run(f"{edit(fix, 'step = nnx')}\n{LOOP}")
    assert kernel.value("[step is not had[0], bool(losses[-1] < 0.9 * losses[0])]") == [True, True]
