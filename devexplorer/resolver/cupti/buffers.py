"""The memory that CUPTI writes a trace into. No Python runs for it until the trace has ended."""

import ctypes
import weakref
from collections import deque
from collections.abc import Iterator
from functools import cache

from devexplorer.resolver.cupti.callbacks import BUFFER_BYTES, MOST_BUFFERS, Loan, State

_RECORD_BYTES = 256  # a kernel's, the largest, takes a little over 200
_SPARE_BUFFERS = 1024  # each thread that launches leaves one partly filled


class Buffers:
    """One trace's allowance, past which CUPTI drops records.

    Only a buffer that came back is ever read or freed. Any other may be another profiler's by now.
    """

    def __init__(self, state: State, most_records: int) -> None:
        self._state, self.some_lost = state, False
        self._returned: deque[tuple[int, int]] = deque()
        # For a trace that is never read. Not at exit, when a thread may be reading it.
        weakref.finalize(self, _free_all, self._returned).atexit = False
        ctypes.memset(state.loans, 0, min(state.asked, MOST_BUFFERS) * ctypes.sizeof(Loan))
        state.asked = 0
        wanted = most_records * _RECORD_BYTES // BUFFER_BYTES + _SPARE_BUFFERS
        state.most = min(wanted, MOST_BUFFERS)

    def _loans(self) -> list[tuple[int, int]]:
        loans = self._state.loans[: self._state.asked]
        return [(loan.address, loan.returned) for loan in loans if loan.address]

    def any_lent(self) -> bool:
        return not all(returned for _, returned in self._loans())

    def close(self) -> None:
        """Call it once. Nothing more is lent or taken back."""
        self._state.most = 0
        loans = self._loans()
        self._returned += ((address, returned - 1) for address, returned in loans if returned)
        self.some_lost = len(self._returned) < len(loans)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """The address and used bytes of each that came back. Asking for the next one frees it."""
        while self._returned:
            yield self._returned[0]
            _free_first(self._returned)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _free_first(buffers: deque[tuple[int, int]]) -> None:
    address, _ = buffers.popleft()  # before it is freed, so that no interrupt can free it twice
    _libc().free(ctypes.c_void_p(address))


def _free_all(buffers: deque[tuple[int, int]]) -> None:
    while buffers:
        _free_first(buffers)
