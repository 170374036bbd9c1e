"""Lets real PyTorch mix devices up without a GPU.

Tensors stay on the host. Those that were moved, and their results, appear to be on `cuda:0`, and an
operation on both kinds raises torch's own message. tests/gpu runs the same cases on a real GPU.
"""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from devexplorer.frameworks.torch.cuda import Torch

_on_gpu = weakref.WeakSet()
_MESSAGE = (
    "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
)


def _is_on_gpu(tensor):
    return tensor.untyped_storage() in _on_gpu


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _FakeGpu(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        places = {_is_on_gpu(t) for t in _tensors((args, kwargs)) if t.dim() or _is_on_gpu(t)}
        result = function(*args, **(kwargs or {}))
        if len(places) > 1:
            raise RuntimeError(_MESSAGE)
        if True in places:
            _on_gpu.update(tensor.untyped_storage() for tensor in _tensors(result))
        return result


def _hiding_our_frames(find_misplaced):
    """A real operation raises from C, so its caller is the innermost frame."""

    def find(error, places):
        call = error.__traceback__
        while call.tb_next:
            code = call.tb_next.tb_frame.f_code
            if code.co_filename.endswith((__file__, "torch/_compile.py")):
                call.tb_next = None
            else:
                call = call.tb_next
        return find_misplaced(error, places)

    return find


def plug_in():
    from devexplorer.api import last_error

    to, describe = torch.Tensor.to, Torch._describe

    def move(tensor, *arguments, **options):
        if not arguments or not str(arguments[0]).startswith("cuda"):
            return to(tensor, *arguments, **options)
        copy = tensor.clone()
        _on_gpu.add(copy.untyped_storage())
        return copy

    def placed(adapter, array):
        place = "cuda:0" if isinstance(array, torch.Tensor) and _is_on_gpu(array) else "cpu"
        return [ref._replace(place=place) for ref in describe(adapter, array)]

    torch.Tensor.to, Torch._describe = move, placed
    last_error.find_misplaced = _hiding_our_frames(last_error.find_misplaced)
    _FakeGpu().__enter__()
