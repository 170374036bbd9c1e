"""The lists and tensors that keep graphs or results, and those that pin the allocator's cache."""

import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import Any

from devexplorer.frameworks.inert import class_attribute, class_names, is_a
from devexplorer.model.failure import Form, Keeper, Pin
from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.variable_paths import ends_in_a_call
from devexplorer.query.kernel.memory.routes import is_model
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.storages import Storage

_MOST_KEEPERS, _MOST_ALIASES, _MOST_PINS = 8, 4, 12
_DEEPEST = 8  # steps from an array up to its container
_PLAIN = (list, dict, defaultdict, OrderedDict)
_CACHED_FUNCTION = type(cache(print))
_MODEL_OUTPUT = "transformers.utils.generic.ModelOutput"
_RECORD_FIELDS = 8  # a dict with more entries is a collection


def find_keepers(found: Found) -> list[Keeper]:
    """The largest holders of activations and results, then the other names for their graphs."""
    keeper_of = cache(partial(_keeper_of, found))
    held: dict[int, list[Storage]] = defaultdict(list)
    for storage in found.storages:
        root = storage.best.route.root
        # The locals of a model's `forward` are the failed step itself.
        is_users = root.is_global or root.function not in (None, "forward")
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
        for alias in _aliases(found, held[key], keeper.framework)
        if alias.variable not in named
    }
    return [*keepers.values(), *list(aliases.values())[:_MOST_ALIASES]]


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
        return is_a(type(obj), list, deque, _CACHED_FUNCTION)
    values = list(islice(dict.values(obj), _RECORD_FIELDS + 1))
    has_only_arrays = all(id(value) in found.references.arrays for value in values)
    return len(values) > _RECORD_FIELDS or (
        type(obj) is dict and len(values) > 1 and has_only_arrays
    )


def _is_result(obj: object) -> bool:
    """Whether it is what a model returns: a tuple, or a dict's subclass such as `ModelOutput`."""
    return is_a(type(obj), tuple, dict) and type(obj) is not dict


def _form(found: Found, key: int, *, is_plain: bool, has_views: bool) -> Form:
    references, route = found.references, found.routes[key]
    obj = references.objects[key]
    if not route.is_named or "…" in route.path:
        return "other"
    if key in references.arrays:  # a view is detached by assigning to it
        is_fixed = _is_held_frozen(found, key) or ends_in_a_call(route.path)
        return "other" if has_views and is_fixed else "array"
    if type(obj) is _CACHED_FUNCTION:
        return "cache"
    if type(obj) is list and all(id(item) in references.arrays for item in obj):
        return "arrays"
    if not _is_collection(found, obj):
        return "tuple" if is_plain and not has_views else "other"
    if type(obj) in _PLAIN and is_plain:
        return "list" if type(obj) is list else "dict"
    return "container"


def _is_held_frozen(found: Found, key: int) -> bool:
    """Whether its path ends in a tuple or a frozen dataclass, and so cannot be assigned to."""
    if (holder := found.routes[key].previous) is None:
        return False
    kind = type(found.references.objects[holder])
    options = class_attribute(kind, "__dataclass_params__")
    return is_a(kind, tuple) or bool(getattr(options, "frozen", False))


def _is_pytree(kind: type) -> bool:
    """Whether torch's `tree_leaves` enters it. It takes most subclasses for leaves."""
    if is_a(kind, tuple):
        return kind is tuple or any(class_attribute(kind, n) for n in ("_fields", "n_fields"))
    return any(kind is plain for plain in _PLAIN) or _MODEL_OUTPUT in class_names(kind)


def _named(found: Found, key: int, framework: str) -> Keeper:
    """A keeper's name, and how its graphs can be detached."""
    references, route = found.references, found.routes[key]

    def tensors_within(enters: Callable[[Any], bool]) -> set[int]:
        """The tensors with graphs, and any bare nodes."""

        def follows(parent: int, _step: str) -> bool:
            is_end = parent in references.arrays or parent in references.nodes
            return not is_end and enters(references.objects[parent])

        return {
            each
            for each in references.reached_from([key], follows)
            if each in references.nodes
            or any(r.keeps_graph for r in references.arrays.get(each, ()))
        }

    tensors = tensors_within(lambda obj: not is_model(obj))
    is_plain = tensors <= tensors_within(lambda obj: _is_pytree(type(obj))) - references.nodes
    has_views = any(ref.is_view for each in tensors for ref in references.arrays.get(each, ()))
    return Keeper(
        variable=route.root.path,
        path=route.path,
        form=_form(found, key, is_plain=is_plain, has_views=has_views),
        framework=framework,
        keeps_graph=bool(tensors),
        function=route.root.function,
        has_views=has_views,
        expression=route.root.typed(route.path) if route.root.module else None,
    )


def _keeper(found: Found, key: int, storages: list[Storage], passes: int) -> Keeper:
    arrays = set(map(_array_of, storages))
    if len(arrays) == 1 and _is_result(found.references.objects[key]):
        (key,) = arrays  # such as the loss in `(model, loss)`
    return replace(
        _named(found, key, storages[0].best.ref.framework),
        bytes=sum(storage.bytes for storage in storages),
        graph_bytes=sum(s.bytes for s in storages if s.best.route.graph_of is not None),
        arrays=len(arrays),
        passes=passes,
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


def _aliases(found: Found, storages: list[Storage], framework: str) -> Iterator[Keeper]:
    """The variables that would still keep some of these graphs once their keeper had let go."""
    mask = 0
    for storage in storages:
        mask |= storage.owners
    names = set(found.variables_in(mask))
    for root in found.references.roots:
        key = id(root.target)
        is_simple = key in found.references.arrays or _is_result(root.target)
        if root.kind == "variable" and root.path in names and is_simple:
            alias = _named(found, key, framework)
            if alias.keeps_graph:
                yield replace(alias, variable=root.path, path=root.path)


def find_pins(found: Found) -> list[Pin]:
    """The variables' tensors that share segments with the most cache."""
    pins: dict[str, Pin] = {}
    counted: set[tuple[str, int]] = set()
    keeper_of = cache(partial(_keeper_of, found))
    for storage in found.storages:
        segment, root = storage.segment, storage.best.route.root
        if (
            not (segment and segment.cached_bytes and root.is_global)
            or storage.role == "activation"
        ):
            continue
        route = found.routes[keeper_of(storage.best.key)]
        is_whole = storage.role in MODEL_ROLES or not route.is_named
        name = root.typed(root.path if is_whole else route.path)
        pin = pins.get(name, Pin(name, 0, 0))
        cached = 0 if (name, id(segment)) in counted else segment.cached_bytes
        counted.add((name, id(segment)))
        pins[name] = replace(
            pin, bytes=pin.bytes + storage.bytes, cached_bytes=pin.cached_bytes + cached
        )
    return sorted(pins.values(), key=lambda pin: -pin.cached_bytes)[:_MOST_PINS]
