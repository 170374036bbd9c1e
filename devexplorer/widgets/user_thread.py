"""Some front ends deliver clicks on another thread, where CUDA's state is not the user's."""

import threading
from collections.abc import Callable
from typing import Any

from devexplorer.query.kernel.namespace import shell


def _loop() -> Any:
    return getattr(getattr(shell(), "kernel", None), "io_loop", None)


def on_user_thread(work: Callable[[], None]) -> None:
    """Run `work` on the main thread: now if this is that thread, or else once it is free."""
    loop = _loop()
    if loop is None or threading.current_thread() is threading.main_thread():
        work()
    else:
        loop.add_callback(work)


def later_on_user_thread(seconds: float, work: Callable[[], None]) -> None:
    """Run `work` between cells, after a delay. A terminal has no event loop, so it runs now."""
    if (loop := _loop()) is None:
        work()
    else:
        loop.add_callback(loop.call_later, seconds, work)
