"""The one place that calls CUPTI, which reports what ran on each stream of this process.

It is called through ctypes, not cupti-python. That package takes 0.1 ms a record while the traced
cell runs, and its newer releases would upgrade the CUPTI and the bindings that PyTorch pins.
"""

import ctypes
import os
import platform
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from devexplorer import log
from devexplorer.model.missing import Cause, Missing
from devexplorer.resolver.cupti.buffers import Buffers
from devexplorer.resolver.cupti.callbacks import Callbacks

CUDA_MAJOR = 13
_NAME = f"libcupti.so.{CUDA_MAJOR}"
COPY, MEMSET, KERNEL, PEER_COPY = 1, 2, 10, 22
# The first fields of each kind of record, which CUDA 13's releases only add to.
_KIND = struct.Struct("<I")
_COPY = struct.Struct("<4xBBBxQQQI4xI")  # direction, from, to, bytes, start, end, device, stream
_KERNEL = struct.Struct("<16xQQ8xI4xI52xQ")  # start, end, device, stream, name
_KINDS = (KERNEL, COPY, PEER_COPY, MEMSET)
_PAGEABLE = 1
_FORCED = 1
_OTHER_SUBSCRIBER = 39

_Address, _Size = ctypes.c_void_p, ctypes.c_size_t


class Event(NamedTuple):
    """A kernel, copy or memset, timed on CUPTI's clock. A kernel's `name` is mangled."""

    kind: int
    start: int
    end: int
    ordinal: int
    stream: int
    name: bytes = b""
    bytes: int | None = None
    direction: int | None = None
    pageable: bool | None = None


class Capture(NamedTuple):
    """An ended trace, still unread."""

    buffers: Buffers | None = None
    dropped: int = 0


class Cupti:
    """The loaded library. There is one for the life of the process."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._buffers: Buffers | None = None
        self.is_on = False

    def _call(self, function: str, *arguments: object) -> Missing | None:
        if code := getattr(self._library, function)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuptiGetResultString(code, ctypes.byref(text))
            name = (text.value or b"").decode(errors="replace") or f"error {code}"
            log.debug("%s failed: %s", function, name)
            return Missing(Cause.OTHER, f"{function} gave {name}", code)
        return None

    def has_subscriber(self) -> bool:
        """Whether some profiler holds CUPTI, which takes only one."""
        handle, nothing = _Address(), ctypes.CFUNCTYPE(None)(lambda: None)
        if failure := self._call("cuptiSubscribe", ctypes.byref(handle), nothing, None):
            return failure.code == _OTHER_SUBSCRIBER
        self._call("cuptiUnsubscribe", handle)
        return False

    def clock(self) -> int:
        """CUPTI's time: nanoseconds, until torch's profiler swaps in the processor's cycles."""
        now = ctypes.c_uint64()
        self._call("cuptiGetTimestamp", ctypes.byref(now))
        return now.value

    def may_have_other_clock(self) -> bool:
        """Whether a profiler may have put its own clock in. Only on x86 does that show."""
        return platform.machine() != "x86_64" or abs(self.clock() - time.time_ns()) > 3600e9

    def start(self, max_events: int) -> Missing | None:
        """Start a trace, and give the failure if any. It needs `stop` even after a failure."""
        self.stop()  # any trace that was abandoned, or whose end was interrupted
        self._dropped()  # another profiler's
        try:
            callbacks = Callbacks()
        except OSError as error:
            reason = f"devexplorer's compiled part cannot be loaded, so reinstall it ({error})"
            return Missing(Cause.NO_LIBRARY, reason)
        self.is_on = True
        self._buffers = Buffers(callbacks, max_events)
        failure = self._call("cuptiActivityRegisterCallbacks", *callbacks.functions)
        for kind in _KINDS:
            failure = failure or self._call("cuptiActivityEnable", kind)
        return failure

    def wait(self, max_seconds: float, cancelled: threading.Event) -> None:
        """Wait for the queued work, without synchronizing, which could break a graph capture."""
        self._disable()
        deadline = time.monotonic() + max_seconds
        while self._flush() and self._buffers and self._buffers.any_out():
            if time.monotonic() >= deadline or cancelled.is_set():
                break
            time.sleep(0.01)

    def stop(self) -> Capture:
        if not self.is_on:
            return Capture()
        self._disable()
        self._flush()
        self._flush(_FORCED)
        capture = Capture(self._close(), self._dropped())
        self.is_on = False
        return capture

    def abandon(self) -> Capture:
        """End the trace, but leave CUPTI on for the profiler that took it over, until `stop`."""
        if self._buffers:
            self._flush()
        return Capture(self._close())

    def _disable(self) -> None:
        for kind in _KINDS:
            self._call("cuptiActivityDisable", kind)

    def _flush(self, flags: int = 0) -> bool:
        return self._call("cuptiActivityFlushAll", flags) is None

    def _close(self) -> Buffers | None:
        buffers, self._buffers = self._buffers, None
        if buffers:
            buffers.close()
        return buffers

    def _dropped(self) -> int:
        """The records that found no buffer since this was last asked."""
        count = _Size()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, ctypes.byref(count))
        return count.value

    def read(self, capture: Capture, most: int) -> tuple[list[Event], int]:
        """The first `most` events, and how many more there were."""
        records = (record for each in capture.buffers or () for record in self._records(*each))
        kept, names = islice(records, min(most, sys.maxsize)), cache(ctypes.string_at)
        events = [_event(*record, names) for record in kept]
        return events, capture.dropped + sum(1 for _ in records)

    def _records(self, address: int, used: int) -> Iterator[tuple[memoryview, int, int]]:
        """One buffer's memory, with the kind and offset of each record in it."""
        memory, record = memoryview((ctypes.c_char * used).from_address(address)), _Address()
        arguments = _Address(address), _Size(used), ctypes.byref(record)
        while used and not self._library.cuptiActivityGetNextRecord(*arguments):
            offset = (record.value or 0) - address
            if (kind := _KIND.unpack_from(memory, offset)[0]) in _KINDS:
                yield memory, kind, offset


def _event(memory: memoryview, kind: int, offset: int, names: Callable[[int], bytes]) -> Event:
    if kind == KERNEL:
        start, end, ordinal, stream, name = _KERNEL.unpack_from(memory, offset)
        return Event(kind, start, end, ordinal, stream, names(name) if name else b"")
    direction, source, target, size, start, end, ordinal, stream = _COPY.unpack_from(memory, offset)
    if kind == MEMSET:  # it has its value where a copy has its direction
        return Event(kind, start, end, ordinal, stream, bytes=size)
    pageable = _PAGEABLE in (source, target)
    return Event(kind, start, end, ordinal, stream, b"", size, direction, pageable)


_loaded: list[Cupti] = []


def load_cupti() -> Cupti | None:
    """Load the copy of CUPTI that is mapped already, or else pip's, as PyTorch would.

    `cuda.pathfinder` cannot be asked for one major version: it loads whichever it finds first.
    """
    from_pip = (Path(site, "nvidia/cu13/lib", _NAME) for site in sys.path if site)
    choices = [
        (_NAME, os.RTLD_NOLOAD),
        *((str(path), os.RTLD_LOCAL) for path in from_pip if path.exists()),
        (_NAME, os.RTLD_LOCAL),
    ]
    for name, mode in () if _loaded else choices:
        try:
            _loaded.append(Cupti(ctypes.CDLL(name, mode)))
            break
        except OSError:
            continue
    return loaded_cupti()


def loaded_cupti() -> Cupti | None:
    return next(iter(_loaded), None)
