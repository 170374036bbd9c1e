"""JAX. It keeps its streams to itself."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from devexplorer.frameworks.base import Adapter, ArrayRef, MemoryRecord
from devexplorer.frameworks.inert import is_a
from devexplorer.model.identity import cuda_id
from devexplorer.model.memory import Allocator, AllocatorStat

_MEASURES = {"allocated": "bytes_in_use", "reserved": "pool_bytes"}


class Jax(Adapter):
    name = "jax"
    modules = ("jax._src.xla_bridge",)

    def device_name(self, obj: Any) -> str | None:
        return _place(obj) if is_a(type(obj), sys.modules["jax"].Device) else None

    def array_types(self) -> tuple[type, ...]:
        return (sys.modules["jax._src.array"].ArrayImpl,)

    def describe_array(self, array: Any) -> list[ArrayRef]:
        found = []
        for shard in () if array.is_deleted() else array._arrays:
            (device,) = shard.devices()
            extent = (shard.unsafe_buffer_pointer(), shard.on_device_size_in_bytes())
            shape, dtype = tuple(shard.shape), shard.dtype.name
            found.append(ArrayRef(self.name, _place(device), *extent, *extent, shape, dtype))
        return found

    def _device(self, ordinal: int) -> Any:
        """From the back ends that are up already: `jax.devices()` would start them."""
        client = self.module._backends.get("cuda")
        devices = client.local_devices() if client else ()
        return next((device for device in devices if device.local_hardware_id == ordinal), None)

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[MemoryRecord]:
        device = self._device(ordinal)
        stats = (device and device.memory_stats()) or {}
        if not stats.get("pool_bytes"):  # its other allocators keep no pool
            return
        key, used, pool = cuda_id(ordinal), stats["bytes_in_use"], stats["pool_bytes"]
        # JAX never gives its pool back.
        yield Allocator(
            key,
            self.name,
            used,
            pool,
            0,
            limit_bytes=stats.get("bytes_limit"),
            peak_bytes=stats.get("peak_bytes_in_use"),
        )
        for measure, name in _MEASURES.items() if detailed else ():
            yield AllocatorStat(
                key, self.name, measure, "all", stats[name], stats.get(f"peak_{name}")
            )

    def profiler(self) -> str | None:
        state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
        return "jax.profiler" if getattr(state, "profile_session", None) is not None else None

    def profiler_start(self) -> tuple[object, str]:
        return getattr(sys.modules.get("jax._src.profiler"), "_profiler", None), "ProfilerSession"

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        if (device := self._device(ordinal)) is None:
            return {}
        jax = sys.modules["jax"]
        return {"synchronize": lambda: jax.block_until_ready(device.client.live_arrays())}


def _place(device: Any) -> str:
    return cuda_id(device.local_hardware_id) if device.platform == "gpu" else str(device.platform)
