"""Which functions start each phase in PyTorch and the libraries built on it."""

from collections.abc import Iterable
from functools import cache

from devexplorer.model.phases import Phase

FORWARD_FUNCTIONS = ("_call_impl", "forward", "training_step", "validation_step", "test_step")
LOADING_FUNCTIONS = ("__init__", "_apply", "load_state_dict")
# A part of the file's path, the functions (all, if none is named), and their phase.
_MARKERS: tuple[tuple[str, tuple[str, ...], Phase], ...] = (
    ("/transformers/generation/", (), "generation"),
    ("/torch/autograd/__init__.py", (), "backward"),
    ("/torch/optim/", (), "optimizer"),
    ("/torch/nn/modules/", LOADING_FUNCTIONS, "loading"),
    ("", ("from_pretrained",), "loading"),
    ("", FORWARD_FUNCTIONS, "forward"),
)
_CLOSURES = ("closure", "<lambda>")  # which an optimizer calls to compute the loss


def phases_entered(stack: Iterable[tuple[str, str]]) -> list[Phase]:
    """The phases in a call stack of files and functions. Both are outermost first."""
    entered: list[Phase] = []
    for file, function in stack:
        if phase := phase_of(file, function):
            entered.append(phase)
        elif function in _CLOSURES and entered[-1:] == ["optimizer"]:
            entered.append("forward")
    return entered


@cache
def phase_of(file: str, function: str) -> Phase | None:
    path = file.replace("\\", "/")
    for part, functions, phase in _MARKERS:
        if part in path and (not functions or function in functions):
            return phase
    return None
