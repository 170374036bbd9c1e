"""Caches for a function's last result, and for a function of a class."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def cache_by_class(function: F) -> F:
    """`functools.cache` for a function of a class, which mypy does not take for hashable."""
    return cast("F", cache(function))


def remember_last(function: Callable[..., T]) -> Callable[..., T]:
    """Cache a function's last result, for views that mostly see the same machine again.

    Arguments are compared, not hashed, which is instant for tables of the very same records.
    """
    last: list[tuple[tuple[Any, ...], T]] = []

    @wraps(function)
    def remembered(*arguments: Any) -> T:
        for known, result in last[:]:
            if known == arguments:
                return result
        last[:] = [(arguments, result := function(*arguments))]
        return result

    return remembered
