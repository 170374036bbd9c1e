"""cuda.core: its devices and streams. It has a default stream, but no current one."""

import sys
from collections.abc import Iterator
from typing import Any

from devexplorer.frameworks.base import Adapter, StreamRef
from devexplorer.frameworks.inert import instance_dict, is_a, native
from devexplorer.model.identity import cuda_id

_UNPROVEN = "cuda.core does not report whether this stream is still alive"


class CudaCore(Adapter):
    name = "cuda.core"
    gpu_packages = ("cuda",)

    def _class(self, name: str) -> tuple[type, ...]:
        """One of its classes, if that is imported. Early releases have them in `experimental`."""
        packages = (self.module, sys.modules.get("cuda.core.experimental"))
        found = (instance_dict(package).get(name) for package in packages)
        return tuple(filter(None, found))[:1]

    def device_name(self, obj: Any) -> str | None:
        return cuda_id(obj.device_id) if is_a(type(obj), *self._class("Device")) else None

    def stream_types(self) -> tuple[type, ...]:
        return self._class("Stream")

    def describe_stream(self, stream: Any) -> StreamRef | None:
        if handle := int(native(self.stream_types()[0], "handle", stream) or 0):
            return StreamRef(handle, unsafe_reason=_UNPROVEN)
        return StreamRef(None, unsafe_reason="this stream is closed")

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        for kind in self.stream_types():
            default_stream = instance_dict(sys.modules[kind.__module__]).get("default_stream")
            if default_stream and (ref := self.describe_stream(default_stream())):
                yield "default", ref._replace(ordinal=ordinal)
