"""Runs in the user's process: one helper process, from its start to its end."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from devexplorer import log
from devexplorer.ipc.environment import Variables, helper_environment, import_path
from devexplorer.ipc.messages import (
    STATUS_BYTES,
    CurrentCall,
    Envelope,
    FailedCall,
    Reply,
    read_current_call,
)
from devexplorer.ipc.system import native

_POLL_SECONDS, _END_SECONDS = 0.05, 0.1
_SILENCE_SECONDS = 20.0
# Otherwise a process that restored SIGPIPE's default action would die with its helper.
_SEND_FLAGS = getattr(socket, "MSG_NOSIGNAL", 0)


class Program(NamedTuple):
    """What a helper runs: a module of `devexplorer.helpers`.

    If it `only_needs` a few packages, it starts without `site`, which skips every .pth file.
    """

    name: str
    only_needs: tuple[str, ...] = ()


class Child:
    def __init__(self, program: Program, variables: Variables) -> None:
        self._name = program.name
        self._stuck = False
        self.last_target = ""  # of the call that it was in when it was ended
        module = f"devexplorer.helpers.{program.name}"
        launcher = str(Path(__file__).with_name("launch.py"))
        flags = ["-PS" if program.only_needs else "-P", "-W", "ignore"]
        output: Any = subprocess.DEVNULL
        if (handler := log.file_handler()) and handler.stream:
            output, flags = handler.stream, [*flags, "-X", "faulthandler"]
        # By its full path, since the working folder may have changed.
        log_file = {log.VARIABLE: handler.baseFilename if handler else None}
        environment = helper_environment(variables | log_file)
        with native.shared_memory(STATUS_BYTES) as (self._status, key):
            self._channel, theirs = socket.socketpair()
            self._channel.settimeout(_POLL_SECONDS)
            shared = (theirs.fileno(), key)
            settings = json.dumps([module, program.only_needs, import_path(), os.getpid(), *shared])
            try:
                arguments = [*flags, launcher, settings]
                self._process = native.start_python(arguments, theirs, key, environment, output)
            except OSError:
                self.detach()
                raise
            finally:
                theirs.close()
        log.debug("started the %s helper, pid %d", self._name, self._process.pid)

    def exchange(self, envelope: Envelope) -> Reply | None:
        """The reply to one request, or None if the process died or got stuck."""
        try:
            self._channel.sendall(json.dumps(envelope).encode() + b"\n", _SEND_FLAGS)
        except OSError:
            return None
        return self._receive()

    def _receive(self) -> Reply | None:
        received = bytearray()
        # Count polls without progress, not time: a cell that holds the GIL stops this thread too.
        polls, last_call = 0, None
        try:
            while not received.endswith(b"\n"):
                try:
                    chunk = self._channel.recv(1 << 20)
                except TimeoutError:
                    call = read_current_call(self._status)
                    polls, last_call = (polls + 1 if call == last_call else 0), call
                    limit = call.limit_seconds + native.GRACE_SECONDS if call else _SILENCE_SECONDS
                    self._stuck = polls * _POLL_SECONDS > limit
                    if self._stuck:
                        return None
                    continue
                if not chunk:
                    return None
                received += chunk
        except OSError:
            return None
        reply: Reply = json.loads(received)
        return reply

    def kill(self) -> None:
        """Kill the process, from any thread. An `exchange` in progress then ends with None."""
        self._process.kill()

    def end(self) -> FailedCall | None:
        """End the process, and return the call that it died in, if any."""
        if not self._stuck:
            with contextlib.suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)
            self._wait()
        self.kill()
        self._wait()
        call = read_current_call(self._status)
        self.last_target = call.target if call else ""
        self.detach()
        log.debug("the %s helper ended with status %s", self._name, self._process.returncode)
        return self._blame(call) if call else None

    def _wait(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):  # one stuck in the driver won't die
            self._process.wait(_END_SECONDS)

    def _blame(self, call: CurrentCall) -> FailedCall | None:
        status = self._process.returncode
        if hung := self._stuck or native.was_alarm(status):
            outcome = f"hung (no answer in {call.limit_seconds:g} s)"
        elif native.was_killed(status):
            return None  # ended from outside, through no fault of the call
        elif crash := native.name_of_crash(status):
            outcome = f"crashed the helper process ({crash})"
        else:
            outcome = "crashed the helper process"
        return FailedCall(call.target, call.function, f"{call.function} {outcome}", hung)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def detach(self) -> None:
        """Close this process's ends and leave the helper alone, as a forked child must."""
        self._channel.close()
        self._status.close()
