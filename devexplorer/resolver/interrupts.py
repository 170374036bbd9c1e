"""Keeps an interrupt from being raised inside a C library's callback, where it would be lost."""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Collection
from types import CodeType, FrameType

_RETRY_SECONDS = 0.01


def defer_within(callbacks: Collection[CodeType]) -> Callable[[], None]:
    """Until the returned function is called, an interrupt that strikes these comes again later."""
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        return lambda: None

    def handle(number: int, frame: FrameType | None) -> None:
        outer = frame
        while outer and outer.f_code not in callbacks:
            outer = outer.f_back
        if outer:
            _thread.start_new_thread(_interrupt_soon, ())  # `threading` takes locks
        else:
            previous(number, frame)

    def restore() -> None:
        if (
            signal.getsignal(signal.SIGINT) is handle
            and threading.current_thread() is threading.main_thread()
        ):
            signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, handle)
    return restore


def _interrupt_soon() -> None:
    time.sleep(_RETRY_SECONDS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
