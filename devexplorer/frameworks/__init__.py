"""One adapter per framework, with all that we read from it. They run in the user's process.

An adapter is loaded only when it is needed, and is used only if the user has imported its
framework. `guard.py` keeps a failing adapter from affecting the others.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from devexplorer.frameworks.base import Adapter
    from devexplorer.model.unavailable import UnavailableLog

# The public module whose import means that a framework is in use, and its adapter in this package.
_ADAPTERS = {
    "torch.cuda": "torch.cuda:Torch",
    "torch.xpu": "torch.xpu:TorchXpu",
    "cupy.cuda": "cupy:CuPy",
    "jax": "jax:Jax",
    "tensorflow": "tensorflow:TensorFlow",
    "numba.cuda": "numba:Numba",
    "rmm.mr": "rmm:Rmm",
    "numpy": "numpy:NumPy",
    "cuda.core": "cuda_core:CudaCore",
    "cuda.bindings.driver": "cuda_pools:CudaPools",  # imported by the time a context is entered
    "dpctl": "dpctl:Dpctl",
}


def adapter_types() -> list[type["Adapter"]]:
    """Every adapter's class, whether or not its framework is imported, or even installed."""
    return [_load(adapter) for adapter in _ADAPTERS.values()]


def imported_adapters(unavailable: "UnavailableLog | None" = None) -> list["Adapter"]:
    """The adapters of the imported frameworks. What one cannot read is noted in `unavailable`."""
    adapters = []
    for name, adapter in _ADAPTERS.items():
        if (module := sys.modules.get(name)) is not None:
            from devexplorer.frameworks.guard import guarded  # `%load_ext` may have no need of it

            adapters.append(guarded(_load(adapter)(module), unavailable))
    return adapters


def _load(adapter: str) -> type["Adapter"]:
    file, name = adapter.split(":")
    kind: type[Adapter] = getattr(import_module(f"{__name__}.{file}"), name)
    return kind
