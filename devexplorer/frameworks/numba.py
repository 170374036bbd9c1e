"""Numba's CUDA target. It has a default stream, but no current one."""

from collections.abc import Iterator
from typing import Any

from devexplorer.frameworks.base import BORROWED, Adapter, StreamRef
from devexplorer.frameworks.inert import instance_dict


class Numba(Adapter):
    name = "numba"
    modules = ("numba.cuda.cudadrv.driver",)

    def device_name(self, obj: Any) -> str | None:
        try:
            return f"cuda:{obj.id}" if isinstance(obj, self.module.Device) else None
        except ReferenceError:  # Numba hands its devices out as weak proxies
            return None

    def stream_types(self) -> tuple[type, ...]:
        return (self.module.Stream,)

    def describe_stream(self, stream: Any) -> StreamRef | None:
        state = instance_dict(stream)
        handle = getattr(state["handle"], "value", state["handle"])  # ctypes in older releases
        return StreamRef(int(handle or 0), doubt=BORROWED if state["external"] else None)

    def standing_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        if instance_dict(self.module.driver).get("is_initialized"):
            yield "default", StreamRef(0, ordinal)
