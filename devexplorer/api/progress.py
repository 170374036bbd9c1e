"""A progress bar for a notebook or a terminal, which disappears when the work is done."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from devexplorer.query.kernel.namespace import shell

Report = Callable[[int, int], None]
_WIDTH = 30


@contextmanager
def progress_bar(title: str) -> Iterator[Report]:
    """Yield a function to call with the number of finished steps and the total."""
    if hasattr(shell(), "kernel"):
        from IPython.display import display

        handle = display({"text/plain": ""}, raw=True, display_id=True)

        def show(plain: str, markup: str) -> None:
            handle.update({"text/plain": plain, "text/html": markup}, raw=True)
    else:

        def show(plain: str, markup: str) -> None:
            if sys.stderr and sys.stderr.isatty():
                print(f"\r\033[K{plain}", end="", file=sys.stderr, flush=True)

    def report(done: int, steps: int) -> None:
        filled = _WIDTH * done // steps
        show(
            f"{title} [{'#' * filled:<{_WIDTH}}] {done} of {steps}",
            f'{title} <progress value="{done}" max="{steps}"></progress> {done} of {steps}',
        )

    try:
        yield report
    finally:
        show("", "")
