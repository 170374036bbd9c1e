"""Times copies with CUDA events and verifies the copied data. This creates contexts."""

import ctypes
import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import psutil

from devexplorer.model.missing import Cause, StepFailed
from devexplorer.model.work import Transfer
from devexplorer.resolver.cuda import NOT_READY, Cuda
from devexplorer.resolver.loader import c_library

MIB = 2**20
_PORTABLE = 1
_PEERS_REFUSED = (217, 711)  # not supported; too many peers
_PATTERN_BYTES = MIB + 7  # no power of two, so that a page in the wrong place shows
_BATCHES, _BATCH_SECONDS, _MAX_COPIES = 5, 0.02, 200
_SMALL_BYTES, _SMALL_COPIES, _HEAD_START_SECONDS = 4, 100, 0.01

_Copy = Callable[[int], object]


class _Gpu(NamedTuple):
    handle: Any
    context: Any
    size: int
    source: int
    target: int
    began: Any
    ended: Any


class Copier:
    """Measures copies between this process's ordinals, where None is the host."""

    def __init__(self, cuda: Cuda, max_bytes: int) -> None:
        self._cuda, self._call = cuda, cuda.require
        self._max_bytes = max(min(max_bytes, psutil.virtual_memory().available // 16), MIB)
        self._gpus: dict[int, _Gpu] = {}
        self._host: dict[str, int] = {}

    def measure(self, plan: Transfer, source: int | None, target: int | None) -> Transfer:
        try:
            ends = [None if end is None else self._gpu(end) for end in (source, target)]
            if plan.route.startswith("peer"):
                return self._between_peers(plan, *filter(None, ends))
            return self._run(plan, *ends)
        except StepFailed as stop:
            failure = stop.failure
            lacking = failure.cause in (Cause.NOT_SUPPORTED, Cause.NO_FUNCTION)
            if lacking or failure.code in _PEERS_REFUSED:
                return replace(plan, outcome="unsupported", note=failure.reason)
            return replace(plan, outcome="failed", note=failure.reason)

    def _gpu(self, ordinal: int) -> _Gpu:
        if ordinal not in self._gpus:
            self._call("cuInit", 0)
            handle = self._call("cuDeviceGet", ordinal)
            context = self._call("cuDevicePrimaryCtxRetain", handle)
            self._call("cuCtxSetCurrent", context)
            free, _ = self._call("cuMemGetInfo")
            size = max(min(self._max_bytes, free // 4 // MIB * MIB), MIB)
            buffers = [int(self._call("cuMemAlloc", size)) for _ in range(2)]
            events = [self._call("cuEventCreate", 0) for _ in range(2)]
            self._gpus[ordinal] = _Gpu(handle, context, size, *buffers, *events)
            if not self._host:
                self._host = {name: self._pinned() for name in ("pattern", "arrival")}
                self._fill_pattern()
        return self._gpus[ordinal]

    def _pinned(self) -> int:
        return int(self._call("cuMemHostAlloc", self._max_bytes, _PORTABLE))

    def _fill_pattern(self) -> None:
        block = os.urandom(_PATTERN_BYTES)
        for offset in range(0, self._max_bytes, len(block)):
            length = min(len(block), self._max_bytes - offset)
            ctypes.memmove(self._host["pattern"] + offset, block, length)

    @cached_property
    def _pageable(self) -> ctypes.Array[ctypes.c_char]:
        return ctypes.create_string_buffer(self._max_bytes)

    def _between_peers(self, plan: Transfer, source: _Gpu, target: _Gpu) -> Transfer:
        def may_access(ours: _Gpu, theirs: _Gpu) -> bool:
            return bool(self._call("cuDeviceCanAccessPeer", ours.handle, theirs.handle))

        plan = replace(plan, advertised=may_access(source, target))
        if plan.route == "peer access off":
            return self._run(plan, source, target)
        if not plan.advertised:
            return replace(plan, outcome="unsupported", note="peer access is not available")
        enabled = []
        try:
            for ours, theirs in ((source, target), (target, source)):
                if may_access(ours, theirs):
                    self._call("cuCtxSetCurrent", ours.context)
                    self._call("cuCtxEnablePeerAccess", theirs.context, 0)
                    enabled.append((ours, theirs))
            return self._run(plan, source, target)
        finally:
            for ours, theirs in enabled:
                self._call("cuCtxSetCurrent", ours.context)
                self._call("cuCtxDisablePeerAccess", theirs.context)

    def _run(self, plan: Transfer, source: _Gpu | None, target: _Gpu | None) -> Transfer:
        gpus = [gpu for gpu in (source, target) if gpu]
        size = min(gpu.size for gpu in gpus)
        origin = self._filled(source, plan.route, size)
        destination = self._cleared(target, plan.route, size)
        copy: _Copy = partial(self._copy, destination, origin)
        if source and target and source is not target:
            ends = (destination, target.context, origin, source.context)
            copy = lambda count: self._call("cuMemcpyPeerAsync", *ends, count, 0)  # noqa: E731
        self._call("cuCtxSetCurrent", gpus[0].context)
        first = self._seconds(gpus[0], copy, size, 1)
        repeats = min(math.ceil(_BATCH_SECONDS / first), _MAX_COPIES)
        best = min(self._seconds(gpus[0], copy, size, repeats) for _ in range(_BATCHES))
        plan = replace(plan, size_bytes=size)
        if not self._arrived(target, destination, size):
            return replace(plan, outcome="corrupt", note="the copy differs from the original")
        # A pageable copy blocks its caller, so its latency would be Python's.
        latency = None if plan.route == "pageable" else self._latency(gpus[0], copy)
        return replace(
            plan,
            outcome="through the host" if plan.route == "peer access off" else "verified",
            bandwidth_gb_per_second=round(size / best / 1e9, 2),
            latency_microseconds=latency and round(latency * 1e6, 2),
        )

    def _copy(self, destination: int, origin: int, size: int) -> None:
        self._call("cuMemcpyAsync", destination, origin, size, 0)

    def _do(self, gpu: _Gpu, work: Callable[[], object]) -> None:
        self._call("cuCtxSetCurrent", gpu.context)
        work()
        self._call("cuCtxSynchronize")

    def _filled(self, gpu: _Gpu | None, route: str, size: int) -> int:
        pattern = self._host["pattern"]
        if gpu:
            self._do(gpu, partial(self._copy, gpu.source, pattern, size))
            return gpu.source
        if route == "pinned":
            return pattern
        ctypes.memmove(self._pageable, pattern, size)
        return ctypes.addressof(self._pageable)

    def _cleared(self, gpu: _Gpu | None, route: str, size: int) -> int:
        """A zeroed destination, or a copy that did nothing would pass on an earlier one's bytes."""
        if gpu:
            self._do(gpu, partial(self._call, "cuMemsetD8", gpu.target, 0, size))
            return gpu.target
        address = self._host["arrival"] if route == "pinned" else ctypes.addressof(self._pageable)
        ctypes.memset(address, 0, size)
        return address

    def _arrived(self, gpu: _Gpu | None, address: int, size: int) -> bool:
        if gpu:
            fetched = self._cleared(None, "pinned", size)
            self._do(gpu, partial(self._copy, fetched, address, size))
            address = fetched
        ends = map(ctypes.c_void_p, (address, self._host["pattern"]))
        return not c_library().memcmp(*ends, ctypes.c_size_t(size))

    def _enqueue(self, gpu: _Gpu, copy: _Copy, size: int, repeats: int) -> None:
        self._call("cuEventRecord", gpu.began, 0)
        for _ in range(repeats):
            copy(size)
        self._call("cuEventRecord", gpu.ended, 0)

    def _elapsed(self, gpu: _Gpu) -> float:
        self._call("cuCtxSynchronize")
        return max(float(self._call("cuEventElapsedTime", gpu.began, gpu.ended)) / 1000, 1e-7)

    def _seconds(self, gpu: _Gpu, copy: _Copy, size: int, repeats: int) -> float:
        self._enqueue(gpu, copy, size, repeats)
        return self._elapsed(gpu) / repeats

    def _latency(self, gpu: _Gpu, copy: _Copy) -> float | None:
        """The time of one small copy. Large copies block the stream while Python queues these."""
        self._call("cuCtxSetCurrent", gpu.context)
        block = partial(self._copy, gpu.target, gpu.source)
        needed = math.ceil(_HEAD_START_SECONDS / self._seconds(gpu, block, gpu.size, 4))
        timings = []
        for _ in range(_BATCHES):
            for _ in range(min(needed, _MAX_COPIES)):
                block(gpu.size)
            self._enqueue(gpu, copy, _SMALL_BYTES, _SMALL_COPIES)
            status = self._cuda.call("cuEventQuery", gpu.began)
            seconds = self._elapsed(gpu)
            if status and status.code == NOT_READY:  # all were queued before the first began
                timings.append(seconds / _SMALL_COPIES)
        return min(timings, default=None)
