"""CuPy: its arrays, streams, memory pools and cuFFT plans."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from devexplorer.frameworks.base import BORROWED, Adapter, ArrayRef, PlanCache, StreamRef
from devexplorer.frameworks.inert import instance_dict, is_a, native
from devexplorer.frameworks.installed import distributions, first_match
from devexplorer.model.identity import cuda_id
from devexplorer.model.memory import FFT_PLANS, Allocator
from devexplorer.model.setup import Framework


class CuPy(Adapter):
    name = "cupy"
    gpu_packages = ("cupy", "cupyx")

    @classmethod
    def read_build(cls, package: Path, site_folders: list[Path]) -> Framework:
        wheel, version, _ = next(distributions([package.parent], "cupy*"), ("", None, None))
        backend, major = "rocm" if "rocm" in wheel else "cuda", first_match(r"cuda(\d\d)", wheel)
        return Framework(cls.name, version, backend=backend, cuda_version=major)

    def device_name(self, obj: Any) -> str | None:
        return cuda_id(obj.id) if is_a(type(obj), self.module.Device) else None

    def stream_types(self) -> tuple[type, ...]:
        return (self.module.stream._BaseStream,)

    def describe_stream(self, stream: Any) -> StreamRef | None:
        state = instance_dict(stream)
        owned = is_a(type(stream), self.module.Stream) and state.get("_foreign_stream_ref") is None
        ordinal = state.get("device_id", -1)
        return StreamRef(
            state["ptr"], None if ordinal < 0 else ordinal, None if owned else BORROWED
        )

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        streams = {"current": self.module.get_current_stream(), "default": self.module.Stream.null}
        for role, stream in streams.items():
            if ref := self.describe_stream(stream):
                yield role, ref._replace(ordinal=ordinal)

    def array_types(self) -> tuple[type, ...]:
        return (sys.modules["cupy"].ndarray, self.module.MemoryPointer)

    def describe_array(self, array: Any) -> list[ArrayRef]:
        if is_a(type(array), self.module.MemoryPointer):
            pointer, size, shape, dtype = array, array.mem.size, (array.mem.size,), "uint8"
        else:
            base, names = sys.modules["cupy"].ndarray, ("data", "nbytes", "shape", "dtype")
            pointer, size, shape, kind = (native(base, name, array) for name in names)
            dtype = kind and kind.name
        if pointer is None:  # it is not initialized yet
            return []
        memory = pointer.mem
        # Borrowed memory may not know its size.
        storage = (memory.ptr, memory.size) if memory.size else (pointer.ptr, size)
        place = cuda_id(pointer.device_id)
        return [ArrayRef(self.name, place, pointer.ptr, size, *storage, shape, dtype)]

    def caches(self) -> list[tuple[str, str, object]]:
        plans = sys.modules["cupy"].fft.config.get_plan_cache()
        return [(FFT_PLANS, "cupy.fft.config.get_plan_cache()", plans)]

    def _pools(self) -> list[Any]:
        """The default pool, and the one that the user put in its place."""
        pools = [sys.modules["cupy"].get_default_memory_pool()]
        chosen = getattr(self.module.get_allocator(), "__self__", None)
        return [*pools, chosen] if type(chosen) is type(pools[0]) and chosen not in pools else pools

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[object]:
        pools = self._pools()
        used = sum(pool.used_bytes() for pool in pools)
        if total := sum(pool.total_bytes() for pool in pools):
            device, limit = cuda_id(ordinal), pools[-1].get_limit() or None
            yield Allocator(device, self.name, used, total, total - used, limit_bytes=limit)

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        return {
            "synchronize": self.module.Device(ordinal).synchronize,
            "empty_cache": lambda: [pool.free_all_blocks() for pool in self._pools()],
        }

    def plan_cache(self, ordinal: int) -> PlanCache | None:
        cache = sys.modules["cupy"].fft.config.get_plan_cache()
        return PlanCache(cache.get_curr_size(), cache.get_size(), cache.set_size, cache.clear)

    def set_device(self, ordinal: int) -> bool:
        self.module.Device(ordinal).use()
        return True

    def set_stream(self, stream: Any) -> bool:
        stream.use()
        return True
