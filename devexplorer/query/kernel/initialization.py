"""How far this process has gone in starting CUDA, and in which cell it took each step.

`after_cell` runs after every cell, so this module imports nothing that IPython has not.
"""

import os
import re
import sys
from itertools import islice
from typing import Any

from devexplorer.model.states import (
    BAD_FORK,
    CONTEXT_ACTIVE,
    CONTEXT_BROKEN,
    DRIVER_INITIALIZED,
    LIBRARY_MAPPED,
    SYCL_STARTED,
)
from devexplorer.resolver.passive import driver_state, has_sycl_started

_STICKY = re.compile(r"device-side assert|illegal memory access|ILLEGAL_ADDRESS|cudaErrorAssert")
_MOST_IMPORTS = 4

# For each state that is true: the cell that made it so (None: before we watched), and its imports.
_since: dict[str, tuple[int | None, tuple[str, ...]]] = {}
_known_modules = 0
# The variables that each runtime reads once, and what they were when it was first seen started.
_INTEL_SELECTORS = ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
_SELECTORS = {
    SYCL_STARTED: _INTEL_SELECTORS,
    "torch.xpu": _INTEL_SELECTORS,
    "torch.cuda": (
        "HIP_VISIBLE_DEVICES",
        "ROCR_VISIBLE_DEVICES",
        "CUDA_VISIBLE_DEVICES",
        "HSA_OVERRIDE_GFX_VERSION",
    ),
}
_selected_with: dict[str, str | None] = {}


def current_states() -> dict[str, bool]:
    driver = driver_state()
    states = {
        LIBRARY_MAPPED: driver.mapped,
        DRIVER_INITIALIZED: driver.initialized,
        CONTEXT_ACTIVE: driver.context_active,
        BAD_FORK: driver.bad_fork,
    }
    for name, backend in _torch_backends().items():
        states[name] = backend.get("_initialized") is True
        in_bad_fork = backend.get("_is_in_bad_fork")
        states[BAD_FORK] |= bool(in_bad_fork and in_bad_fork())
    if bridge := sys.modules.get("jax._src.xla_bridge"):
        states["jax"] = bool(vars(bridge).get("_backends"))
    if _may_use_sycl():
        states[SYCL_STARTED] = has_sycl_started()
    return states


def _may_use_sycl() -> bool:
    """Nobody else should pay for reading the memory map after each cell."""
    version = getattr(sys.modules.get("torch.version"), "__dict__", {})
    return "dpctl" in sys.modules or bool(version.get("xpu"))


def _torch_backends() -> dict[str, dict[str, Any]]:
    """Their own flags: `is_initialized()` hides a bad fork, and some back ends lack it."""
    torch = sys.modules.get("torch")
    if torch is None or (native := sys.modules.get("torch._C")) is None:
        return {}
    private = getattr(native, "_get_privateuse1_backend_name", str)()
    modules = {name: vars(torch).get(name) for name in ("cuda", "xpu", "hpu", "mtia", private)}
    return {
        f"torch.{name}": getattr(m, "__dict__", {}) for name, m in modules.items() if m is not None
    }


def start_watching() -> None:
    global _known_modules
    _known_modules = len(sys.modules)
    for name, value in current_states().items():
        if value:
            _since.setdefault(name, (None, ()))
            _note_selectors(name)


def _note_selectors(state: str) -> None:
    for name in _SELECTORS.get(state, ()):
        _selected_with.setdefault(name, os.environ.get(name))


def selectors_as_read() -> dict[str, str | None]:
    """Those that a runtime in this process has read, and will not read again."""
    for name, backend in _torch_backends().items():
        if backend.get("_initialized") is True:
            _note_selectors(name)
    if _may_use_sycl() and has_sycl_started():
        _note_selectors(SYCL_STARTED)
    return dict(_selected_with)


def selectors() -> dict[str, tuple[str | None, bool]]:
    """Each that is set, or was: its value, and whether its runtime read another."""
    read = selectors_as_read()
    now = {name: os.environ.get(name) for names in _SELECTORS.values() for name in names}
    found = {name: (value, read.get(name, value) != value) for name, value in now.items()}
    return {name: facts for name, facts in found.items() if facts != (None, False)}


def after_cell(cell: int | None, source: str, error: str) -> None:
    global _known_modules
    states = current_states()
    if error and states[CONTEXT_ACTIVE] and _STICKY.search(error):
        states[CONTEXT_BROKEN] = True
    if fresh := [name for name, value in states.items() if value and name not in _since]:
        _since.update(dict.fromkeys(fresh, (cell, _new_imports(source))))
        for state in fresh:
            _note_selectors(state)
    _known_modules = len(sys.modules)


def _new_imports(source: str) -> tuple[str, ...]:
    """The packages that the cell loaded: those that it names, or else the last to finish."""
    loaded = list(islice(sys.modules, _known_modules, None))[::-1]
    ignored = {"devexplorer", *sys.stdlib_module_names}
    packages = [
        name for name in loaded if "." not in name and name[0] != "_" and name not in ignored
    ]
    words = set(re.findall(r"\w+", source))
    return tuple(([name for name in packages if name in words] or packages)[:_MOST_IMPORTS])


def history(state: str) -> tuple[int | None, tuple[str, ...]]:
    """The cell that made a state true, if we saw it, and that cell's imports."""
    return _since.get(state, (None, ()))
