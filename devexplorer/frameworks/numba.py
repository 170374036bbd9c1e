"""Numba's CUDA target: its devices, streams and arrays."""

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from devexplorer.frameworks.base import BORROWED, Adapter, ArrayRef, StreamRef
from devexplorer.frameworks.inert import instance_dict, is_a
from devexplorer.model.identity import cuda_id
from devexplorer.model.memory import Allocator

_NO_CONTEXT = "the context that created this stream no longer exists, or is not Numba's"


class Numba(Adapter):
    name = "numba"
    gpu_packages = ("numba",)

    @property
    def _driver(self) -> Any:
        return sys.modules["numba.cuda.cudadrv.driver"]

    def device_name(self, obj: Any) -> str | None:
        try:
            return cuda_id(obj.id) if isinstance(obj, self._driver.Device) else None
        except ReferenceError:  # Numba hands its devices out as weak proxies
            return None

    def stream_types(self) -> tuple[type, ...]:
        return (self._driver.Stream,)

    def describe_stream(self, stream: Any) -> StreamRef | None:
        state = instance_dict(stream)
        handle = getattr(state["handle"], "value", state["handle"])  # ctypes in older releases
        if state["external"]:
            return StreamRef(int(handle or 0), unsafe_reason=BORROWED)
        ordinal = self._ordinal_of_owner(stream)
        return StreamRef(int(handle or 0), ordinal, _NO_CONTEXT if ordinal is None else None)

    def _ordinal_of_owner(self, stream: Any) -> int | None:
        """The device whose context created a stream. Its finalizer refers to that context."""
        finalizers = (reference.__callback__ for reference in weakref.getweakrefs(stream))
        pending = (f.peek() for f in finalizers if isinstance(f, weakref.finalize))
        closures = (getattr(entry[1], "__closure__", None) or () for entry in pending if entry)
        held = {id(cell.cell_contents) for closure in closures for cell in closure}
        contexts = self._contexts().items()
        return next((n for n, context in contexts if id(context.deallocations) in held), None)

    def _contexts(self) -> dict[int, Any]:
        """The contexts that it has, by ordinal. Asking Numba for one would make it."""
        devices = instance_dict(self._driver.driver).get("devices", {}).items()
        return {int(n): d.primary_context for n, d in devices if d.primary_context is not None}

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        """It has a default stream, but no current one."""
        if instance_dict(self._driver.driver).get("is_initialized"):
            yield "default", StreamRef(0, ordinal)

    def array_types(self) -> tuple[type, ...]:
        return (sys.modules["numba.cuda.cudadrv.devicearray"].DeviceNDArray,)

    def describe_array(self, array: Any) -> list[ArrayRef]:
        state = instance_dict(array)
        if not state.get("alloc_size"):
            return []
        pointer = state["gpu_data"]
        try:
            whole, place = pointer.owner, cuda_id(pointer.context.device.id)
            if not is_a(type(whole), self._driver.MemoryPointer):  # it wraps another's array
                whole = pointer
            extents = (_address(pointer), state["alloc_size"], _address(whole), whole.size)
        except ReferenceError:  # its context was reset
            return []
        return [ArrayRef(self.name, place, *extents, tuple(state["shape"]), state["dtype"].name)]

    def _manager(self, ordinal: int) -> Any:
        """Its own memory manager. One that is plugged in, such as RMM's, counts for itself."""
        context = self._contexts().get(ordinal)
        manager = context and context.memory_manager
        return manager if type(manager) is self._driver.NumbaCUDAMemoryManager else None

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[object]:
        if manager := self._manager(ordinal):
            blocks = list(manager.allocations.values())
            used = sum(
                block.size for block in blocks if type(block) is self._driver.AutoFreePointer
            )
            pending = manager.deallocations._size  # it frees in batches, so these are its cache
            if used or pending:
                yield Allocator(cuda_id(ordinal), self.name, used, used + pending, pending)

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        manager = self._manager(ordinal)
        return {"empty_cache": manager.deallocations.clear} if manager else {}


def _address(pointer: Any) -> int:
    address = pointer.device_pointer
    return int(getattr(address, "value", address) or 0)  # ctypes in older releases
