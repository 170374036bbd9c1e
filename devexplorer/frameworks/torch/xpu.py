"""`torch.xpu`, PyTorch's backend for Intel's GPUs."""

from typing import ClassVar

from devexplorer.frameworks.torch.backend import TorchBackend
from devexplorer.model.identity import XPU_PREFIX
from devexplorer.model.states import INTEL_SELECTORS, SYCL_STARTED
from devexplorer.resolver.passive import has_sycl_started


class TorchXpu(TorchBackend):
    """Intel's devices and queues. Their tensors are found by `Torch`, like all others."""

    selectors: ClassVar = dict.fromkeys(("torch.xpu", SYCL_STARTED), INTEL_SELECTORS)
    device_type = 12
    handle_name = "sycl_queue"
    builtin_stream_roles = ("current",)

    @property
    def device_prefix(self) -> str:
        return XPU_PREFIX

    def initialization(self) -> dict[str, bool]:
        # No other build should pay for reading the memory map after each cell.
        sycl = {SYCL_STARTED: has_sycl_started()} if self.is_built() else {}
        return super().initialization() | sycl

    def is_built(self) -> bool:
        return self._version("xpu") is not None

    def changeable_ordinals(self) -> list[int]:
        """All its devices, since one context serves them."""
        return list(range(self.module.device_count())) if self.is_initialized() else []
