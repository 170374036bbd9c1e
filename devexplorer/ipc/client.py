"""The kernel's line to a helper program: started on need, restarted past calls that kill it."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union, cast

from devexplorer.ipc.child import Child
from devexplorer.ipc.environment import Variables
from devexplorer.ipc.guard import FailedCall
from devexplorer.model.errors import describe_error
from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.missing import Cause, Missing

if TYPE_CHECKING:
    from devexplorer.model.records import Machine

Answer: TypeAlias = Union["Machine", Missing]  # the records are slow to import

_RETRY_AFTER_SECONDS = 300.0
_MOST_RESTARTS = 40
_MOST_BLAMELESS_DEATHS = 2


class _SkipEntry(NamedTuple):
    failed_call: FailedCall
    until: float
    process: Child


class Helper:
    """Asks `devexplorer.helpers.<program>`. A one-shot helper ends after each answer.

    Without `restarts`, a call that kills the helper is the answer, and is not worked around.
    """

    def __init__(
        self,
        program: str,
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

    def submit(self, question: str, **arguments: object) -> Future[Answer]:
        """Ask on a short-lived thread, so that the caller can give up or be interrupted."""
        future: Future[Answer] = Future()
        stops = self._stops

        def answer() -> None:
            future.set_result(self._answer(question, arguments, stops))

        threading.Thread(target=answer, name="devexplorer-ask", daemon=True).start()
        return future

    def submit_plain(self, question: str, **arguments: object) -> Future[dict[str, Any] | Missing]:
        """The same, for a question that is answered with a dict."""
        return cast("Future[dict[str, Any] | Missing]", self.submit(question, **arguments))

    def post_plain(self, question: str, **arguments: object) -> Callable[[float], dict[str, Any]]:
        """Let the helper work while the caller does, without the half millisecond of a thread.

        Gives a function that waits so many seconds for the answer. That is empty unless the helper
        was running and free: only `submit` starts one, or deals with its failures.
        """
        request: dict[str, Any] = {"question": question, "arguments": arguments}

        @uninterrupted()
        def if_free(step: Callable[[Child], dict[str, Any] | None]) -> dict[str, Any]:
            if not self._lock.acquire(blocking=False):
                return {}
            try:
                return (step(self._child) if self._child else None) or {}
            except BaseException:
                if self._child:  # or the next question would wait for a reply that is lost
                    self._child.kill()
                raise
            finally:
                self._lock.release()

        def post(child: Child) -> None:
            request["strikes"] = self._failed_calls()
            child.post(request)

        if_free(post)
        return lambda wait: if_free(lambda child: child.collect(request, wait)).get("plain", {})

    def ask(self, question: str, **arguments: object) -> Answer:
        """For a background thread, which has nothing better to do than to wait."""
        return self._answer(question, arguments, self._stops)

    def _answer(self, question: str, arguments: dict[str, object], stops: int) -> Answer:
        try:
            with self._lock:
                return self._ask({"question": question, "arguments": arguments}, stops)
        except Exception as error:  # noqa: BLE001 (a thread's traceback would land in a cell)
            return self._failure(f"failed ({describe_error(error)})")

    def is_started(self) -> bool:
        return self._child is not None

    def skips_calls(self) -> bool:
        """Whether its last answer lacked something because a call had hung or crashed."""
        return bool(self._skip_entries)

    def stop(self) -> None:
        """End the process and any question in progress. The next question starts afresh."""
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

    def _ask(self, request: dict[str, Any], stops: int) -> Answer:
        if os.name != "posix":
            return Missing(Cause.NOT_SUPPORTED, "reading this machine's GPUs needs Linux or WSL")
        blameless = 0
        for _ in range(_MOST_RESTARTS):
            if self._stops != stops:
                return self._failure("was stopped")
            self._child = self._child or Child(self._program, self._variables)
            reply = self._child.exchange({**request, "strikes": self._failed_calls()})
            if reply is not None:
                return self._read(reply, request["question"], self._child)
            failed_call = self._end_child()
            if failed_call and not self._restarts:
                return Missing(Cause.HUNG if failed_call.hung else Cause.OTHER, failed_call.reason)
            blameless += failed_call is None
            if blameless > _MOST_BLAMELESS_DEATHS:
                break
        return self._failure("keeps ending without an answer")

    def _read(self, reply: dict[str, Any], question: str, child: Child) -> Answer:
        if "plain" in reply:
            return cast("Answer", reply["plain"])
        from devexplorer.model.delta import decode_changes

        is_in_step = False
        try:
            if "error" in reply:
                return self._failure(f"failed ({reply['error']})")
            answer = child.answers[question] = decode_changes(
                reply["answer"], child.answers.get(question)
            )
            is_in_step = True
            return answer
        finally:
            if self._one_shot or not is_in_step:  # its next changes would be from another answer
                self._end_child()

    def _failed_calls(self) -> list[FailedCall]:
        """A call is tried again after a while, unless its last victim still hangs in the driver."""
        now = time.monotonic()
        self._skip_entries = [
            s for s in self._skip_entries if now < s.until or s.process.is_running()
        ]
        return [entry.failed_call for entry in self._skip_entries]

    def _end_child(self) -> FailedCall | None:
        """Gives the driver call that was to blame for its end, if any."""
        child, self._child = self._child, None
        if child is None or (failed_call := child.end()) is None:
            return None
        self._skip_entries.append(
            _SkipEntry(failed_call, time.monotonic() + _RETRY_AFTER_SECONDS, child)
        )
        return failed_call

    def _failure(self, what: str) -> Missing:
        return Missing(Cause.OTHER, f"the {self._program} helper process {what}")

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
