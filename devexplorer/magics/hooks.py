"""What the extension does after each cell."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.display import publish_display_data

from devexplorer import log
from devexplorer.model.errors import chained_text
from devexplorer.query.kernel import initialization

CELL_WATCH = "devexplorer.query.profile.cell_watch"
_TRACING = "devexplorer.query.profile.tracing"
explain_out_of_memory = True
_MAY_BE_OUT_OF_MEMORY = re.compile("memory|ALLOC|NOT_INITIALIZED|NVML_SUCCESS", re.IGNORECASE)


@contextmanager
def _contained() -> Iterator[None]:
    try:
        yield
    except Exception as problem:  # noqa: BLE001 (a traceback here would replace the user's own)
        reason = log.caught(problem, "the check after a cell")
        print(f"devexplorer could not check this cell's outcome ({reason}).")


def after_loading(previous: Any) -> None:
    """Explain the cell before, since people often load the extension because that one failed."""
    if previous is not None:
        with _contained():
            error = previous.error_in_exec
            _add_note(error, chained_text(error), previous.execution_count)


def after_cell(result: Any) -> None:
    if result is None:  # the cell was cancelled
        return
    with _contained():
        message = chained_text(result.error_in_exec)
        initialization.after_cell(result.execution_count, result.info.raw_cell, message)
        _add_note(result.error_in_exec, message, result.execution_count)
        if tracing := sys.modules.get(_TRACING):
            tracing.switch_off_abandoned()
        if (watch := sys.modules.get(CELL_WATCH)) and watch.WATCH.is_on:
            _add_footer(watch.WATCH, result)


def _add_note(error: Any, message: str, cell: int | None) -> None:
    if explain_out_of_memory and _MAY_BE_OUT_OF_MEMORY.search(message):  # worth the imports
        from devexplorer.api.error_notes import out_of_memory_note

        if bundle := out_of_memory_note(error, cell):
            publish_display_data(bundle)


def _add_footer(watch: Any, result: Any) -> None:
    from devexplorer.query.kernel.namespace import cell_depth
    from devexplorer.render.views.cells import footer_bundle

    if not cell_depth() and (
        bundle := footer_bundle(watch.after_cell(result.execution_count, result.info.raw_cell))
    ):
        publish_display_data(bundle)
