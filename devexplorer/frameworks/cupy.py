"""CuPy."""

from collections.abc import Iterator
from typing import Any

from devexplorer.frameworks.base import BORROWED, Adapter, StreamRef
from devexplorer.frameworks.inert import instance_dict, is_a


class CuPy(Adapter):
    name = "cupy"
    modules = ("cupy.cuda",)

    def device_name(self, obj: Any) -> str | None:
        return f"cuda:{obj.id}" if is_a(type(obj), self.module.Device) else None

    def stream_types(self) -> tuple[type, ...]:
        return (self.module.stream._BaseStream,)

    def describe_stream(self, stream: Any) -> StreamRef | None:
        state = instance_dict(stream)
        owned = is_a(type(stream), self.module.Stream) and state.get("_foreign_stream_ref") is None
        ordinal = state.get("device_id", -1)
        return StreamRef(
            state["ptr"], None if ordinal < 0 else ordinal, None if owned else BORROWED
        )

    def standing_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        streams = {"current": self.module.get_current_stream(), "default": self.module.Stream.null}
        for role, stream in streams.items():
            if ref := self.describe_stream(stream):
                yield role, ref._replace(ordinal=ordinal)
