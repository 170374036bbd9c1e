"""In the kernel: all that the user has, described without holding any of it."""

import sys
import zlib
from collections import deque
from types import ModuleType

import torch

from devexplorer.query.kernel.namespace import user_variables

_LONGEST = 1000
_ENTERED = ("__main__", "accelerate", "lightning", "tests", "torch", "transformers")


def inventory(names=None):
    """For each path from a variable: the object's identity, and a tensor's memory and values."""
    found, seen = {}, set()
    variables = user_variables()
    names = (variables.keys() & (names or variables)) - {"releases", "had"}
    pending = [(name, variables[name]) for name in sorted(names)]
    while pending:
        path, obj = pending.pop()
        if isinstance(obj, torch.Tensor):
            found[path] = _tensor(obj)
        elif not isinstance(obj, int | float | str | type(None)):
            found[path] = id(obj)
            if id(obj) not in seen:
                seen.add(id(obj))
                pending += ((f"{path}/{step}", held) for step, held in _held_by(obj))
    return found


def lost_since(earlier):
    """The paths that now lead nowhere, or to something else."""
    now = inventory(earlier)
    return [path for path, was in earlier.items() if now.get(path) != was]


def _tensor(tensor):
    """A view that is detached becomes another object, on the same memory."""
    has_gradient = tensor.is_leaf and tensor.grad is not None
    is_trainable = tensor.is_leaf and tensor.requires_grad
    facts = (tensor.data_ptr(), tuple(tensor.shape), tensor._version, is_trainable, has_gradient)
    return zlib.crc32(repr(facts).encode())


def _held_by(obj):
    if isinstance(obj, dict):
        return list(enumerate(obj.values()))[:_LONGEST]
    if isinstance(obj, list | tuple | deque):
        return list(zip(range(_LONGEST), obj, strict=False))
    if isinstance(obj, ModuleType):  # only one that the test wrote
        is_users = obj.__name__ == "features" and obj is sys.modules.get("features")
        return [item for item in vars(obj).items() if is_users and item[0].isupper()]
    is_entered = type(obj).__module__.partition(".")[0] in _ENTERED and not isinstance(obj, type)
    return list(getattr(obj, "__dict__", {}).items()) if is_entered else []
