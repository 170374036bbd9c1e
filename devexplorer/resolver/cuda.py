"""Calls libcuda through cuda-python's bindings, in the user's process and in helpers."""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from devexplorer import log
from devexplorer.model.errors import describe_error
from devexplorer.model.missing import Cause, Missing, StepFailed
from devexplorer.resolver.kernel_calls import check_allowed
from devexplorer.resolver.loader import LIBCUDA

if TYPE_CHECKING:
    from devexplorer.ipc.guard import Guard

T = TypeVar("T")

NOT_INITIALIZED = 3
NO_DEVICE = 100
NOT_READY = 600

# Bindings 12.x give a MIG slice its own UUID only under the suffixed name, which 13.x drop.
_PREFERRED = {"cuDeviceGetUuid": "cuDeviceGetUuid_v2"}
_ERRORS = {
    2: (Cause.OTHER, "out of memory"),
    1: (Cause.NOT_SUPPORTED, "not supported by this driver"),
    34: (Cause.NO_LIBRARY, "libcuda is the CUDA toolkit's stub library, not a driver"),
    46: (Cause.GPU_LOST, "the GPU is busy or unavailable"),
    NO_DEVICE: (Cause.OTHER, "CUDA sees no device"),
    101: (Cause.OTHER, "CUDA was given an invalid device"),
    700: (Cause.OTHER, "an illegal memory access broke the context; restart the kernel"),
    702: (Cause.OTHER, "a display watchdog timeout broke the context; restart the kernel"),
    710: (Cause.OTHER, "a device-side assert broke the context; restart the kernel"),
    800: (Cause.NO_PERMISSION, "no permission"),
    801: (Cause.NOT_SUPPORTED, "not supported by this device or driver"),
    802: (Cause.OTHER, "the NVSwitch fabric is not ready"),
    804: (Cause.OTHER, "this GPU does not support a forward-compatible libcuda"),
    803: (Cause.OTHER, "libcuda and the NVIDIA kernel driver have different versions"),
}
_NO_DRIVER = Missing(Cause.NO_DRIVER, f"no NVIDIA driver is installed ({LIBCUDA} was not found)")


@cache
def _bindings() -> ModuleType | Missing:
    # Check for the library first, so that a machine without one avoids the slow import.
    try:
        ctypes.CDLL(LIBCUDA)
    except OSError:
        return _NO_DRIVER
    try:
        from cuda.bindings import driver
    except ImportError as error:
        reason = f"cuda-bindings cannot be imported ({describe_error(error)})"
        return Missing(Cause.NO_LIBRARY, reason)
    module: ModuleType = driver
    return module


@cache
def _members(enum: str) -> Mapping[str, Any]:
    bindings = _bindings()
    return {} if isinstance(bindings, Missing) else dict(getattr(bindings, enum).__members__)


@cache
def _bound(bindings: ModuleType, function: str) -> Any:
    names = (_PREFERRED.get(function, function), function)
    return next((getattr(bindings, name) for name in names if hasattr(bindings, name)), None)


class Cuda:
    """The driver API. Without a guard it runs in the user's process, limited to `KERNEL_CALLS`."""

    def __init__(self, guard: "Guard | None" = None) -> None:
        self._guard = guard

    def members(self, enum: str) -> Mapping[str, Any]:
        """The members of one of the bindings' enums by name, aliases included."""
        return _members(enum)

    def new(self, structure: str) -> Any:
        """An empty instance of one of the bindings' structures."""
        return getattr(_bindings(), structure)()

    def guarded(self, name: str, work: Callable[[], T]) -> T | Missing:
        """Run other work that may hang or crash as a driver call does."""
        return work() if self._guard is None else self._guard.run("", name, work)

    def call(self, function: str, *arguments: object, gpu: str = "") -> Any:
        """A function's result (a tuple if it has several, None if it has none), or `Missing`."""
        if self._guard is None:
            check_allowed(function)
        bindings = _bindings()
        if isinstance(bindings, Missing):
            return bindings
        if self._guard is None:
            answer = _invoke(bindings, function, arguments)
        else:
            answer = self._guard.run(gpu, function, _invoke, bindings, function, arguments)
        if isinstance(answer, Missing):
            log.failed_call(function, gpu, arguments, answer.reason)
        return answer

    def require(self, function: str, *arguments: object, gpu: str = "") -> Any:
        """As `call`, but a failure raises `StepFailed`."""
        if isinstance(answer := self.call(function, *arguments, gpu=gpu), Missing):
            raise StepFailed(function, answer)
        return answer


def _newest(bindings: ModuleType, bound: Any, function: str, arguments: tuple[Any, ...]) -> Any:
    """The answer of the newest version of a function that the driver has."""
    try:
        return bound(*arguments)
    except RuntimeError:
        if function != "cuEventElapsedTime":
            raise
    # Bindings 13 know only its second version, which came with driver 570.
    milliseconds, events = ctypes.c_float(), (ctypes.c_void_p(int(each)) for each in arguments)
    code = ctypes.CDLL(LIBCUDA).cuEventElapsedTime(ctypes.byref(milliseconds), *events)
    return bindings.CUresult(code), milliseconds.value


def _invoke(bindings: ModuleType, function: str, arguments: tuple[object, ...]) -> Any:
    if (bound := _bound(bindings, function)) is None:
        return Missing(Cause.NO_FUNCTION, f"the installed cuda-bindings has no {function}")
    try:
        status, *results = _newest(bindings, bound, function, arguments)
    except RuntimeError as error:  # how the bindings report a symbol that they could not find
        reason = f"this driver has no {function} ({describe_error(error)})"
        return Missing(Cause.NO_FUNCTION, reason)
    except ValueError as error:  # not in an enum: a newer code, or in 12.8 a failed call's output
        return Missing(Cause.OTHER, f"{function} failed ({describe_error(error)})")
    if code := int(status):
        cause, reason = _ERRORS.get(code, (Cause.OTHER, f"{function} failed"))
        return Missing(cause, f"{reason} ({status.name})", code)
    return tuple(results) if len(results) > 1 else next(iter(results), None)
