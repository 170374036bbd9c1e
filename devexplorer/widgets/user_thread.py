"""Some front ends deliver clicks on another thread, where CUDA's state is not the user's."""

import threading
from collections.abc import Callable

from devexplorer.query.kernel.namespace import shell


def on_user_thread(work: Callable[[], None]) -> None:
    """Do it now, or else on the kernel's main thread as soon as that is free."""
    loop = getattr(getattr(shell(), "kernel", None), "io_loop", None)
    if loop is None or threading.current_thread() is threading.main_thread():
        work()
    else:
        loop.add_callback(work)
