"""PyTorch."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from devexplorer.frameworks.base import BORROWED, Adapter, StreamRef
from devexplorer.frameworks.inert import is_a, native

_CUDA_DEVICE_TYPE = 1


class Torch(Adapter):
    name = "torch"
    modules = ("torch.cuda",)

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        self._torch = sys.modules["torch"]

    def _uses_cuda(self) -> bool:
        return self._torch.version.cuda is not None and bool(self.module.is_initialized())

    def device_name(self, obj: Any) -> str | None:
        if is_a(type(obj), self.module.device):
            return f"cuda:{obj.idx}"
        spelled_by_str = (self._torch.device, getattr(self._torch._C, "_CUuuid", None))
        return str(obj) if type(obj) in spelled_by_str else None

    def stream_types(self) -> tuple[type, ...]:
        return (self._torch.Stream,) if self._torch.version.cuda is not None else ()

    def describe_stream(self, stream: Any) -> StreamRef | None:
        parts = ("stream_id", "device_index", "device_type")
        key = {part: native(self._torch.Stream, part, stream) for part in parts}
        if key["device_type"] != _CUDA_DEVICE_TYPE:
            return None
        handle = self.module.Stream(**key).cuda_stream
        # torch never destroys the streams of its pools, and numbers them. An external stream's
        # number is its handle, even after `current_stream()` has rewrapped it as a plain one.
        external = handle != 0 and handle == key["stream_id"]
        return StreamRef(handle, key["device_index"], BORROWED if external else None)

    def standing_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        if self._uses_cuda():
            for role in ("current", "default"):
                if ref := self.describe_stream(getattr(self.module, f"{role}_stream")(ordinal)):
                    yield role, ref
