"""One helper process, from its start to its end."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from devexplorer.ipc.environment import Variables, helper_environment, import_path
from devexplorer.ipc.guard import CurrentCall, FailedCall, read_current_call

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.3
_SILENCE_SECONDS = 20.0
# A kernel that restored SIGPIPE's default action would otherwise die with its helper.
_SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)
# These need only nvidia-ml-py and psutil. Skipping `site` spares them every .pth file's imports.
_WITHOUT_SITE = ("nvml", "recorder")


class Child:
    def __init__(self, program: str, variables: Variables) -> None:
        self._status_file = _anonymous_file()
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(_POLL_SECONDS)
        self._stuck = False
        self._posted: dict[str, Any] | None = None  # a request whose reply is still unread
        self.answers: dict[str, Any] = {}  # the last to each question
        shared = (theirs.fileno(), self._status_file)
        settings = json.dumps([program, import_path(), os.getpid(), *shared])
        launcher = str(Path(__file__).with_name("launch.py"))
        flags = "-PS" if program in _WITHOUT_SITE else "-P"
        try:
            self._process = subprocess.Popen(
                [sys.executable, flags, "-W", "ignore", launcher, settings],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=shared,
                env=helper_environment(variables),
                start_new_session=True,  # an interrupt goes to the kernel's whole process group
            )
        except OSError:
            self.detach()
            raise
        finally:
            theirs.close()

    def exchange(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """The reply to one request, or None if the process died or got stuck."""
        if self._posted and self._receive() is None:
            return None
        return self._receive() if self._send(request) else None

    def post(self, request: dict[str, Any]) -> None:
        """Send a request, unless the last one is still being worked on. It never waits."""
        if self._posted:
            self.collect(self._posted, 0)
        if not self._posted:
            self._posted = request
            self._send(request)

    def collect(self, request: dict[str, Any], seconds: float) -> dict[str, Any] | None:
        """The reply to a posted request, if it comes in time and nothing was asked since."""
        arrival = select.poll()
        arrival.register(self._channel, select.POLLIN)
        return self._receive() if self._posted is request and arrival.poll(seconds * 1000) else None

    def _send(self, request: dict[str, Any]) -> bool:
        try:
            self._channel.sendall(json.dumps(request).encode() + b"\n", _SEND_FLAGS)
        except OSError:
            return False
        return True

    def _receive(self) -> dict[str, Any] | None:
        received = bytearray()
        # Count polls without progress, not time: a cell that holds the GIL stops this thread too.
        polls, last_note = 0, None
        try:
            while not received.endswith(b"\n"):
                try:
                    chunk = self._channel.recv(1 << 20)
                except TimeoutError:
                    note = read_current_call(self._status_file)
                    polls, last_note = (polls + 1 if note == last_note else 0), note
                    limit = note.limit_seconds + _GRACE_SECONDS if note else _SILENCE_SECONDS
                    self._stuck = polls * _POLL_SECONDS > limit
                    if self._stuck:
                        return None
                    continue
                if not chunk:
                    return None
                received += chunk
        except OSError:
            return None
        self._posted = None
        reply: dict[str, Any] = json.loads(received)
        return reply

    def kill(self) -> None:
        """Safe from any thread: an `exchange` in progress then ends with None."""
        self._process.kill()

    def end(self) -> FailedCall | None:
        """End the process, and blame the driver call that it died in, if any."""
        if not self._stuck:
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)
            self._wait()
        self.kill()
        self._wait()
        note = read_current_call(self._status_file)
        self.detach()
        return self._blame(note) if note else None

    def _wait(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):  # one stuck in the driver won't die
            self._process.wait(_POLL_SECONDS)

    def _blame(self, note: CurrentCall) -> FailedCall | None:
        status = self._process.returncode
        if hung := self._stuck or status == -signal.SIGALRM:
            outcome = f"hung (no answer in {note.limit_seconds:g} s)"
        elif status in (-signal.SIGKILL, -signal.SIGTERM):
            return None  # ended from outside, through no fault of the call
        elif status is not None and status < 0:
            outcome = f"crashed the helper process ({signal.strsignal(-status)})"
        else:
            outcome = "crashed the helper process"
        return FailedCall(note.card, note.function, f"{note.function} {outcome}", hung)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def detach(self) -> None:
        """Close this process's ends and leave the helper alone, as a forked child must."""
        self._channel.close()
        os.close(self._status_file)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):  # needs no writable folder
        return os.memfd_create("devexplorer-note")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
