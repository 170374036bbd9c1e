"""Runs in the user's process: the environment variables that CUDA reads when it starts."""

import ctypes
import os

from devexplorer.ipc.environment import Variables

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"


def cuda_variables() -> Variables:
    """What the driver would read now. `os.putenv` and C code change that behind `os.environ`."""
    names = {VISIBLE_DEVICES, DEVICE_ORDER, *(n for n in os.environ if n.startswith("CUDA_"))}
    if os.name != "posix":
        return {name: os.environ.get(name) for name in sorted(names)}
    getenv = ctypes.PyDLL(None).getenv  # keeps the GIL, so no thread sets a variable meanwhile
    getenv.restype = ctypes.c_char_p
    values = {name: getenv(os.fsencode(name)) for name in sorted(names)}
    return {name: None if value is None else os.fsdecode(value) for name, value in values.items()}
