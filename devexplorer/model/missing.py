"""A failed call as a value."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeVar

T = TypeVar("T")


class Cause(Enum):
    NO_LIBRARY = auto()
    NO_FUNCTION = auto()
    NOT_SUPPORTED = auto()
    NO_PERMISSION = auto()
    GPU_LOST = auto()
    SKIPPED = auto()  # it hung or crashed a helper before
    HUNG = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Missing:
    """What a call gives instead of its answer. `code` is the library's own, if it gave one."""

    cause: Cause
    reason: str
    code: int | None = None


def known(answer: T | Missing) -> T | None:
    """The answer, or None in place of a failure."""
    return None if isinstance(answer, Missing) else answer
