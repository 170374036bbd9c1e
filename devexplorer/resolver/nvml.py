"""Runs in a helper: the one place that calls NVML."""

import ctypes
from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any

from devexplorer import log
from devexplorer.ipc.guard import Guard
from devexplorer.model.errors import describe_error
from devexplorer.model.missing import Cause, Missing, known
from devexplorer.resolver.loader import LIBNVML


class _FabricInfo(ctypes.Structure):
    """nvml.h's `nvmlGpuFabricInfo_t`. Most releases of nvidia-ml-py give its UUID 80 bytes."""

    _fields_ = (
        ("clusterUuid", ctypes.c_ubyte * 16),
        ("status", ctypes.c_uint),
        ("cliqueId", ctypes.c_uint),
        ("state", ctypes.c_ubyte),
    )


# The wrappers that fill a structure instead of returning one.
_FILLED = {"nvmlDeviceGetGpuFabricInfo": _FabricInfo}
_ERRORS = {
    3: (Cause.NOT_SUPPORTED, "not supported by this device or driver"),
    4: (Cause.NO_PERMISSION, "no permission"),
    9: (Cause.NO_LIBRARY, "the NVIDIA kernel driver is not loaded"),
    12: (Cause.NO_DRIVER, f"no NVIDIA driver is installed ({LIBNVML} was not found)"),
    13: (Cause.NO_FUNCTION, "this driver has no {function}"),
    15: (Cause.GPU_LOST, "the GPU is lost: it fell off the bus or stopped responding"),
    16: (Cause.GPU_LOST, "the GPU is lost and needs a reset"),
    17: (Cause.NO_PERMISSION, "no permission: the operating system blocks access to the GPU"),
    18: (Cause.OTHER, "the NVIDIA kernel driver and its libraries have different versions"),
}


class Nvml:
    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self._started = False

    @cached_property
    def _bindings(self) -> ModuleType | Missing:
        try:
            import pynvml
        except ImportError as error:
            reason = f"nvidia-ml-py cannot be imported ({describe_error(error)})"
            return Missing(Cause.NO_LIBRARY, reason)
        module: ModuleType = pynvml
        return module

    def start(self) -> Missing | None:
        """Initialize NVML unless that is done. Returns the failure, if any."""
        if not self._started:
            if isinstance(failure := self.call("nvmlInit"), Missing):
                return failure
            self._started = True
        return None

    @cached_property
    def driver_version(self) -> str:
        """Empty if it is unknown. Use it only after a call has worked."""
        return known(self.call("nvmlSystemGetDriverVersion")) or ""

    def new(self, structure: str, **members: object) -> Any:
        """An instance of one of the bindings' structures. Use it only after a call has worked."""
        return getattr(self._bindings, structure)(**members)

    def call(self, function: str, *arguments: object, gpu: str = "") -> Any:
        """The answer of one of nvidia-ml-py's functions, or `Missing`."""
        answer = self._call(function, arguments, gpu)
        if isinstance(answer, Missing):
            log.failed_call(function, gpu, arguments, answer.reason)
        return answer

    def _call(self, function: str, arguments: tuple[object, ...], gpu: str) -> Any:
        bindings = self._bindings
        if isinstance(bindings, Missing):
            return bindings
        if (bound := getattr(bindings, function, None)) is None:
            return Missing(Cause.NO_FUNCTION, f"the installed nvidia-ml-py has no {function}")
        if function in _FILLED:
            bound, arguments = _filled, (bound, _FILLED[function](), *arguments)
        # Some wrappers raise this for a missing function. The oldest bindings do not define it.
        mismatch: Any = getattr(bindings, "NVMLLibraryMismatchError", ())
        try:
            return self.guard.run(gpu, function, bound, *arguments)
        except bindings.NVMLError as error:
            if error.value not in _ERRORS:
                return Missing(Cause.OTHER, f"{function} failed: {error}", error.value)
            cause, reason = _ERRORS[error.value]
            return Missing(cause, reason.format(function=function), error.value)
        except mismatch:
            return Missing(Cause.NO_FUNCTION, f"this driver has no {function}")
        except UnicodeDecodeError as error:
            return error.object.decode(errors="replace")


def _filled(function: Callable[..., object], structure: Any, *arguments: object) -> Any:
    function(*arguments, ctypes.byref(structure))
    return structure
