"""Numba's CUDA target: its devices and streams. It has a default stream, but no current one."""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

from devexplorer.frameworks.base import BORROWED, Adapter, StreamRef
from devexplorer.frameworks.inert import instance_dict
from devexplorer.model.identity import cuda_id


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
        unsafe_reason = (
            "the context that made it is gone, or is not Numba's" if ordinal is None else None
        )
        return StreamRef(int(handle or 0), ordinal, unsafe_reason)

    def _ordinal_of_owner(self, stream: Any) -> int | None:
        """The device whose context made a stream, whose finalizer holds that context's frees."""
        finalizers = (reference.__callback__ for reference in weakref.getweakrefs(stream))
        pending = (f.peek() for f in finalizers if isinstance(f, weakref.finalize))
        cells = [
            cell
            for entry in pending
            if entry
            for cell in getattr(entry[1], "__closure__", None) or ()
        ]
        held = {id(cell.cell_contents) for cell in cells}
        for ordinal, device in instance_dict(self._driver.driver).get("devices", {}).items():
            if (context := device.primary_context) is not None and id(
                context.deallocations
            ) in held:
                return int(ordinal)
        return None

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        if instance_dict(self._driver.driver).get("is_initialized"):
            yield "default", StreamRef(0, ordinal)
