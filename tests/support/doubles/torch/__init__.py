"""An XPU or ROCm build, as `version.py` says. Each start of a back end is noted in "started"."""

import contextlib
import ctypes
import itertools
import sys
from types import SimpleNamespace

from torch import version

__version__ = version.__version__
_C = sys.modules["torch._C"] = SimpleNamespace(
    DisableTorchFunction=contextlib.nullcontext,
    _data_address=lambda tensor: ctypes.c_int64(tensor._storage.data_ptr()).value,
    _autograd=SimpleNamespace(SavedTensor=type("SavedTensor", (), {})),
    _FunctionBase=type("_FunctionBase", (), {}),
    _cudnn=SimpleNamespace(getCompileVersion=lambda: (3, 5, 0)),
)
_addresses = itertools.count(0xFF << 56 if version.xpu else 2**40, 2**36)


class device:
    def __init__(self, text):
        self._text = text

    def __str__(self):
        return self._text


class Stream:
    __slots__ = ("device_index", "device_type", "stream_id")


class UntypedStorage:
    __slots__ = ("_address", "_size", "device")

    def __init__(self, size, place):
        self._size, self._address, self.device = size, next(_addresses), device(place)

    def nbytes(self):
        return self._size

    def data_ptr(self):
        return self._address


class Tensor:
    __slots__ = ("_blocks", "_pool", "_storage", "device")
    layout = property(lambda self: "torch.strided")
    dtype = property(lambda self: "torch.uint8")
    is_leaf = property(lambda self: True)
    is_nested = requires_grad = retains_grad = property(lambda self: False)
    grad = grad_fn = property(lambda self: None)

    def __init__(self, size, place):
        self.device, self._storage = device(place), UntypedStorage(size, place)
        self._pool = _backend.pool(ordinal := int(place.partition(":")[2]))
        self._blocks = _backend.state.blocks
        self._blocks[self._storage.data_ptr()] = (ordinal, size)
        self._pool["allocated"] += size
        self._pool["reserved"] = max(self._pool["reserved"], self._pool["allocated"])
        self._pool["peak"] = max(self._pool["peak"], self._pool["allocated"])

    def __del__(self):
        del self._blocks[self._storage.data_ptr()]
        self._pool["allocated"] -= self._storage.nbytes()

    def untyped_storage(self):
        return self._storage

    def element_size(self):
        return 1

    def storage_offset(self):
        return 0

    def numel(self):
        return self._storage.nbytes()

    def size(self):
        return (self.numel(),)


nn = SimpleNamespace(Parameter=type("Parameter", (Tensor,), {}))

from torch import _backend  # noqa: E402

cuda, xpu = (_backend.module(name, Stream) for name in ("cuda", "xpu"))
