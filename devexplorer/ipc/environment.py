"""The environment that makes a helper see the driver as this process would."""

import ctypes
import os
import sys
from pathlib import Path

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"
# The loader reads these once, at start-up: setting them in a cell changes nothing for the kernel.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")

Variables = dict[str, str | None]


def cuda_variables() -> Variables:
    """What the driver would read now. `os.putenv` and C code change that behind `os.environ`."""
    names = {VISIBLE_DEVICES, DEVICE_ORDER, *(n for n in os.environ if n.startswith("CUDA_"))}
    if os.name != "posix":
        return {name: os.environ.get(name) for name in sorted(names)}
    getenv = ctypes.PyDLL(None).getenv  # keeps the GIL, so no thread sets a variable meanwhile
    getenv.restype = ctypes.c_char_p
    values = {name: getenv(os.fsencode(name)) for name in sorted(names)}
    return {name: None if value is None else os.fsdecode(value) for name, value in values.items()}


def helper_environment(overrides: Variables) -> dict[str, str]:
    """This process's variables with `overrides` (None unsets) and the start-up loader path."""
    startup = startup_environment()
    loader = {name: startup.get(name) for name in _LOADER_VARIABLES}
    # PYTHONPATH may name the working folder; the helper gets `import_path()` instead.
    merged: Variables = {**os.environ, **loader, **overrides, "PYTHONPATH": None}
    return {name: value for name, value in merged.items() if value is not None}


def startup_environment() -> dict[str, str]:
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        entries = []
    found = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    return found or dict(os.environ)  # setproctitle blanks the file


def import_path() -> list[str]:
    """`sys.path` without the working folder, whose `json.py` or `cuda.py` would break a helper."""
    absolute = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
    try:
        working_folder = os.getcwd()
    except FileNotFoundError:
        return absolute
    return [entry for entry in absolute if os.path.realpath(entry) != working_folder]
