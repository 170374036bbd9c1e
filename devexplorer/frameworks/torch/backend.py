"""The base of PyTorch's adapters: CUDA, ROCm and XPU share one interface."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from devexplorer.frameworks.base import BORROWED, Adapter, StreamRef
from devexplorer.frameworks.inert import is_a, native
from devexplorer.frameworks.torch.allocator import holds_address, read_allocator
from devexplorer.model.identity import CUDA_PREFIX, HIP_PREFIX
from devexplorer.model.setup import Framework, Seed
from devexplorer.model.states import BAD_FORK

if TYPE_CHECKING:
    from devexplorer.model.records import Machine

_ACTIONS = {
    "synchronize": "synchronize",
    "reset_peak_stats": "reset_peak_memory_stats",
    "reset_accumulated_stats": "reset_accumulated_memory_stats",
}


class TorchBackend(Adapter):
    """What `torch.cuda` and `torch.xpu` have in common. `module` is one of the two.

    Until it is initialized, nothing here calls it: even counting devices can make a fork unsafe.
    """

    name = "torch"
    gpu_packages = ("torch",)
    device_type: ClassVar[int]
    handle_name: ClassVar[str]
    builtin_stream_roles: ClassVar[tuple[str, ...]]

    @property
    def _torch(self) -> Any:
        return sys.modules["torch"]

    def _version(self, backend: str) -> str | None:
        """The release of CUDA, HIP or XPU that torch was built for. This never raises."""
        return getattr(getattr(sys.modules.get("torch"), "version", None), backend, None)

    def is_built(self) -> bool:
        raise NotImplementedError

    def is_initialized(self) -> bool:
        return self.is_built() and bool(self.module.is_initialized())

    def initialization(self) -> dict[str, bool]:
        """From its own flags, since `is_initialized()` hides a bad fork."""
        states = {self.module.__name__: self.module._initialized is True}
        return states | {BAD_FORK: bool(self.module._is_in_bad_fork())}

    def has_own_devices(self) -> bool:
        return self.device_prefix != CUDA_PREFIX and self.is_built()

    def uses_own_devices(self) -> bool:
        return self.has_own_devices() and self.is_initialized()

    def changeable_ordinals(self) -> list[int]:
        return self.own_ordinals()

    def read_devices(self, *, in_kernel: bool) -> "Machine":
        from devexplorer.frameworks.torch.devices import read_torch_devices  # seldom needed

        in_use = self.own_ordinals() if in_kernel else None
        return read_torch_devices(self.module, self.device_prefix, in_use)

    def own_ordinals(self) -> list[int]:
        """The devices that torch has allocated on. Asking about others would create a context."""
        if not self.uses_own_devices():
            return []
        everywhere = range(self.module.device_count())
        return [ordinal for ordinal in everywhere if self._has_worked_on(ordinal)]

    def _has_worked_on(self, ordinal: int) -> bool:
        try:
            stats = self.module.memory_stats_as_nested_dict(ordinal)
        except RuntimeError:  # a pluggable allocator keeps none
            return False
        return bool(stats) and any(stats["reserved_bytes"]["all"].values())

    def place_at(self, address: int) -> str | None:
        """The device, if this address is in the caching allocator's memory."""
        ordinals = (n for n in self.own_ordinals() if holds_address(self.module, n, address))
        return next(map(self.place, ordinals), None)

    def place_named(self, text: str) -> str:
        """The place of one of torch's devices, which says "cuda" for a ROCm device too."""
        is_hip = self._version("hip") and text.partition(":")[0] == CUDA_PREFIX
        return HIP_PREFIX + text.removeprefix(CUDA_PREFIX) if is_hip else text

    def device_name(self, obj: Any) -> str | None:
        return self.place(obj.idx) if is_a(type(obj), self.module.device) else None

    def refine_build(self, build: Framework) -> Framework:
        # Not `__config__.show()`, which initializes the driver. On CUDA and ROCm, even asking for
        # the architectures makes torch refuse the device in forked children, so that waits.
        if not self.is_initialized():
            return build
        return replace(build, architectures=tuple(self.module.get_arch_list()))

    def stream_types(self) -> tuple[type, ...]:
        return (self._torch.Stream,) if self.is_built() else ()

    def describe_stream(self, stream: Any) -> StreamRef | None:
        parts = ("stream_id", "device_index", "device_type")
        key = {part: native(self._torch.Stream, part, stream) for part in parts}
        if key["device_type"] != self.device_type:
            return None
        handle = getattr(self.module.Stream(**key), self.handle_name)
        # torch never destroys the streams of its pools, and numbers them. An external stream's
        # number is its handle, even after `current_stream()` has rewrapped it as a plain one.
        external = handle != 0 and handle == key["stream_id"]
        return StreamRef(handle, key["device_index"], BORROWED if external else None)

    def builtin_streams(self, ordinal: int) -> Iterator[tuple[str, StreamRef]]:
        for role in self.builtin_stream_roles if self.is_initialized() else ():
            if ref := self.describe_stream(getattr(self.module, f"{role}_stream")(ordinal)):
                yield role, ref

    def read_allocator(self, ordinal: int, *, detailed: bool) -> Iterator[object]:
        if self.is_initialized():
            yield from read_allocator(self.module, self.place(ordinal), ordinal, detailed)
            if detailed:
                seed = self.module.default_generators[ordinal].initial_seed()
                yield Seed(self.place(ordinal), self.name, str(seed))

    def actions(self, ordinal: int) -> dict[str, Callable[[], object]]:
        if not self.is_initialized():
            return {}
        bound = {
            ours: partial(getattr(self.module, its), ordinal) for ours, its in _ACTIONS.items()
        }
        return {**bound, "empty_cache": self.module.empty_cache}

    def set_device(self, ordinal: int) -> bool:
        if self.is_built():
            self.module.set_device(ordinal)
        return self.is_built()

    def set_stream(self, stream: Any) -> bool:
        self.module.set_stream(stream)
        return True
