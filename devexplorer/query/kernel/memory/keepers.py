"""What to let go of, to get memory back: the lists that keep graphs, and groups of variables."""

import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

from devexplorer.frameworks.inert import class_attribute, class_names, is_a
from devexplorer.model.failure import CONTAINERS, Form, Group, Keeper, Pin
from devexplorer.model.memory import HIDDEN_ROOTS, Role
from devexplorer.model.variable_paths import as_typed, ends_in_a_call
from devexplorer.query.kernel.memory.roots import LAST_ERROR
from devexplorer.query.kernel.memory.routes import is_model
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.storages import Storage

_MOST_KEEPERS, _MOST_NAMES, _MOST_PINS = 8, 4, 12
_DEEPEST = 8  # steps from an array up to its container
_PLAIN = (list, dict, defaultdict, OrderedDict)
_MODEL_OUTPUT = "transformers.utils.generic.ModelOutput"
_RECORD_FIELDS = 8  # a dict with more entries is a collection


def find_keepers(found: Found) -> list[Keeper]:
    """The largest holders of activations and results, then the other names for their graphs."""
    keeper_of = cache(partial(_keeper_of, found))
    held: dict[int, list[Storage]] = defaultdict(list)
    for storage in found.storages:
        root = storage.best.route.root
        # The locals of a model's `forward` are the failed step itself.
        is_users = root.kind == "variable" or root.function not in (None, "forward")
        if is_users and storage.role in ("activation", "kv cache", "other"):
            held[keeper_of(_array_of(storage))].append(storage)
    largest = sorted(held, key=lambda key: -sum(s.bytes for s in held[key]))[:_MOST_KEEPERS]
    passes = _passes(found, keeper_of)
    keepers = {key: _keeper(found, key, held[key], passes.get(key, 0)) for key in largest}
    named = {keeper.variable for keeper in keepers.values() if keeper.keeps_graph}
    aliases = {
        alias.variable: alias
        for key, keeper in keepers.items()
        if keeper.keeps_graph
        for alias in _aliases(found, key, held[key], keeper)
        if alias.variable not in named
    }
    return [*keepers.values(), *list(aliases.values())[:_MOST_NAMES]]


def _array_of(storage: Storage) -> int:
    """The array that names a storage, or that keeps the graph that saved it."""
    return storage.best.route.graph_of or storage.best.key


def _keeper_of(found: Found, array: int) -> int:
    """The outermost collection that leads to an array, short of any model; or else the array."""
    keeper, key = array, found.routes[array].previous
    for _ in range(_DEEPEST):
        if key is None or is_model(obj := found.references.objects[key]):
            break
        previous = found.routes[key].previous
        if _is_collection(found, obj) or (previous is None and _is_result(obj)):
            keeper = key
        key = previous
    return keeper


def _is_collection(found: Found, obj: Any) -> bool:
    if not is_a(type(obj), dict):
        return is_a(type(obj), list, deque)
    values = list(islice(dict.values(obj), _RECORD_FIELDS + 1))
    has_only_arrays = all(id(value) in found.references.arrays for value in values)
    return len(values) > _RECORD_FIELDS or (
        type(obj) is dict and len(values) > 1 and has_only_arrays
    )


def _is_result(obj: object) -> bool:
    """Whether it is what a model returns: a tuple, or a dict's subclass such as `ModelOutput`."""
    return is_a(type(obj), tuple, dict) and type(obj) is not dict


def _form(found: Found, key: int, arrays: Iterable[int] = ()) -> Form:
    references, route = found.references, found.routes[key]
    obj = references.objects[key]
    if not route.is_named or "…" in route.path:
        return "other"
    if key in references.arrays:
        return "other" if is_held_frozen(found, key) or ends_in_a_call(route.path) else "array"
    if type(obj) is list and all(id(item) in references.arrays for item in obj):
        return "arrays"
    if not _is_collection(found, obj):
        return "other"
    if type(obj) in _PLAIN and all(_is_plainly_in(found, array, key) for array in arrays):
        return "list" if type(obj) is list else "dict"
    return "container"


def is_held_frozen(found: Found, key: int) -> bool:
    """Whether its path ends in a tuple or a frozen dataclass, and so cannot be assigned to."""
    if (holder := found.routes[key].previous) is None:
        return False
    kind = type(found.references.objects[holder])
    options = class_attribute(kind, "__dataclass_params__")
    return is_a(kind, tuple) or bool(getattr(options, "frozen", False))


def _is_pytree(kind: type) -> bool:
    """Whether torch's `tree_map` enters it. It takes most subclasses for leaves."""
    if is_a(kind, tuple):
        return kind is tuple or any(class_attribute(kind, n) for n in ("_fields", "n_fields"))
    return any(kind is plain for plain in _PLAIN) or _MODEL_OUTPUT in class_names(kind)


def _is_plainly_in(found: Found, array: int, container: int) -> bool:
    """Whether only lists, tuples and dicts lie between the two."""
    key = found.routes[array].previous
    while key is not None and key != container and _is_pytree(type(found.references.objects[key])):
        key = found.routes[key].previous
    return key == container


def _keeper(found: Found, key: int, storages: list[Storage], passes: int) -> Keeper:
    route, arrays = found.routes[key], set(map(_array_of, storages))
    saved = sum(s.bytes for s in storages if s.best.route.graph_of is not None)
    return Keeper(
        variable=route.root.path,
        path=route.path,
        form=_form(found, key, arrays),
        framework=storages[0].best.ref.framework,
        bytes=sum(storage.bytes for storage in storages),
        graph_bytes=saved,
        arrays=len(arrays),
        keeps_graph=bool(saved) or any(s.best.ref.keeps_graph for s in storages),
        passes=passes,
        function=route.root.function,
    )


def _passes(found: Found, keeper_of: Callable[[int], int]) -> dict[int, int]:
    """For each keeper, how many of its nodes lead to a typical weight's node."""
    edges, nodes = found.references.edges, found.references.nodes
    inner = nodes & found.routes.keys()
    trainable = [s for s in found.storages if s.best.ref.is_trainable]
    # Each pass may make leaves of its own, as a checkpoint does in torch 2.11.
    parameters = [s for s in trainable if s.role == "parameter"] or trainable
    weights = {view.key for storage in parameters for view in storage.views}
    leaves = {key for key in inner if len(edges[key]) == 1 and edges[key][0][1] in weights}
    uses: dict[int, Counter[int]] = defaultdict(Counter)
    for key in inner:
        if reached := [child for _, child in edges[key] if child in leaves]:
            uses[keeper_of(found.routes[key].graph_of or key)].update(reached)
    return {key: statistics.median_low(counts.values()) for key, counts in uses.items()}


def _aliases(found: Found, key: int, storages: list[Storage], keeper: Keeper) -> Iterator[Keeper]:
    """The variables that would still keep some of these graphs once `keeper` had let go."""
    mask = 0
    for storage in storages:
        mask |= storage.owners
    if keeper.form in CONTAINERS:  # emptying it serves all its names
        mask &= ~found.masks[key]
    names = set(found.variables_in(mask))
    for root in found.references.roots:
        is_array = id(root.target) in found.references.arrays
        if root.kind == "variable" and root.path in names and (is_array or _is_result(root.target)):
            form: Form = "array" if is_array else "other"
            yield Keeper(root.path, root.path, form, keeper.framework, keeps_graph=True)


def largest_group(found: Found, may_delete: Callable[[str], bool]) -> Group | None:
    """The few variables whose deletion frees most, once the hidden references are gone."""
    allowed = found.mask_of(lambda kind, name: kind == "variable" and may_delete(name))
    # What the last error holds, the failed code was using.
    ignored = found.mask_of(lambda kind, name: kind in HIDDEN_ROOTS and name != LAST_ERROR)
    sizes: dict[int, Counter[Role]] = defaultdict(Counter)
    for storage in found.storages:
        if (mask := storage.owners & ~ignored) and not mask & ~allowed:
            sizes[mask][storage.role] += storage.bytes
    few = (mask for mask in sizes if mask.bit_count() <= _MOST_NAMES)
    groups = []
    for mask in sorted(few, key=lambda mask: -sizes[mask].total())[:_MOST_KEEPERS]:
        roles = sum((its for other, its in sizes.items() if not other & ~mask), Counter[Role]())
        names = tuple(found.variables_in(mask))
        groups.append(Group(names, roles.total(), roles.most_common(1)[0][0]))
    return max(groups, key=lambda group: group.bytes, default=None)


def find_pins(found: Found) -> list[Pin]:
    """The variables' tensors that share segments with the most cache."""
    pins: dict[str, Pin] = {}
    counted: set[tuple[str, int]] = set()
    keeper_of = cache(partial(_keeper_of, found))
    for storage in found.storages:
        segment, route = storage.segment, storage.best.route
        if not (segment and segment.cached_bytes and route.root.kind == "variable"):
            continue
        if _form(found, storage.best.key) == "other" or storage.best.ref.keeps_graph:
            continue
        variable = route.root.path
        expression = as_typed(route.path, variable)
        if _form(found, keeper := keeper_of(storage.best.key)) == "arrays":
            expression = f"*{as_typed(found.routes[keeper].path, variable)}"
        elif storage.role == "parameter" and is_model(route.root.target):
            expression = f"*{as_typed(variable, variable)}.parameters()"
        pin = pins.get(expression, Pin(expression, 0, 0))
        cached = 0 if (expression, id(segment)) in counted else segment.cached_bytes
        counted.add((expression, id(segment)))
        pins[expression] = replace(
            pin, bytes=pin.bytes + storage.bytes, cached_bytes=pin.cached_bytes + cached
        )
    return sorted(pins.values(), key=lambda pin: -pin.cached_bytes)[:_MOST_PINS]
