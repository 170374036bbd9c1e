"""The memory that CUPTI writes a trace into. No Python runs for it until the trace has ended."""

import ctypes
import mmap
import struct
from collections.abc import Iterator

from devexplorer.resolver.trace_callbacks import HEADER_BYTES, SLOT_BYTES, State, address_of

_RECORD_BYTES = 256  # a kernel's, the largest, takes a little over 200
_SPARE_SLOTS = 1024  # each thread that launches leaves one partly filled
_MOST_BYTES = 2**33
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which Python names only from 3.13
_HEADER = struct.Struct("<Q")  # 0 while the slot is lent; then one more than the bytes used


class Buffers:
    """Room for one trace, in slots. Pages count only once written; past the last, CUPTI drops."""

    def __init__(self, state: State, most_records: int) -> None:
        slots = min(most_records * _RECORD_BYTES, _MOST_BYTES) // SLOT_BYTES + _SPARE_SLOTS
        self.memory = mmap.mmap(-1, slots * SLOT_BYTES, mmap.MAP_PRIVATE | _NO_RESERVE)
        self.address = address_of(self.memory)
        self._state = state
        # While CUPTI has a slot, nothing may unmap it: not an interrupt, nor Python's own end.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.memory))
        state.taken, state.base = 0, self.address
        state.length = len(self.memory)

    def _headers(self) -> Iterator[tuple[int, int]]:
        for offset in range(0, min(self._state.taken, len(self.memory)), SLOT_BYTES):
            yield offset, _HEADER.unpack_from(self.memory, offset)[0]

    def any_lent(self) -> bool:
        return not all(header for _, header in self._headers())

    def close(self) -> list[tuple[int, int]]:
        """Call it once. Gives the offset and used bytes of each buffer that came back."""
        self._state.length = 0
        if not self.any_lent():
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(self.memory))
        return [(at + HEADER_BYTES, header - 1) for at, header in self._headers() if header]

    def give_back(self, offset: int) -> None:
        """The pages of a buffer that came back, even if others keep the mapping for good."""
        self.memory.madvise(mmap.MADV_DONTNEED, offset - HEADER_BYTES, SLOT_BYTES)
