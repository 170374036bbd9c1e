"""Ends a recording whose `with` statement was interrupted before `__exit__` could do anything.

Python handles a signal as a function starts. So an interrupt that came during a block's last
operator, such as `a @ b`, is raised before the first line of `__exit__`, where no `try` can catch
it. It can also be raised in the line timer's callback, just before `__exit__` would be called.
Either way the statement then drops the bound `__exit__`, and a weak reference tells us of that.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

Exit = TypeVar("Exit", bound=Callable[..., None])


def guarded_exit(method: Exit) -> Exit:
    """Decorates an `__exit__`, which is then called if the `with` statement drops it.

    The object has `_has_started`, and `_exit_guard`, which the method sets to None once it has
    taken over.
    """
    return cast("Exit", _GuardedExit(method))


class _GuardedExit:
    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, manager: Any, _owner: type | None = None) -> Callable[..., None]:
        if manager is None:
            return self._method
        bound = partial(self._method, manager)  # Python would unpack and drop a plain method
        if not manager._has_started:  # a `with` statement looks it up before it calls `__enter__`
            manager._exit_guard = weakref.ref(
                bound, lambda _: self._method(manager, KeyboardInterrupt, None, None)
            )
        return bound
