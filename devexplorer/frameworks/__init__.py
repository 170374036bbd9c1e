"""One adapter a framework, used only if the user has imported that framework."""

import sys

from devexplorer.frameworks.base import Adapter
from devexplorer.frameworks.cuda_core import CudaCore
from devexplorer.frameworks.cuda_pools import CudaPools
from devexplorer.frameworks.cupy import CuPy
from devexplorer.frameworks.jax import Jax
from devexplorer.frameworks.numba import Numba
from devexplorer.frameworks.numpy import NumPy
from devexplorer.frameworks.torch import Torch

_ADAPTERS = (Torch, CuPy, Jax, Numba, NumPy, CudaCore, CudaPools)


def imported_adapters() -> list[Adapter]:
    return [
        adapter(module)
        for adapter in _ADAPTERS
        for name in adapter.modules
        if (module := sys.modules.get(name)) is not None
    ]
