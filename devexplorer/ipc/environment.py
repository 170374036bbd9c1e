"""Runs in the user's process: the environment in which a helper finds the same libraries."""

import os
import sys
from pathlib import Path

# The loader reads these only at start-up, so setting them in a cell has no effect on this process.
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")

Variables = dict[str, str | None]


def helper_environment(overrides: Variables) -> dict[str, str]:
    """This process's variables with `overrides` (None unsets) and the start-up loader path."""
    startup = startup_environment()
    loader = {name: startup.get(name) for name in _LOADER_VARIABLES}
    # PYTHONPATH may name the working folder; the helper gets `import_path()` instead.
    merged: Variables = {**os.environ, **loader, **overrides, "PYTHONPATH": None}
    return {name: value for name, value in merged.items() if value is not None}


def startup_environment() -> dict[str, str]:
    """The variables that this process was started with."""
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
