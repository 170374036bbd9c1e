"""One adapter a framework, used only if the user has imported that framework."""

import sys

from devexplorer.frameworks.base import Adapter
from devexplorer.frameworks.cuda_core import CudaCore
from devexplorer.frameworks.cuda_pools import CudaPools
from devexplorer.frameworks.cupy import CuPy
from devexplorer.frameworks.dpctl import Dpctl
from devexplorer.frameworks.jax import Jax
from devexplorer.frameworks.numba import Numba
from devexplorer.frameworks.numpy import NumPy
from devexplorer.frameworks.torch.backend import TorchBackend, TorchXpu
from devexplorer.frameworks.torch.cuda import Torch
from devexplorer.model.identity import CUDA_PREFIX

_ADAPTERS = (Torch, TorchXpu, CuPy, Jax, Numba, NumPy, CudaCore, CudaPools, Dpctl)


def imported_adapters() -> list[Adapter]:
    return [
        adapter(module)
        for adapter in _ADAPTERS
        for name in adapter.modules
        if (module := sys.modules.get(name)) is not None
    ]


def own_device_backends() -> list[TorchBackend]:
    """torch's back end for XPU or ROCm, if it is such a build."""
    backends = (adapter for adapter in imported_adapters() if isinstance(adapter, TorchBackend))
    return [
        backend
        for backend in backends
        if backend.device_prefix != CUDA_PREFIX and backend.is_built()
    ]
