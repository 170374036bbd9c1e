"""Runs in the user's process: its CUDA state, cheaply enough for every cell.

It calls libcuda through ctypes, since the bindings take 0.2 s to import.
"""

import ctypes
import os
import re
from typing import NamedTuple

from devexplorer.model.systems import register_at_fork
from devexplorer.resolver.kernel_calls import check_allowed
from devexplorer.resolver.loader import LIBCUDA, if_loaded, loaded_files

# SYCL, and a backend. OpenCL's adapter may be built in, and then only Intel's drivers show.
_SYCL_SIGNS = (r"\b(lib)?sycl", r"\b(lib)?(ur_adapter_|intelocl|igdrcl)")

_library: ctypes.CDLL | None = None
_forking_initialized = False
_in_bad_fork = False
_sycl_started = False


class DriverState(NamedTuple):
    mapped: bool
    initialized: bool = False
    context_active: bool = False
    bad_fork: bool = False


def is_loaded() -> bool:
    """Whether this process has libcuda already. Asking loads and imports nothing."""
    global _library
    _library = _library or if_loaded(LIBCUDA)
    return _library is not None


def has_sycl_started() -> bool:
    """Whether SYCL has listed its devices, which loads its backends and reads its variables."""
    global _sycl_started
    if not _sycl_started:
        names = " ".join(map(os.path.basename, loaded_files()))
        _sycl_started = all(re.search(sign, names) for sign in _SYCL_SIGNS)
    return _sycl_started


def _call(name: str, *arguments: object) -> bool:
    """Call a function of the loaded driver, and tell whether it succeeded."""
    check_allowed(name)
    function = getattr(_library, name, None)
    return function is not None and function(*arguments) == 0


def _device_count() -> int | None:
    """The number of devices; None until someone has called `cuInit`, and after a bad fork."""
    count = ctypes.c_int()
    return count.value if _call("cuDeviceGetCount", ctypes.byref(count)) else None


def driver_state() -> DriverState:
    """How far this process has gone in starting CUDA."""
    if not is_loaded():
        return DriverState(False)
    count = _device_count()
    flags, active = ctypes.c_uint(), ctypes.c_int()
    any_active = any(
        _call("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
        and active.value
        for device in range(count or 0)
    )
    return DriverState(True, count is not None, any_active, _in_bad_fork)


def _before_fork() -> None:
    global _forking_initialized
    _forking_initialized = _in_bad_fork or (is_loaded() and _device_count() is not None)


def _after_fork() -> None:
    global _in_bad_fork
    _in_bad_fork = _forking_initialized


# The child's driver only says "not initialized".
register_at_fork(before=_before_fork, after_in_child=_after_fork)
