"""cuda.core. It has a default stream, but no current one."""

import sys
from collections.abc import Iterator
from typing import Any

from devexplorer.frameworks.base import Adapter, StreamRef
from devexplorer.frameworks.inert import instance_dict, is_a, native
from devexplorer.model.identity import cuda_id

_UNPROVEN = "cuda.core does not tell whether it owns a stream or borrows it"


class CudaCore(Adapter):
    name = "cuda.core"
    modules = ("cuda.core._stream", "cuda.core.experimental._stream")

    def device_name(self, obj: Any) -> str | None:
        package = sys.modules[self.module.__name__.removesuffix("._stream")]
        return cuda_id(obj.device_id) if is_a(type(obj), package.Device) else None

    def stream_types(self) -> tuple[type, ...]:
        return (self.module.Stream,)

    def describe_stream(self, stream: Any) -> StreamRef | None:
        handle = int(native(self.module.Stream, "handle", stream) or 0)
        return (
            StreamRef(handle, unsafe_reason=_UNPROVEN)
            if handle
            else StreamRef(None, unsafe_reason="it is closed")
        )

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        default_stream = instance_dict(self.module).get("default_stream")
        if default_stream and (ref := self.describe_stream(default_stream())):
            yield "default", ref._replace(ordinal=ordinal)
