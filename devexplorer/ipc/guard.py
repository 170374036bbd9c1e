"""Runs in a helper: lets it get past a call that hangs or crashes, by not repeating that call.

Before each call the helper writes its name to the status file, and sets an alarm whose default
action ends the process. The client turns a dead helper's last status into a `FailedCall`, and
hands all of those to the next helper.
"""

import mmap
import os
import signal
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from devexplorer.ipc.messages import STATUS_BYTES, FailedCall
from devexplorer.model.missing import Missing

T = TypeVar("T")

CALL_LIMIT_SECONDS = 1.5
# It takes two hangs to give up on a card or a call. At the full limit, those and the restarts would
# outlast a snapshot's wait on a slow host, and the healthy cards would go unread.
_SUSPECT_LIMIT_SECONDS = 0.5
_BLANK = b" " * STATUS_BYTES


class Guard:
    """Runs calls under the alarm, and skips those that have failed.

    `limits` are the seconds for the calls that may take longer than usual. `gateways` are the calls
    without which no device can be reached, so bad devices never get them skipped on good ones.
    """

    def __init__(
        self, status_descriptor: int, limits: Mapping[str, float], gateways: Collection[str]
    ) -> None:
        os.ftruncate(status_descriptor, STATUS_BYTES)
        self._status = mmap.mmap(status_descriptor, STATUS_BYTES)  # written without a system call
        self._limits, self._gateways = limits, gateways
        self._serial = 0
        # By target and function, where None stands for all.
        self._skipped: dict[tuple[str | None, str | None], Missing] = {}
        self._hung: list[FailedCall] = []

    def skip(self, failed_calls: Iterable[FailedCall]) -> None:
        """Skip each of these calls; and after two failures, their whole target or function.

        Otherwise a dead device would cost one time limit for each of its fields.
        """
        self._skipped, self._hung = {}, []
        by_target: defaultdict[str, list[FailedCall]] = defaultdict(list)
        by_function: defaultdict[str, list[FailedCall]] = defaultdict(list)
        for call in failed_calls:
            self._skipped[call.target, call.function] = call.as_missing()
            by_target[call.target].append(call)
            if call.hung and call.target:
                self._hung.append(call)
        for target, calls in by_target.items():
            if target and len(calls) > 1:
                self._skipped[target, None] = calls[-1].as_missing("not asked, since ")
            elif calls[0].function not in self._gateways:
                by_function[calls[0].function].append(calls[0])
        for function, calls in by_function.items():
            if len(calls) > 1:
                skipped = calls[-1].as_missing("not asked, since on other devices ")
                self._skipped[None, function] = skipped

    def run(
        self, target: str, function: str, call: Callable[..., T], *arguments: object
    ) -> T | Missing:
        """The result of `call`, which is known as `function`, or why it is skipped."""
        keys = ((target, function), (target, None), (None, function)) if self._skipped else ()
        for key in keys:
            if skipped := self._skipped.get(key):
                return skipped
        limit = self._limit(target, function)
        self._serial += 1
        status = f'["{target}", "{function}", {limit}, {self._serial}]'  # a `CurrentCall`
        self._status[:] = status.encode().ljust(STATUS_BYTES)
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            return call(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._status[:] = _BLANK

    def _limit(self, target: str, function: str) -> float:
        if function in self._limits:
            return self._limits[function]
        is_suspect = function not in self._gateways and any(
            target == call.target or function == call.function for call in self._hung
        )
        return _SUSPECT_LIMIT_SECONDS if is_suspect else CALL_LIMIT_SECONDS
