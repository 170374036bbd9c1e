"""Runs in the user's process: asks a helper, and restarts it past the calls that kill it."""

import os
import threading
import time
import weakref
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from devexplorer import log
from devexplorer.ipc.child import Child, Program
from devexplorer.ipc.environment import Variables
from devexplorer.ipc.messages import Envelope, FailedCall, Reply, Request
from devexplorer.model.missing import Cause, Missing

A = TypeVar("A")

_RETRY_AFTER_SECONDS = 300.0
_MAX_RESTARTS = 40
_MAX_UNEXPLAINED_DEATHS = 2


class _SkipEntry(NamedTuple):
    """A failed call, when it may be tried again, and the process that it ended."""

    failed_call: FailedCall
    until: float
    process: Child


class Helper:
    """A helper program, started when it is first asked. A one-shot one ends after each answer.

    Without `restarts`, a call that kills the helper is the answer, and is not worked around.
    """

    def __init__(
        self,
        program: Program,
        variables: Variables | None = None,
        *,
        one_shot: bool = False,
        restarts: bool = True,
    ) -> None:
        self._program = program
        self._variables = variables or {}
        self._one_shot = one_shot
        self._restarts = restarts
        self._lock = threading.Lock()
        self._child: Child | None = None
        self._skip_entries: list[_SkipEntry] = []
        self._stops = 0
        _helpers.add(self)

    def submit(self, request: Request[A]) -> Future[A | Missing]:
        """Ask on a short-lived thread, so that the caller can give up or be interrupted."""
        future: Future[A | Missing] = Future()
        stops = self._stops

        def answer() -> None:
            future.set_result(self._answer(request, stops))

        threading.Thread(target=answer, name="devexplorer-ask", daemon=True).start()
        return future

    def ask(self, request: Request[A]) -> A | Missing:
        """Ask and wait. It is for background threads, which no interrupt reaches."""
        return self._answer(request, self._stops)

    def _answer(self, request: Request[A], stops: int) -> A | Missing:
        doing = f"{type(request).__name__} in the {self._program.name} helper"
        try:
            with self._lock, log.timed(doing):
                answer: A | Missing = self._ask(request, stops)
                return answer
        except Exception as error:  # noqa: BLE001 (a thread's traceback would land in a cell)
            return self._failure(f"failed ({log.caught(error, doing)})")

    def is_started(self) -> bool:
        return self._child is not None

    def skips_calls(self) -> bool:
        """Whether its last answer lacked something because a call had hung or crashed."""
        return bool(self._skip_entries)

    def stop(self) -> None:
        """End the process and any request in progress. The next request starts a new one."""
        self._stops += 1
        if child := self._child:
            child.kill()
        if self._lock.acquire(timeout=1):
            try:
                self._end_child()
                self._skip_entries = []
                self._stops += 1  # and what was submitted meanwhile
            finally:
                self._lock.release()

    def _ask(self, request: Request[Any], stops: int) -> Any:
        if os.name != "posix":
            return Missing(Cause.NOT_SUPPORTED, "reading this machine needs Linux or WSL")
        name, unexplained = type(request).__name__, 0
        for _ in range(_MAX_RESTARTS):
            if self._stops != stops:
                return self._failure("was stopped")
            self._child = self._child or Child(self._program, self._variables)
            envelope = Envelope(request=name, fields=vars(request), failed_calls=self._to_skip())
            if (reply := self._child.exchange(envelope)) is not None:
                return self._read(reply, name, self._child)
            failed_call = self._end_child()
            if failed_call and not self._restarts:
                return failed_call.as_missing()
            unexplained += failed_call is None
            if unexplained > _MAX_UNEXPLAINED_DEATHS:
                break
        return self._failure(f"keeps ending without an answer; set {log.VARIABLE} to see why")

    def _read(self, reply: Reply, name: str, child: Child) -> Any:
        is_in_step = False
        try:
            if "error" in reply:
                return self._failure(f"failed ({reply['error']})")
            if "machine" in reply:
                from devexplorer.model.delta import decode_changes  # the records load slowly

                previous = child.last_answers.get(name)
                child.last_answers[name] = decode_changes(reply["machine"], previous)
            is_in_step = True
            return reply["value"] if "value" in reply else child.last_answers[name]
        finally:
            if self._one_shot or not is_in_step:  # its next changes would be from another answer
                self._end_child()

    def _to_skip(self) -> list[FailedCall]:
        """The failed calls. Each is tried again after a while, unless its process still hangs."""
        now = time.monotonic()
        self._skip_entries = [
            entry for entry in self._skip_entries if now < entry.until or entry.process.is_running()
        ]
        return [entry.failed_call for entry in self._skip_entries]

    def _end_child(self) -> FailedCall | None:
        """End the process, and give the call that had ended or hung it, if any."""
        child, self._child = self._child, None
        if child is None or (failed_call := child.end()) is None:
            return None
        log.warning("%s, for %s", failed_call.reason, failed_call.target or "the whole machine")
        until = time.monotonic() + _RETRY_AFTER_SECONDS
        self._skip_entries.append(_SkipEntry(failed_call, until, child))
        return failed_call

    def _failure(self, what: str) -> Missing:
        return Missing(Cause.OTHER, f"the {self._program.name} helper process {what}")

    def _leave_to_parent(self) -> None:
        self._lock = threading.Lock()
        if self._child:
            self._child.detach()
            _inherited.append(self._child)
        self._child = None


def _after_fork() -> None:
    for helper in _helpers:
        helper._leave_to_parent()


_helpers: weakref.WeakSet[Helper] = weakref.WeakSet()
_inherited: list[Child] = []  # kept, since a Popen warns when it is dropped while running
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
