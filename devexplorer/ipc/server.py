"""Runs in a helper: the loop that reads requests and writes their answers."""

import importlib
import json
import socket
from collections.abc import Iterable
from functools import cache

from devexplorer import log
from devexplorer.ipc.guard import Guard
from devexplorer.ipc.messages import STATUS_BYTES, Envelope, FailedCall, Handler, Reply
from devexplorer.ipc.system import native

IDLE_SECONDS = 60.0
_client_pid = 0


def client_pid() -> int:
    """The process that this helper serves. A launcher may stand between the two."""
    return _client_pid


class Server:
    """A helper's requests and its work between them. Its module has a `start` that makes one."""

    def __init__(self, guard: Guard, handlers: Iterable[Handler]) -> None:
        self._guard = guard
        self._handlers = {handler.request.__name__: handler for handler in handlers}

    def answer(self, envelope: Envelope) -> Reply:
        self._guard.skip(
            [FailedCall(*call) for call in envelope["failed_calls"]],
            [FailedCall(*call) for call in envelope["put_off_after"]],
            envelope["hurried"],
        )
        kind, function = self._handlers[envelope["request"]]
        answer = function(kind(**envelope["fields"]))
        if answer is None or isinstance(answer, dict):
            return {"value": answer}
        from devexplorer.model.codec import encode  # slow to import

        return {"machine": encode(answer)}

    def between_requests(self) -> float | None:
        """Do any work that is due. Returns the seconds until more is due, or None if none is."""
        return None


def serve(module: str, parent: int, channel_descriptor: int, status_key: object) -> None:
    """Answer requests until the parent ends, or has asked nothing for a while."""
    global _client_pid
    _client_pid = parent
    channel = native.become_helper(parent, channel_descriptor)
    status = native.attach(status_key, STATUS_BYTES)

    @cache
    def server() -> Server:
        """Made at the first request, so that an import that fails is that request's reason."""
        started: Server = importlib.import_module(module).start(status)
        return started

    pause = None
    while (envelope := _receive(channel, IDLE_SECONDS if pause is None else pause)) or pause:
        try:
            reply = server().answer(envelope) if envelope else None
            pause = server().between_requests()
        except Exception as error:  # noqa: BLE001 (the client shows it as the reason)
            reply, pause = {"error": log.caught(error, module)}, None
        if envelope:
            channel.settimeout(None)
            channel.sendall(json.dumps(reply).encode() + b"\n")
    native.end()


def _receive(channel: socket.socket, seconds: float) -> Envelope | None:
    received = b""
    channel.settimeout(seconds)
    while not received.endswith(b"\n"):
        try:
            chunk = channel.recv(1 << 16)
        except TimeoutError:
            return None
        except ConnectionError:  # as Windows says that the other end is gone
            chunk = b""
        if not chunk:
            native.end()
        received += chunk
        channel.settimeout(None)
    envelope: Envelope = json.loads(received)
    return envelope
