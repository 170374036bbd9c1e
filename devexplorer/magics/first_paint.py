"""The first numbers of a kernel's first `%gpu`, shown while the explorer is still being made."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from IPython.display import display

from devexplorer.query.channels import NVML_HELPER

_PATIENCE_SECONDS = 4.0


@contextmanager
def first_paint() -> Iterator[None]:
    handle = None
    if not NVML_HELPER.is_started():
        asked = NVML_HELPER.submit("glance")
        from devexplorer.model.records import Machine  # while the helper starts
        from devexplorer.render.glance import glance

        with suppress(TimeoutError):
            if isinstance(answer := asked.result(_PATIENCE_SECONDS), Machine) and answer.devices:
                handle = display({"text/plain": glance(answer)}, raw=True, display_id=True)
    try:
        yield
    finally:
        if handle:
            handle.update({"text/plain": "", "text/html": ""}, raw=True)
