"""The one place that calls CUPTI, which reports what ran on each stream of this process.

It is called through ctypes, not cupti-python. That package takes 0.1 ms a record while the traced
cell runs, and its newer releases would upgrade the CUPTI and the bindings that PyTorch pins.
"""

import ctypes
import os
import platform
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from devexplorer.resolver.interrupts import defer_within
from devexplorer.resolver.missing import Cause, Missing

CUDA_MAJOR = 13
_NAME = f"libcupti.so.{CUDA_MAJOR}"
COPY, MEMSET, KERNEL, PEER_COPY = 1, 2, 10, 22
# The first fields of each kind of record, which CUDA 13's releases only add to.
_COPY = struct.Struct("<4xBBBxQQQI4xI")  # direction, from, to, bytes, start, end, device, stream
_KERNEL = struct.Struct("<16xQQ8xI4xI52xQ")  # start, end, device, stream, name
_KINDS = (KERNEL, COPY, PEER_COPY, MEMSET)
_PAGEABLE = 1
_BUFFER_BYTES = 2**20
_FORCED = 1
_OTHER_SUBSCRIBER = 39

_Address, _Size = ctypes.c_void_p, ctypes.c_size_t
_Requested = ctypes.CFUNCTYPE(None, *map(ctypes.POINTER, (_Address, _Size, _Size)))
_Completed = ctypes.CFUNCTYPE(None, _Address, ctypes.c_uint32, _Address, _Size, _Size)


class Event(NamedTuple):
    """Times are on CUPTI's clock. `name` is a kernel's, mangled; `direction` is a copy's."""

    kind: int
    start: int
    end: int
    ordinal: int
    stream: int
    name: bytes = b""
    bytes: int | None = None
    direction: int | None = None
    pageable: bool | None = None


class Cupti:
    """One for the life of the process, since CUPTI keeps the callbacks that it is given."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._callbacks = _Requested(self._lend_buffer), _Completed(self._take_buffer)
        self._lent: dict[int, ctypes.Array[ctypes.c_uint64]] = {}
        self._names: dict[int, bytes] = {}
        self._events: list[Event] = []
        self._most = 0
        self._restore_interrupts: Callable[[], None] = lambda: None
        self._unreturned: list[object] = []
        self.dropped = 0
        self.lost_buffers = False

    def _call(self, function: str, *arguments: object) -> Missing | None:
        if code := getattr(self._library, function)(*arguments):
            text = ctypes.c_char_p()
            self._library.cuptiGetResultString(code, ctypes.byref(text))
            name = (text.value or b"").decode(errors="replace") or f"error {code}"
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
        """Nanoseconds, until torch's profiler puts the processor's cycle counter in their place."""
        now = ctypes.c_uint64()
        self._call("cuptiGetTimestamp", ctypes.byref(now))
        return now.value

    def may_have_served_torch(self) -> bool:
        """On x86, torch's profiler leaves its own clock behind."""
        return platform.machine() != "x86_64" or abs(self.clock() - time.time_ns()) > 3600e9

    def start(self, most_events: int) -> Missing | None:
        self._events, self._names, self._most, self.dropped = [], {}, most_events, 0
        callbacks = self._lend_buffer.__code__, self._take_buffer.__code__
        self._restore_interrupts = defer_within(callbacks)
        failure = self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        for kind in _KINDS:
            failure = failure or self._call("cuptiActivityEnable", kind)
        if failure:
            self.stop(0)
        return failure

    def stop(self, patience_seconds: float) -> list[Event]:
        """Waits for queued work without synchronising, which could break a graph capture."""
        try:
            for kind in _KINDS:
                self._call("cuptiActivityDisable", kind)
            deadline = time.monotonic() + patience_seconds
            while not self._call("cuptiActivityFlushAll", 0) and self._lent:
                if time.monotonic() >= deadline:
                    break
                time.sleep(0.01)
        finally:
            self._call("cuptiActivityFlushAll", _FORCED)
            events = self.abandon()
        lost = _Size()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, ctypes.byref(lost))
        self.dropped += lost.value
        return events

    def abandon(self) -> list[Event]:
        """What has come so far. Buffers that went to another profiler may yet be written to."""
        self._restore_interrupts()
        self.lost_buffers = bool(self._lent)
        self._unreturned += self._lent.values()
        events, self._events, self._most, self._lent = self._events, [], 0, {}
        return events

    def _lend_buffer(self, address: Any, size: Any, most: Any) -> None:
        buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_buffer(
        self, _context: int, _stream: int, address: int, _size: int, used: int
    ) -> None:
        buffer = self._lent.get(address)
        if buffer is None:  # another profiler's
            return
        record = _Address()
        arguments = _Address(address), _Size(used), ctypes.byref(record)
        while used and not self._library.cuptiActivityGetNextRecord(*arguments):
            offset = (record.value or 0) - address
            if (kind := buffer[offset // 8] & 0xFFFFFFFF) not in _KINDS:
                continue
            if len(self._events) < self._most:
                self._events.append(self._event(kind, buffer, offset))
            else:
                self.dropped += 1
        self._lent.pop(address, None)

    def _event(self, kind: int, buffer: ctypes.Array[ctypes.c_uint64], offset: int) -> Event:
        if kind == KERNEL:
            start, end, ordinal, stream, name = _KERNEL.unpack_from(buffer, offset)
            if name not in self._names:
                self._names[name] = ctypes.string_at(name) if name else b""
            return Event(kind, start, end, ordinal, stream, self._names[name])
        direction, source, target, size, start, end, ordinal, stream = _COPY.unpack_from(
            buffer, offset
        )
        if kind == MEMSET:  # it has its value where a copy has its direction
            return Event(kind, start, end, ordinal, stream, bytes=size)
        return Event(
            kind, start, end, ordinal, stream, b"", size, direction, _PAGEABLE in (source, target)
        )


_loaded: list[Cupti] = []


def load_cupti() -> Cupti | None:
    """The copy that is mapped already, or else pip's, which PyTorch would also choose."""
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
    return next(iter(_loaded), None)
