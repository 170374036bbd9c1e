"""Runs in a helper: the one place that starts SYCL, through dpctl."""

from collections.abc import Callable
from typing import Any, TypeVar

from devexplorer import log
from devexplorer.ipc.guard import Guard
from devexplorer.model.missing import Cause, Missing

T = TypeVar("T")


def attempt(guard: Guard, gpu: str, name: str, work: Callable[[], T]) -> T | Missing:
    """The result of a call into dpctl or torch, which report a failure by raising."""
    try:
        return guard.run(gpu, name, work)
    except (AttributeError, ImportError, OSError, RuntimeError, ValueError) as error:
        return Missing(Cause.NOT_SUPPORTED, f"{name} failed ({log.caught(error, name)})")


class Sycl:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def devices(self) -> list[Any] | Missing:
        def enumerate_all() -> list[Any]:
            import dpctl

            return list(dpctl.get_devices())

        return attempt(self._guard, "", "starting SYCL", enumerate_all)

    def get(self, device: Any, name: str, gpu: str) -> Any:
        return attempt(self._guard, gpu, name, lambda: getattr(device, name))

    def intel_details(self, device: Any, gpu: str) -> dict[str, int] | Missing:
        def read() -> dict[str, int]:
            from dpctl.utils import intel_device_info

            return dict(intel_device_info(device))

        return attempt(self._guard, gpu, "intel_device_info", read)

    def can_access(self, device: Any, peer: Any, what: str, gpu: str) -> bool | Missing:
        def ask() -> bool:
            return bool(device.can_access_peer(peer, value=f"{what}_supported"))

        return attempt(self._guard, gpu, "can_access_peer", ask)
