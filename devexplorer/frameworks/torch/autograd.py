"""Reads autograd's graphs without running their hooks.

Never read a node's `_saved_*`: that unpacks the tensor, and under a checkpoint it runs the user's
forward again. The `data` of `_raw_saved_*` is the tensor, or whatever a hook packed in its place.
"""

from contextlib import suppress
from types import FrameType, GetSetDescriptorType
from typing import Any

from devexplorer.frameworks.inert import class_dicts, is_a

_SAVED = "_raw_saved_"
_BACKWARD_NAMES = frozenset(("backward", "grad", "run_backward", "_engine_run_backward"))


class GraphReader:
    """Reads graphs during one scan, and caches what it learns about each type of node."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._saved_tensor = torch._C._autograd.SavedTensor
        self._getters: dict[int, dict[str, Any]] = {}

    def is_node(self, kind: type) -> bool:
        if kind is self._saved_tensor:  # a checkpoint keeps its inputs in these
            return True
        # Nodes that are written in C++ have no base class in common.
        return {"next_functions", "_register_hook_dict"} <= self._getters_of(kind).keys()

    def _getters_of(self, kind: type) -> dict[str, Any]:
        """The attributes that C code defines on a node's type, ignoring a subclass's overrides."""
        if id(kind) not in self._getters:
            is_custom = is_a(kind, base := self._torch._C._FunctionBase)
            own = class_dicts(base if is_custom else kind)[0]
            self._getters[id(kind)] = dict(own) if "next_functions" in own else {}
        return self._getters[id(kind)]

    def steps(self, obj: Any) -> list[object]:
        tensor, found = self._torch.Tensor, []
        # Each of these reads raises once the backward pass has freed that part of the graph.
        if is_a(type(obj), tensor):
            with self._torch._C.DisableTorchFunction(), suppress(RuntimeError):
                found.append(tensor.grad_fn.__get__(obj))
        elif type(obj) is self._saved_tensor:
            with suppress(RuntimeError):
                found += (obj.data, obj.unpack_hook)
        for name, getter in self._getters_of(type(obj)).items():
            if name.startswith((_SAVED, "next_functions", "variable")):
                with suppress(RuntimeError):
                    found += _held(name, getter, obj)
        return [held for held in found if held is not None]


def _held(name: str, getter: Any, node: Any) -> list[object]:
    value = getter.__get__(node) if type(getter) is GetSetDescriptorType else None
    if name == "next_functions":
        return [following for following, _ in value or ()]
    if not name.startswith(_SAVED):
        return [value]
    each_saved = filter(None, value if type(value) is tuple else (value,))
    # A checkpoint's inputs are held by its hook.
    return [held for saved in each_saved for held in (saved.data, saved.unpack_hook)]


def may_run_backward(frame: FrameType) -> bool:
    """Whether this frame's function calls `backward` or `grad`, or is part of that call."""
    return not _BACKWARD_NAMES.isdisjoint(frame.f_code.co_names)
