"""PyTorch."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

from devexplorer.frameworks.base import (
    BORROWED,
    Adapter,
    ArrayRef,
    MemoryRecord,
    PlanCache,
    Step,
    StreamRef,
)
from devexplorer.frameworks.inert import class_attribute, is_a, native
from devexplorer.frameworks.torch_allocator import read_allocator
from devexplorer.model.identity import cuda_id
from devexplorer.model.setup import Framework, Seed

_CUDA_DEVICE_TYPE = 1
_ROWS, _COLUMNS = (
    ("values", "crow_indices", "col_indices"),
    ("values", "ccol_indices", "row_indices"),
)
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_values", "_indices"),
    "torch.sparse_csr": _ROWS,
    "torch.sparse_bsr": _ROWS,
    "torch.sparse_csc": _COLUMNS,
    "torch.sparse_bsc": _COLUMNS,
}
_ACTIONS = {
    "synchronize": "synchronize",
    "reset_peak_stats": "reset_peak_memory_stats",
    "reset_accumulated_stats": "reset_accumulated_memory_stats",
}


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

    def refine_build(self, build: Framework) -> Framework:
        # Not `__config__.show()`, which initialises the driver. Even asking for the architectures
        # makes torch refuse CUDA in forked children, so that waits until it is so anyway.
        native_module, cuda = self._torch._C, self._torch.version.cuda
        build = replace(build, version=str(self._torch.__version__), cuda_version=cuda)
        if cuda is None:
            return replace(build, backend="cpu" if build.backend == "cuda" else build.backend)
        cudnn = getattr(native_module, "_cudnn", None)
        return replace(
            build,
            backend="cuda",
            architectures=(
                tuple(self.module.get_arch_list()) if self._uses_cuda() else build.architectures
            ),
            cudnn_version=cudnn and ".".join(map(str, cudnn.getCompileVersion())),
        )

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

    def array_types(self) -> tuple[type, ...]:
        return (self._torch.Tensor, self._torch.UntypedStorage)

    def describe_array(self, array: Any) -> list[ArrayRef]:
        tensor = self._torch.Tensor
        if not is_a(type(array), tensor):
            base = self._torch.UntypedStorage
            place, size = str(base.device.__get__(array)), base.nbytes(array)
            address = 0 if place == "meta" else base.data_ptr(array)
            return [ArrayRef(self.name, place, address, size, address, size, (size,), "uint8")]
        # With this, and `Tensor`'s own descriptors, no code of a subclass runs.
        with self._torch._C.DisableTorchFunction():
            if self._has_python_dispatch(array):
                return []  # a wrapper: the tensors inside it are found as its attributes
            keeps_graph = not tensor.is_leaf.__get__(array)
            names = _SPARSE_PARTS.get(str(tensor.layout.__get__(array)))
            parts = [getattr(tensor, name)(array) for name in names] if names else [array]
            return [self._describe_dense(part, keeps_graph) for part in parts]

    def _has_python_dispatch(self, array: Any) -> bool:
        hook = "__torch_dispatch__"
        kind, tensor = type(array), self._torch.Tensor
        return kind is not tensor and class_attribute(kind, hook) is not class_attribute(
            tensor, hook
        )

    def _describe_dense(self, array: Any, keeps_graph: bool) -> ArrayRef:
        tensor = self._torch.Tensor
        storage, item_bytes = tensor.untyped_storage(array), tensor.element_size(array)
        # `data_ptr` would give a copy-on-write tensor its own copy.
        peek = getattr(self._torch._C, "_data_address", None)
        start = peek(array) if peek else storage.data_ptr()
        return ArrayRef(
            self.name,
            place=str(tensor.device.__get__(array)),
            address=start + tensor.storage_offset(array) * item_bytes,
            bytes=tensor.numel(array) * item_bytes,
            storage_address=start,
            storage_bytes=storage.nbytes(),
            shape=() if tensor.is_nested.__get__(array) else tuple(tensor.size(array)),
            dtype=str(tensor.dtype.__get__(array)).removeprefix("torch."),
            keeps_graph=keeps_graph,
        )

    def array_steps(self, array: Any) -> list[Step]:
        tensor = self._torch.Tensor
        if not is_a(type(array), tensor):
            return []
        with self._torch._C.DisableTorchFunction():
            may_have_one = tensor.is_leaf.__get__(array) or tensor.retains_grad.__get__(array)
            grad = tensor.grad.__get__(array) if may_have_one else None  # or torch would warn
        return [] if grad is None else [("{}.grad", grad)]

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[MemoryRecord]:
        if self._uses_cuda():
            yield from read_allocator(self.module, ordinal, detailed)
            seed = self.module.default_generators[ordinal].initial_seed()
            yield Seed(cuda_id(ordinal), self.name, str(seed))

    def profiler(self) -> str | None:
        flags = vars(sys.modules.get("torch.autograd.profiler", self.module))
        return "torch.profiler" if flags.get("_is_profiler_enabled") else None

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        if not self._uses_cuda():
            return {}
        bound = {
            ours: partial(getattr(self.module, its), ordinal) for ours, its in _ACTIONS.items()
        }
        return {**bound, "empty_cache": self.module.empty_cache}

    def plan_cache(self, ordinal: int) -> PlanCache | None:
        if not self._uses_cuda():
            return None
        cache = self._torch.backends.cuda.cufft_plan_cache[ordinal]
        return PlanCache(
            cache.size, cache.max_size, partial(setattr, cache, "max_size"), cache.clear
        )

    def set_device(self, ordinal: int) -> bool:
        if self._torch.version.cuda is None:
            return False
        self.module.set_device(ordinal)
        return True

    def set_stream(self, stream: Any) -> bool:
        self.module.set_stream(stream)
        return True
