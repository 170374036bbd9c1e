"""Lets a helper process survive a driver call that hangs or crashes, by not repeating it.

Before each call the helper writes a note to a file that it shares with the kernel, and sets an
alarm whose default action ends it. The kernel turns a dead helper's last note into a `FailedCall`
and hands all strikes to the next helper.
"""

import json
import mmap
import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from devexplorer.model.missing import Cause, Missing

T = TypeVar("T")

CALL_LIMIT_SECONDS = 1.5
# Without persistence mode these wake every card first, which takes seconds on a healthy machine.
_LIMITS = {"nvmlInit": 30.0, "cuInit": 30.0, "starting SYCL": 30.0, "starting torch": 120.0}
_LIMITS |= dict.fromkeys(("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease", "NVRTC"), 20.0)
_LIMITS |= dict.fromkeys(
    ("cuMemHostAlloc", "cuCtxEnablePeerAccess", "cuCtxDisablePeerAccess"), 20.0
)
# These may queue behind others' work.
_LIMITS |= dict.fromkeys(("cuMemcpyHtoD", "cuMemcpyDtoH", "cuModuleLoadData", "cuMemAlloc"), 10.0)
_LIMITS |= dict.fromkeys(("cuCtxSynchronize", "cuMemcpyAsync", "cuMemcpyPeerAsync"), 5.0)
# A card cannot be reached without these, so bad cards never get them skipped on good ones.
_GATEWAYS = {"nvmlDeviceGetHandleByIndex", "cuDeviceGet"}
_STATUS_BYTES = 256
_BLANK = b" " * _STATUS_BYTES


class CurrentCall(NamedTuple):
    """The call in progress. `card` is empty for a call on the whole library."""

    card: str
    function: str
    limit_seconds: float
    serial: int


class FailedCall(NamedTuple):
    card: str
    function: str
    reason: str
    hung: bool = False


def read_current_call(descriptor: int) -> CurrentCall | None:
    try:
        return CurrentCall(*json.loads(os.pread(descriptor, _STATUS_BYTES, 0)))
    except ValueError:  # blank between calls, or caught half written
        return None


class Guard:
    """The helper's side: runs calls under the alarm, and skips those with strikes."""

    def __init__(self, status_descriptor: int) -> None:
        os.ftruncate(status_descriptor, _STATUS_BYTES)
        self._status_file = mmap.mmap(
            status_descriptor, _STATUS_BYTES
        )  # written without a system call
        self._serial = 0
        self._skipped: dict[tuple[str | None, str | None], str] = {}

    def learn(self, failed_calls: Iterable[FailedCall]) -> None:
        """Skip each struck call; after two strikes, its whole card or function (None below).

        Otherwise a dead card would cost one time limit for each of its fields.
        """
        self._skipped = {}
        by_card: defaultdict[str, list[FailedCall]] = defaultdict(list)
        by_function: defaultdict[str, list[FailedCall]] = defaultdict(list)
        for failed_call in failed_calls:
            self._skipped[failed_call.card, failed_call.function] = failed_call.reason
            by_card[failed_call.card].append(failed_call)
        for card, failed in by_card.items():
            if card and len(failed) > 1:
                self._skipped[card, None] = f"not asked, since {failed[-1].reason}"
            elif failed[0].function not in _GATEWAYS:
                by_function[failed[0].function].append(failed[0])
        for function, failed in by_function.items():
            if len(failed) > 1:
                self._skipped[None, function] = (
                    f"not asked, since on other GPUs {failed[-1].reason}"
                )

    def run(
        self, card: str, function: str, call: Callable[..., T], *arguments: object
    ) -> T | Missing:
        for key in ((card, function), (card, None), (None, function)) if self._skipped else ():
            if reason := self._skipped.get(key):
                return Missing(Cause.SKIPPED, reason)
        limit = _LIMITS.get(function, CALL_LIMIT_SECONDS)
        self._serial += 1
        note = f'["{card}", "{function}", {limit}, {self._serial}]'
        self._status_file[:] = note.encode().ljust(_STATUS_BYTES)
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            return call(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._status_file[:] = _BLANK
