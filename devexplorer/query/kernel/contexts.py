"""Reads the primary contexts of this process, without creating one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from devexplorer.frameworks.base import Adapter
from devexplorer.model.identity import CUDA_PREFIX, cuda_id
from devexplorer.model.missing import Cause, Missing, known
from devexplorer.model.records import Context, Device
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.resolver.cuda import Cuda

T = TypeVar("T")

_SCHEDULING = {0: "auto", 1: "spin", 2: "yield", 4: "blocking sync"}
_SCHEDULING_MASK = 0x7


@contextmanager
def relaxed_capture_mode(cuda: Cuda) -> Iterator[bool]:
    """Relax this thread's capture mode, or a query would break another thread's graph capture."""
    relaxed = cuda.members("CUstreamCaptureMode")["CU_STREAM_CAPTURE_MODE_RELAXED"]
    previous = known(cuda.call("cuThreadExchangeStreamCaptureMode", relaxed))
    try:
        yield previous is not None
    finally:
        if previous is not None:
            cuda.call("cuThreadExchangeStreamCaptureMode", previous)


class Contexts:
    """The primary contexts of an initialized driver, given its devices and their `CUdevice`."""

    def __init__(
        self,
        cuda: Cuda,
        opened: list[tuple[Device, Any]],
        unavailable: UnavailableLog,
        *,
        relaxed: bool,
    ) -> None:
        self.cuda = cuda
        self.relaxed = relaxed
        self.devices = tuple(device for device, _ in opened)
        self._handles = {d.ordinal: handle for d, handle in opened if d.ordinal is not None}
        self.current = self._current_ordinal()
        self.active: list[int] = []
        self.used_bytes: dict[int, int] = {}  # of the whole GPU, where the context is healthy
        self._ids: dict[int, int] = {}
        self.records = tuple(self._read(ordinal, unavailable) for ordinal in self._handles)

    def _read(self, ordinal: int, unavailable: UnavailableLog) -> Context:
        device, current = cuda_id(ordinal), ordinal == self.current
        answer = self.cuda.call("cuDevicePrimaryCtxGetState", self._handles[ordinal])
        if unavailable.take(answer, "context", device) is None:
            return Context(device, current=current, note=answer.reason)
        flags, active = answer
        if not active:
            return Context(device, "inactive", current)
        self.active.append(ordinal)
        with self.entered(ordinal) as context:
            health = context
            if not isinstance(context, Missing):
                health = self.cuda.call("cuMemGetInfo")  # reports sticky errors; safe in captures
                if not isinstance(health, Missing):
                    self.used_bytes[ordinal] = health[1] - health[0]
                if (context_id := known(self.cuda.call("cuCtxGetId", context))) is not None:
                    self._ids[ordinal] = int(context_id)
        scheduling = _SCHEDULING.get(flags & _SCHEDULING_MASK)
        if isinstance(health, Missing) and health.code:
            return Context(device, "failed", current, scheduling, health.reason)
        return Context(device, "active", current, scheduling)

    def may_have_been_reset(self) -> bool:
        """Whether a context may have been reset, which destroys streams whose objects live on.

        The driver numbers contexts from 1 and never reuses a number, so a reset leaves a gap.
        So does a context that is not primary, which errs on the safe side.
        """
        return max(self._ids.values(), default=0) > len(self.active)

    @contextmanager
    def entered(self, ordinal: int) -> Iterator[Any]:
        """Make an active primary context current for a moment. Yields it, or `Missing`."""
        if ordinal not in self.active:  # retaining it would create it
            yield Missing(Cause.OTHER, "this process has no CUDA context on that GPU")
            return
        handle = self._handles[ordinal]
        context = self.cuda.call("cuDevicePrimaryCtxRetain", handle)
        if isinstance(context, Missing):
            yield context
            return
        failure = self.cuda.call("cuCtxPushCurrent", context)
        try:
            yield failure or context
        finally:
            if not failure:
                self.cuda.call("cuCtxPopCurrent")
            self.cuda.call("cuDevicePrimaryCtxRelease", handle)

    def each_entered(self, work: Callable[[int], Iterable[T]]) -> list[T]:
        """The results of `work` for each ordinal that has a context, with that context current.

        A framework that is asked about any other device would create a context there.
        """
        results: list[T] = []
        for ordinal in self.active:
            with self.entered(ordinal) as context:
                if not isinstance(context, Missing):
                    results += work(ordinal)
        return results

    def _current_ordinal(self) -> int | None:
        device = known(self.cuda.call("cuCtxGetDevice"))
        ordinals = {int(handle): ordinal for ordinal, handle in self._handles.items()}
        return None if device is None else ordinals.get(int(device))


def on_each_device(
    adapters: Iterable[Adapter],
    contexts: Contexts | None,
    work: Callable[[Adapter, int], Iterable[T]],
    *,
    to_change: bool = False,
) -> list[T]:
    """The results of `work` for each adapter and each device that it may be asked about."""
    adapters = list(adapters)
    cudas = [adapter for adapter in adapters if adapter.device_prefix == CUDA_PREFIX]
    results = (
        contexts.each_entered(lambda n: [r for a in cudas for r in work(a, n)]) if contexts else []
    )
    for adapter in adapters:
        for ordinal in adapter.changeable_ordinals() if to_change else adapter.own_ordinals():
            results += work(adapter, ordinal)
    return results
