"""The kernel's primary contexts, looked at without making one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from devexplorer.model.records import Context
from devexplorer.query.gaps import Gaps
from devexplorer.query.ordinals import cuda_id
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.missing import Cause, Missing, known

_SCHEDULING = {0: "auto", 1: "spin", 2: "yield", 4: "blocking sync"}
_SCHEDULING_MASK = 0x7
_first_ids: dict[int, int] = {}


@contextmanager
def relaxed_capture_mode(cuda: Cuda) -> Iterator[bool]:
    """In any other mode, a query here would break a graph capture in another thread."""
    relaxed = cuda.members("CUstreamCaptureMode")["CU_STREAM_CAPTURE_MODE_RELAXED"]
    previous = known(cuda.call("cuThreadExchangeStreamCaptureMode", relaxed))
    try:
        yield previous is not None
    finally:
        if previous is not None:
            cuda.call("cuThreadExchangeStreamCaptureMode", previous)


class Contexts:
    """The primary contexts of an initialised driver, from `CUdevice` handles by ordinal."""

    def __init__(self, cuda: Cuda, handles: dict[int, Any], gaps: Gaps) -> None:
        self.cuda = cuda
        self._handles = handles
        self.current = self._current_ordinal()
        self.active: list[int] = []
        self._ids: dict[int, int] = {}
        self.records = tuple(self._read(ordinal, gaps) for ordinal in handles)

    def _read(self, ordinal: int, gaps: Gaps) -> Context:
        device, current = cuda_id(ordinal), ordinal == self.current
        answer = self.cuda.call("cuDevicePrimaryCtxGetState", self._handles[ordinal])
        if gaps.take(answer, "context", device) is None:
            return Context(device, current=current, note=answer.reason)
        flags, active = answer
        if not active:
            return Context(device, "inactive", current)
        self.active.append(ordinal)
        with self.entered(ordinal) as context:
            health = context
            if not isinstance(context, Missing):
                health = self.cuda.call("cuMemGetInfo")  # reports a sticky error, spares captures
                if (context_id := known(self.cuda.call("cuCtxGetId", context))) is not None:
                    self._ids[ordinal] = int(context_id)
                    _first_ids.setdefault(ordinal, int(context_id))
        scheduling = _SCHEDULING.get(flags & _SCHEDULING_MASK)
        if isinstance(health, Missing) and health.cause is not Cause.NO_FUNCTION:
            return Context(device, "failed", current, scheduling, health.reason)
        return Context(device, "active", current, scheduling)

    def may_have_been_reset(self) -> bool:
        """A reset destroys every stream while the objects that own them live on.

        The driver numbers contexts from 1 and never reuses a number. Gaps have innocent causes
        too, so they count only beside Numba, whose `cuda.close()` is how notebooks reset.
        """
        if any(self._ids.get(ordinal) != first for ordinal, first in _first_ids.items()):
            return True
        return "numba.cuda" in sys.modules and max(self._ids.values(), default=0) > len(self._ids)

    @contextmanager
    def entered(self, ordinal: int) -> Iterator[Any]:
        """Make an active primary context current for a moment. Yields it, or `Missing`."""
        if ordinal not in self.active:  # retaining it would create it
            yield Missing(Cause.OTHER, "this kernel has no context on that device")
            return
        handle = self._handles[ordinal]
        context = self.cuda.call("cuDevicePrimaryCtxRetain", handle)
        if isinstance(context, Missing):
            yield context
            return
        try:
            with self._pushed(context) as failure:
                yield failure or context
        finally:
            self.cuda.call("cuDevicePrimaryCtxRelease", handle)

    def ordinal_of(self, context: Any) -> int | None:
        with self._pushed(context) as failure:
            return None if failure else self._current_ordinal()

    @contextmanager
    def _pushed(self, context: Any) -> Iterator[Missing | None]:
        failure = self.cuda.call("cuCtxPushCurrent", context)
        try:
            yield failure
        finally:
            if not failure:
                self.cuda.call("cuCtxPopCurrent")

    def _current_ordinal(self) -> int | None:
        device = known(self.cuda.call("cuCtxGetDevice"))
        ordinals = {int(handle): ordinal for ordinal, handle in self._handles.items()}
        return None if device is None else ordinals.get(int(device))
