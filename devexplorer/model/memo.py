"""Spares a view the work of its last turn, when most of a machine is as it was."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")


def remember_last(function: Callable[..., T]) -> Callable[..., T]:
    """Arguments are compared, not hashed, which is instant for tables of the very same records."""
    last: list[tuple[tuple[Any, ...], T]] = []

    @wraps(function)
    def remembered(*arguments: Any) -> T:
        for known, result in last[:]:
            if known == arguments:
                return result
        last[:] = [(arguments, result := function(*arguments))]
        return result

    return remembered
