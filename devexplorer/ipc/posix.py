"""How a helper is started, limited and ended on Linux and macOS. It is used on both sides."""

import mmap
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    import subprocess

# How long after a call's limit the client waits for the helper's own alarm.
GRACE_SECONDS = 0.3
_PARENT_POLL_SECONDS = 0.25


@contextmanager
def shared_memory(size: int) -> Iterator[tuple[mmap.mmap, Any]]:
    """New memory, and the key by which a helper that is started in the block can `attach` it."""
    if hasattr(os, "memfd_create"):  # needs no writable folder
        descriptor = os.memfd_create("devexplorer-status")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    try:
        os.ftruncate(descriptor, size)
        yield attach(descriptor, size), descriptor
    finally:
        os.close(descriptor)


def attach(key: Any, size: int) -> mmap.mmap:
    return mmap.mmap(key, size)


def start_python(
    arguments: list[str], channel: socket.socket, memory_key: Any, env: dict[str, str], output: Any
) -> "subprocess.Popen[bytes]":
    import subprocess  # which a helper has no need of

    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=env,
        pass_fds=(channel.fileno(), memory_key),
        start_new_session=True,  # an interrupt goes to the parent's whole process group
    )


def was_alarm(status: int | None) -> bool:
    return status == -signal.SIGALRM


def was_killed(status: int | None) -> bool:
    return status in (-signal.SIGKILL, -signal.SIGTERM)


def name_of_crash(status: int | None) -> str | None:
    return signal.strsignal(-status) if status and status < 0 else None


def become_helper(parent: int, channel: int) -> socket.socket:
    """Set this process up as a helper, and return its end of the channel."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core file in the user's folder
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGALRM})
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    return socket.socket(fileno=channel)


def _end_with(parent: int) -> None:
    """End when the parent does. The channel stays open while a worker forked from it lives."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    end()


def set_alarm(seconds: float) -> None:
    """End this helper after `seconds`, whatever it is doing then. Zero cancels the alarm."""
    signal.setitimer(signal.ITIMER_REAL, seconds)


def end_if_crash(_error: OSError) -> None:
    """Nothing: here a crash is a signal, which has ended the helper."""


def end() -> NoReturn:
    os._exit(0)  # skips the driver's exit handlers, which can hang like any call
