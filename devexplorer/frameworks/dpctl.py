"""dpctl: SYCL queues and USM memory. If such an object exists, the runtime has started."""

import sys
from typing import Any, ClassVar

from devexplorer.frameworks.base import Adapter, ArrayRef, StreamRef
from devexplorer.frameworks.inert import is_a, native
from devexplorer.model.identity import HOST, SYCL_PREFIX, sycl_id
from devexplorer.model.states import INTEL_SELECTORS, SYCL_STARTED
from devexplorer.resolver.passive import has_sycl_started

_KINDS = {"device": "device", "shared": "managed", "host": "pinned"}


class Dpctl(Adapter):
    name = "dpctl"
    selectors: ClassVar = {SYCL_STARTED: INTEL_SELECTORS}
    array_protocol = "__sycl_usm_array_interface__"

    @property
    def device_prefix(self) -> str:
        return SYCL_PREFIX

    def initialization(self) -> dict[str, bool]:
        return {SYCL_STARTED: has_sycl_started()}

    def uses_own_devices(self) -> bool:
        return True  # only its objects are asked, and those have started the runtime

    def device_name(self, obj: Any) -> str | None:
        return _place(obj) if is_a(type(obj), self.module.SyclDevice) else None

    def stream_types(self) -> tuple[type, ...]:
        return (self.module.SyclQueue,)

    def describe_stream(self, stream: Any) -> StreamRef | None:
        queue = self.module.SyclQueue
        in_order, device = (native(queue, name, stream) for name in ("is_in_order", "sycl_device"))
        return StreamRef(
            queue.addressof_ref(stream),
            unsafe_reason="SYCL cannot report a queue's state without waiting for it",
            place=_place(device),
            flags="in order" if in_order else "out of order",
        )

    def array_types(self) -> tuple[type, ...]:
        is_imported = "dpctl.memory" in sys.modules
        return (sys.modules["dpctl.memory._memory"]._Memory,) if is_imported else ()

    def describe_array(self, array: Any) -> list[ArrayRef]:
        (base,) = self.array_types()
        address, size, device = (
            native(base, n, array) for n in ("_pointer", "nbytes", "sycl_device")
        )
        kind = _KINDS.get(base.get_usm_type(array), "device")  # type: ignore[attr-defined]
        place = HOST if kind == "pinned" else _place(device)
        return [
            ArrayRef(self.name, place, address, size, address, size, (size,), "uint8", kind=kind)
        ]

    def describe_foreign(self, array: Any) -> ArrayRef | None:
        if not has_sycl_started():
            return None
        return self.describe_array(self.module.memory.as_usm_memory(array))[0]  # it copies nothing


def _place(device: Any) -> str:
    return sycl_id(device.get_unpartitioned_parent_device().filter_string)
