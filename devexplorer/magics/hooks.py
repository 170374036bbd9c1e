"""What the extension does after each cell."""

import re
import sys
from typing import Any

from IPython.display import publish_display_data

from devexplorer import log
from devexplorer.query.kernel import initialization

CELL_WATCH = "devexplorer.query.profile.cell_watch"
_TRACING = "devexplorer.query.profile.tracing"
explain_out_of_memory = True
_LONGEST_CHAIN = 10
_MAY_BE_OUT_OF_MEMORY = re.compile("memory|ALLOC|NOT_INITIALIZED|NVML_SUCCESS", re.IGNORECASE)


def after_cell(result: Any) -> None:
    if result is None:  # the cell was cancelled
        return
    try:
        message = _chained_text(result.error_in_exec)
        initialization.after_cell(result.execution_count, result.info.raw_cell, message)
        if explain_out_of_memory and _MAY_BE_OUT_OF_MEMORY.search(message):  # worth the imports
            from devexplorer.api.error_notes import out_of_memory_note

            if bundle := out_of_memory_note(message):
                publish_display_data(bundle)
        if tracing := sys.modules.get(_TRACING):
            tracing.switch_off_abandoned()
        if (watch := sys.modules.get(CELL_WATCH)) and watch.WATCH.is_on:
            _add_footer(watch.WATCH, result)
    except Exception as problem:  # noqa: BLE001 (a traceback here would replace the user's own)
        reason = log.caught(problem, "the check after a cell")
        print(f"devexplorer could not check this cell's outcome ({reason}).")


def _add_footer(watch: Any, result: Any) -> None:
    from devexplorer.query.kernel.namespace import cell_depth
    from devexplorer.render.views.cells import footer_bundle

    if not cell_depth() and (
        bundle := footer_bundle(watch.after_cell(result.execution_count, result.info.raw_cell))
    ):
        publish_display_data(bundle)


def _chained_text(error: BaseException | None) -> str:
    """The text of an error and its causes: libraries wrap the one that says what happened."""
    chain: list[BaseException] = []
    while error is not None and len(chain) < _LONGEST_CHAIN:
        chain.append(error)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "\n".join(map(str, chain))
