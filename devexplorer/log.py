"""The log, for finding out why devexplorer failed. It is used in every process.

It is the standard logger "devexplorer", which is silent until `DEVEXPLORER_LOG` names a file or
someone gives it a handler. It never passes records on to the root logger, whose handlers would
write them into the user's cell.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache, lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging

VARIABLE = "DEVEXPLORER_LOG"
_FORMAT = "%(asctime)s pid %(process)d %(levelname)s %(message)s"


def debug(message: str, *arguments: object) -> None:
    """Log something that is part of ordinary work, such as a helper's start."""
    if logger := _logger():
        logger.debug(message, *arguments)


def failed_call(function: str, gpu: str, arguments: tuple[object, ...], reason: str) -> None:
    """Log a failed driver call only once, since most of them fail again on every tick."""
    if logger := _logger():
        numbers = (getattr(a, "name", a) for a in arguments if isinstance(a, int | Enum))
        shown = ", ".join(filter(None, [gpu, *map(str, numbers)]))
        _once(logger, tuple(logger.handlers), f"{function}({shown}) failed: {reason}")


@lru_cache(maxsize=4096)
def _once(logger: "logging.Logger", _handlers: tuple[object, ...], line: str) -> None:
    """Once for these handlers, so that a new file has the line too."""
    logger.debug("%s", line)


def warning(message: str, *arguments: object) -> None:
    if logger := _logger():
        logger.warning(message, *arguments)


def caught(error: BaseException, doing: str) -> str:
    """Log the traceback of an error that must not reach the user, and return a one-line summary."""
    from devexplorer.model.errors import describe_error  # `%load_ext` has no need of it

    if logger := _logger():
        logger.error("%s failed", doing, exc_info=error)
    return describe_error(error)


@contextmanager
def timed(what: str) -> Iterator[None]:
    """Log how long a block, or each call of a decorated function, takes."""
    start = time.perf_counter()
    try:
        yield
    finally:
        debug("%s took %.1f ms", what, (time.perf_counter() - start) * 1000)


def file_handler() -> "logging.FileHandler | None":
    """The handler of the file that `DEVEXPLORER_LOG` names, if that can be written."""
    return _log_file().handler


def problem() -> str | None:
    """Why the file that `DEVEXPLORER_LOG` names cannot be written, if so. It tries again first."""
    with _lock:
        if (file := _log_file()).problem:
            file.open()
        return file.problem


def _logger() -> "logging.Logger | None":
    """None if nobody can be listening: importing `logging` would slow a helper's first answer."""
    if file_handler():
        _configured_logger().disabled = False  # any library's `dictConfig` disables other loggers
    return _configured_logger() if file_handler() or "logging" in sys.modules else None


@cache
def _configured_logger() -> "logging.Logger":
    import logging

    logger = logging.getLogger("devexplorer")
    logger.propagate = False
    logger.setLevel(logger.level or logging.DEBUG)
    logger.addHandler(logging.NullHandler())
    return logger


class _LogFile:
    """One value of `DEVEXPLORER_LOG`, and the file that was opened for it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.handler: logging.FileHandler | None = None
        self.problem: str | None = None
        if path:
            self.open()

    def open(self) -> None:
        import logging

        from devexplorer.model.secrets import without_secrets

        class Handler(logging.FileHandler):
            def format(self, record: logging.LogRecord) -> str:
                """A traceback quotes source lines and the error's message."""
                return without_secrets(super().format(record))

            def handleError(self, record: logging.LogRecord) -> None:
                """A full disk must not put a traceback in the user's cell."""

        try:
            self.handler = Handler(os.path.expanduser(self.path), "a", "utf-8", errors="replace")
        except OSError as error:
            self.problem = f"Cannot write {VARIABLE}'s file {self.path!r}: {error.strerror}."
        else:
            self.problem = None
            self.handler.setFormatter(logging.Formatter(_FORMAT))
            _configured_logger().addHandler(self.handler)

    def close(self) -> None:
        if self.handler:
            _configured_logger().removeHandler(self.handler)
            with suppress(OSError):  # the disk is full
                self.handler.close()


_current, _lock = _LogFile(""), threading.RLock()


def _log_file() -> _LogFile:
    """The file that the variable names now, since `%env` may change it at any time."""
    global _current
    if (path := os.environ.get(VARIABLE, "")) != _current.path:
        with _lock:
            if path != _current.path:
                _current.close()
                _current = _LogFile(path)
    return _current
