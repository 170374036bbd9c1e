"""Which steps of CUDA initialization have happened in this process, and in which cell.

`after_cell` runs after every cell, so this module imports nothing slow.
"""

import os
import re
import sys
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING

from devexplorer.frameworks import adapter_types, imported_adapters
from devexplorer.model.states import (
    BAD_FORK,
    CONTEXT_ACTIVE,
    CONTEXT_BROKEN,
    DRIVER_INITIALIZED,
    LIBRARY_MAPPED,
)
from devexplorer.resolver.passive import driver_state

if TYPE_CHECKING:
    from devexplorer.model.unavailable import UnavailableLog

_MAX_IMPORTS = 4

# For each true state: the cell in which it became true (None if unknown), and that cell's imports.
_since: dict[str, tuple[int | None, tuple[str, ...]]] = {}
_known_modules = 0
_recent_cells: deque[tuple[int, str]] = deque(maxlen=20)
# The value that each device-selection variable had when its runtime was first seen running.
_selected_with: dict[str, str | None] = {}


def current_states(unavailable: "UnavailableLog | None" = None) -> dict[str, bool]:
    """Each step in starting the driver and the imported frameworks, and whether it was taken."""
    driver = driver_state()
    states = {
        LIBRARY_MAPPED: driver.mapped,
        DRIVER_INITIALIZED: driver.initialized,
        CONTEXT_ACTIVE: driver.context_active,
        BAD_FORK: driver.bad_fork,
    }
    for name, value in _framework_states(unavailable):
        states[name] = states.get(name, False) or value
    return states


def _framework_states(unavailable: "UnavailableLog | None" = None) -> list[tuple[str, bool]]:
    """The frameworks' states. Also records the variables that each started runtime has read."""
    states = []
    for adapter in imported_adapters(unavailable):
        for state, value in adapter.initialization().items():
            states.append((state, value))
            for name in adapter.selectors.get(state, ()) if value else ():
                _selected_with.setdefault(name, os.environ.get(name))
    return states


def start_watching() -> None:
    """Records the steps that happened before the extension was loaded."""
    global _known_modules
    _known_modules = len(sys.modules)
    for name, value in current_states().items():
        if value:
            _since.setdefault(name, (None, ()))


def selectors_as_read() -> dict[str, str | None]:
    """The variables that a runtime in this process has read, and will not read again."""
    _framework_states()
    return dict(_selected_with)


def selectors() -> dict[str, tuple[str | None, bool]]:
    """The value of each device-selection variable, and whether it was changed too late."""
    read = selectors_as_read()
    names = (name for kind in adapter_types() for its in kind.selectors.values() for name in its)
    now = {name: os.environ.get(name) for name in names}
    found = {name: (value, read.get(name, value) != value) for name, value in now.items()}
    return {name: state for name, state in found.items() if state != (None, False)}


def after_cell(cell: int | None, source: str, *, broke_context: bool = False) -> None:
    """Records the steps that happened in this cell."""
    global _known_modules
    states = current_states()
    states[CONTEXT_BROKEN] = broke_context and states[CONTEXT_ACTIVE]
    if fresh := [name for name, value in states.items() if value and name not in _since]:
        _since.update(dict.fromkeys(fresh, (cell, _new_imports(source))))
    if cell is not None and states[CONTEXT_ACTIVE] and CONTEXT_BROKEN not in _since:
        _recent_cells.append((cell, source))
    _known_modules = len(sys.modules)


def _new_imports(source: str) -> tuple[str, ...]:
    """The newly loaded packages that the cell mentions. IPython may have loaded others."""
    loaded = list(islice(sys.modules, _known_modules, None))[::-1]
    named = set(re.findall(r"\w+", source)) - {"devexplorer", *sys.stdlib_module_names}
    return tuple([name for name in loaded if name in named][:_MAX_IMPORTS])


def recent_cells() -> list[tuple[int, str]]:
    """The last cells that ended with a working context, each with its source."""
    return list(_recent_cells)


def history(state: str) -> tuple[int | None, tuple[str, ...]]:
    """The cell that made a state true, if we saw it, and that cell's imports."""
    return _since.get(state, (None, ()))
