"""After a device mismatch error, finds which of the user's tensors are on the wrong device."""

from collections import UserDict, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from types import TracebackType
from typing import Any, NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import ArrayRef
from devexplorer.frameworks.inert import is_a
from devexplorer.model.gpu_errors import MisplacedTensor
from devexplorer.model.identity import CUDA_PREFIX, HIP_PREFIX, HOST, is_device_place
from devexplorer.model.variable_paths import ends_in_a_call
from devexplorer.query.kernel.memory.references import References
from devexplorer.query.kernel.memory.routes import is_model
from devexplorer.query.kernel.namespace import failed_calls, namespaces
from devexplorer.query.kernel.operands import WIDEST, Operand, operands
from devexplorer.query.kernel.steps import follow, registered_in, steps

_MOST_MOVES, _MOST_OBJECTS, _DEEPEST = 8, 50_000, 30


class _Tensor(NamedTuple):
    """`layers` are the paths of the layers, outermost first, whose `.to()` would move it."""

    operand: Operand
    path: str
    ref: ArrayRef
    parent: object
    layers: tuple[str, ...]
    is_in_model: bool

    @property
    def is_unregistered(self) -> bool:
        """Whether the tensor is in a model, but the model's `.to()` does not move it."""
        return self.is_in_model and self.layers[:1] != (self.operand.path,)


def find_misplaced(error: BaseException, places: tuple[str, ...]) -> tuple[MisplacedTensor, ...]:
    """Names each tensor from the outermost frame. `places` are the devices in the message."""
    calls = failed_calls(error)
    ours = [call for call in calls if call.tb_frame.f_globals is namespaces()[0]]
    if not ours:
        return ()
    tensors = {call: _tensors_of(call) for call in (*ours, calls[-1])}
    innermost_first = [each for found in reversed(tensors.values()) for each in found]
    target = _target(innermost_first, places)
    others = {_numbered(place) for place in places} - {target} or {HOST}
    # An operation may mix a CPU scalar with anything.
    odd = {
        call: [t for t in found if t.ref.place in others and (t.ref.shape or t.ref.place != HOST)]
        for call, found in tensors.items()
    }
    culprits = {t.ref.storage_address for t in odd[calls[-1]] if not t.is_unregistered}
    for call in ours:
        if blamed := {t.operand.path for t in odd[call] if t.ref.storage_address in culprits}:
            return _misplaced(call, [t for t in odd[call] if t.operand.path in blamed], target)
    # The failed operation's input was computed from one of these, or created on that line.
    return _misplaced(ours[-1], [t for t in odd[ours[-1]] if not t.is_unregistered], target)


def _numbered(place: str) -> str:
    return f"{place}:0" if place in ("cuda", "xpu") else place


def _target(tensors: list[_Tensor], places: tuple[str, ...]) -> str:
    """The GPU of the nearest weight, or else of the nearest tensor."""
    named = [place for place in map(_numbered, places) if is_device_place(place)]
    on_gpus = [t.ref for t in tensors if is_device_place(t.ref.place)]
    ranked = sorted(on_gpus, key=lambda ref: ref.role != "parameter")
    fitting = (ref.place for ref in ranked if ref.place in named or not named)
    return next(fitting, named[0] if named else "cuda:0")


def _tensors_of(call: TracebackType) -> list[_Tensor]:
    references = References(imported_adapters(), [], with_host=True)
    seen: set[int] = set()

    def walk(at: _Tensor, obj: Any, depth: int) -> Iterator[_Tensor]:
        if id(obj) in seen or len(seen) > _MOST_OBJECTS or depth > _DEEPEST:
            return
        if adapter := references.adapter_for(type(obj)):
            for ref in adapter.describe_array(obj)[:1] if adapter.name == "torch" else ():
                yield at._replace(
                    ref=ref._replace(place=ref.place.replace(HIP_PREFIX, CUDA_PREFIX))
                )
        elif is_model(obj) or is_a(type(obj), dict, list, tuple, UserDict):
            seen.add(id(obj))
            registered = registered_in(obj)
            for step, held in steps(obj, WIDEST):
                onward = at._replace(
                    path=follow(at.path, step),
                    parent=obj,
                    layers=(*at.layers, at.path) if id(held) in registered else (),
                    is_in_model=at.is_in_model or is_model(obj),
                )
                yield from walk(onward, held, depth + 1)

    nowhere = ArrayRef("", "", 0, 0, 0, 0)
    starts = (_Tensor(each, each.path, nowhere, each.parent, (), False) for each in operands(call))
    return [tensor for start in starts for tensor in walk(start, start.operand.value, 0)]


def _misplaced(
    call: TracebackType, tensors: list[_Tensor], target: str
) -> tuple[MisplacedTensor, ...]:
    name = call.tb_frame.f_code.co_name
    function = None if name == "<module>" or name.startswith("<cell line") else name
    groups = defaultdict(list)
    for tensor in tensors:
        groups[tensor.layers[0] if tensor.layers else tensor.path].append(tensor)
    by_operand = defaultdict(list)
    for first, *rest in groups.values():
        layers = [path for path in first.layers if all(path in each.layers for each in rest)]
        found = MisplacedTensor(
            layers[-1] if layers else first.path,
            first.ref.place,
            target,
            "layer" if layers else _form(first),
            call.tb_lineno,
            function,
            is_attribute=first.is_unregistered,
        )
        by_operand[first.operand.path].append(found)
    for path, parts in by_operand.items():
        if len(parts) > _MOST_MOVES:  # too many to list, so name the whole operand
            by_operand[path] = [replace(parts[0], path=path, form="fixed")]
    return tuple(each for parts in by_operand.values() for each in parts)


def _form(tensor: _Tensor) -> Any:
    if tensor.ref.role == "parameter" or (tensor.ref.is_trainable and not tensor.ref.keeps_graph):
        return "weight"
    is_assignable = not ends_in_a_call(tensor.path) and "…" not in tensor.path
    return "array" if is_assignable and not is_a(type(tensor.parent), tuple) else "fixed"
