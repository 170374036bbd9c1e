"""Accounts for the model and optimizer state that a trainer moves to the CPU after an error.

Lightning does that in its teardown, before the error reaches us, so a search of the GPU misses it.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from devexplorer.frameworks.base import ArrayRef
from devexplorer.frameworks.inert import instance_dict, is_a
from devexplorer.model.identity import HOST
from devexplorer.model.memory import Role
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.storages import Storage


class Moved(NamedTuple):
    roles: Counter[Role]
    trainable_bytes: int
    copies: list[Storage]  # the originals on the GPU, which graphs or the error's frames still hold


def find_moved(found: Found, model: object, optimizers: object) -> Moved:
    """Measure the arrays of a PyTorch model and its optimizers that are on the CPU now."""
    adapter_for = found.references.adapter_for

    def on_cpu(arrays: Iterable[object]) -> list[ArrayRef]:
        refs = (r for x in arrays if (a := adapter_for(type(x))) for r in a.describe_array(x))
        return list({ref.storage_address: ref for ref in refs if ref.place == HOST}.values())

    optimizers = _items(optimizers)
    modules = {id(model): model}
    while new := {id(m): m for m in _values(modules.values(), "_modules") if id(m) not in modules}:
        modules |= new
    weights = _values(modules.values(), "_parameters")
    gradients = (g for w in weights if (a := adapter_for(type(w))) for _, g in a.array_steps(w))
    states = (state for state in _values(optimizers, "state") if type(state) is dict)
    moved: dict[Role, list[ArrayRef]] = {
        "parameter": on_cpu(weights),
        "gradient": on_cpu(gradients),
        "buffer": on_cpu(_values(modules.values(), "_buffers")),
        "optimizer state": on_cpu(array for state in states for array in state.values()),
    }
    groups = _values(optimizers, "param_groups")
    trained = on_cpu(w for group in groups if type(group) is dict for w in _items(group["params"]))
    return Moved(
        Counter({role: sum(ref.storage_bytes for ref in refs) for role, refs in moved.items()}),
        sum(ref.storage_bytes for ref in trained if ref.is_trainable),
        _copies(found, [ref for refs in moved.values() for ref in refs]),
    )


def _values(objects: Iterable[object], table: str) -> list[Any]:
    return [value for obj in objects for value in _items(instance_dict(obj).get(table))]


def _items(container: Any) -> list[Any]:
    """A list's items or a dictionary's values, without running a subclass's code."""
    if is_a(type(container), dict):
        return list(dict.values(container))
    return list.copy(container) if is_a(type(container), list) else []


def _copies(found: Found, moved: list[ArrayRef]) -> list[Storage]:
    """Only size and shape still tie them to the moved arrays. A graph saves weights transposed."""
    unmatched, copies = Counter((ref.storage_bytes, *sorted(ref.shape)) for ref in moved), []
    for storage in found.storages:
        key = (storage.bytes, *sorted(storage.best.ref.shape))
        is_unnamed = storage.role == "other" and not storage.best.route.start.is_global
        if unmatched[key] and (is_unnamed or storage.role == "activation"):
            unmatched[key] -= 1
            copies.append(storage)
    return copies
