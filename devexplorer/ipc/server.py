"""The loop that every helper program runs in: one JSON line in, one JSON line out."""

import importlib
import json
import os
import resource
import signal
import socket
import threading
import time
from functools import cache
from typing import Any, Protocol

from devexplorer.ipc.guard import FailedCall, Guard
from devexplorer.model.errors import describe_error

IDLE_SECONDS = 60.0
_PARENT_POLL_SECONDS = 0.25


class Program(Protocol):
    """The class `Program` of a module in this package. Its other methods are the questions."""

    def between_questions(self) -> float | None:
        """Do any work that is due. Gives the seconds until more is, or None if there is none."""


def serve(name: str, parent: int, channel_descriptor: int, status_descriptor: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core file in the user's folder
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    channel = socket.socket(fileno=channel_descriptor)
    guard = Guard(status_descriptor)

    @cache
    def program() -> Program:
        loaded: Program = importlib.import_module(f"devexplorer.helpers.{name}").Program(guard)
        return loaded

    pause = None
    answers: dict[str, Any] = {}
    while (request := _receive(channel, IDLE_SECONDS if pause is None else pause)) or pause:
        reply: dict[str, Any] | None = None
        try:
            if request:
                guard.learn(FailedCall(*failed_call) for failed_call in request["strikes"])
                answer = getattr(program(), request["question"])(**request["arguments"])
                reply = _reply(answer, answers.get(request["question"]))
                answers[request["question"]] = answer
            pause = program().between_questions()
        except Exception as error:  # noqa: BLE001 (the kernel shows it as the reason)
            reply, pause = {"error": describe_error(error)}, None
        if request:
            channel.settimeout(None)
            channel.sendall(json.dumps(reply).encode() + b"\n")
    _end()


def _reply(answer: Any, previous: Any) -> dict[str, Any]:
    """Where every millisecond counts, a question is answered with a dict and not with records."""
    if isinstance(answer, dict):
        return {"plain": answer}
    from devexplorer.model.delta import encode_changes

    return {"answer": encode_changes(answer, previous)}


def _receive(channel: socket.socket, seconds: float) -> dict[str, Any] | None:
    received = b""
    channel.settimeout(seconds)
    while not received.endswith(b"\n"):
        try:
            chunk = channel.recv(1 << 16)
        except TimeoutError:
            return None
        if not chunk:
            _end()
        received += chunk
        channel.settimeout(None)
    request: dict[str, Any] = json.loads(received)
    return request


def _end_with(parent: int) -> None:
    """The channel never closes while a worker forked from the kernel lives, so watch the kernel."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    _end()


def _end() -> None:
    os._exit(0)  # skips the driver's exit handlers, which can hang like any call
