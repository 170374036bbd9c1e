"""The first numbers of a kernel's first `%gpu`, shown while the explorer is still being made."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from IPython.display import display

from devexplorer.model.missing import known
from devexplorer.query.common import requests
from devexplorer.query.machine.helpers import NVML_HELPER

_WAIT_SECONDS = 4.0


@contextmanager
def first_paint() -> Iterator[None]:
    handle = None
    try:
        if not NVML_HELPER.is_started():
            asked = NVML_HELPER.submit(requests.ReadQuickSummary())
            from devexplorer.render.text.quick_summary import (
                quick_summary,  # while the helper starts
            )

            with suppress(TimeoutError):
                if devices := known(asked.result(_WAIT_SECONDS)):
                    handle = display(
                        {"text/plain": quick_summary(devices)}, raw=True, display_id=True
                    )
            from devexplorer.query.machine.reader import ask_ahead

            ask_ahead()
        yield
    finally:
        if handle:
            handle.update({"text/plain": "", "text/html": ""}, raw=True)
