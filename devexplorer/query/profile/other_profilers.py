"""The frameworks' own profilers, which need CUPTI for themselves.

One that starts during a trace loses its first kernels to the trace's half-filled buffers, and CUPTI
gives no notice of it. So while tracing is on, the call that starts each is wrapped.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import ProfilerStart
from devexplorer.model.unavailable import UnavailableLog


class _Wrapped:
    def __init__(self, start: ProfilerStart, notify: Callable[[], object]) -> None:
        self._owner, self._name, self._original = start
        pid = os.getpid()

        @wraps(self._original, updated=())
        def notifying(*arguments: Any, **options: Any) -> Any:
            if self in _wrapped and os.getpid() == pid:  # a copy or a fork may outlive the trace
                notify()
                unwrap()
            return self._original(*arguments, **options)

        self._notifying = notifying

    def install(self) -> None:
        setattr(self._owner, self._name, self._notifying)

    def restore(self) -> None:
        if getattr(self._owner, self._name) is self._notifying:
            setattr(self._owner, self._name, self._original)


_wrapped: list[_Wrapped] = []


def running() -> str | None:
    return next(filter(None, (adapter.profiler() for adapter in imported_adapters())), None)


def note_unreadable(unavailable: UnavailableLog) -> None:
    """Note why we cannot tell, for some framework, whether its profiler runs or when it starts."""
    for adapter in imported_adapters(unavailable):
        adapter.profiler()
        adapter.profiler_start()


def before_any_starts(notify: Callable[[], object]) -> None:
    """Once, unless `unwrap` comes first. It covers the frameworks that are imported by now."""
    unwrap()
    for adapter in imported_adapters():
        if start := adapter.profiler_start():
            _wrapped.append(wrapped := _Wrapped(start, notify))
            wrapped.install()


def unwrap() -> None:
    for wrapped in tuple(_wrapped):
        wrapped.restore()
    _wrapped.clear()
