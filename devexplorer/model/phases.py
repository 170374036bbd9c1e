"""The phases of a training or inference program, for out-of-memory findings and the profiler."""

from collections.abc import Sequence
from typing import Literal

Phase = Literal["loading", "forward", "backward", "optimizer", "generation"]
# These include the forward passes that they run: each token's, or a checkpoint's recomputation.
_ENCLOSING: tuple[Phase, ...] = ("generation", "backward")


def current_phase(entered: Sequence[Phase]) -> Phase | None:
    """The phase of a call stack that has entered these, outermost first.

    The innermost wins, because Lightning and LBFGS run forward and backward inside the optimizer.
    Loading counts only on its own, because a forward pass may create or move layers.
    """
    working = [phase for phase in entered if phase != "loading"] or entered
    return next(
        (phase for phase in working if phase in _ENCLOSING), working[-1] if working else None
    )
