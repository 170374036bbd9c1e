"""Finds the variables that hold results or autograd graphs, and those that fragment the cache."""

import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import islice
from operator import or_
from typing import Any

from devexplorer.frameworks.inert import class_attribute, class_names, is_a
from devexplorer.model.failure import Form, ResultOwner, SegmentOwner
from devexplorer.model.memory import MODEL_ROLES
from devexplorer.model.variable_paths import ends_in_a_call
from devexplorer.query.kernel.memory.routes import is_model
from devexplorer.query.kernel.memory.search import Found
from devexplorer.query.kernel.memory.storages import Storage

_MOST_OWNERS, _MOST_ALIASES, _MOST_SEGMENT_OWNERS = 8, 4, 12
_DEEPEST = 8  # steps from an array up to its container
_PLAIN = (list, dict, defaultdict, OrderedDict)
_CACHED_FUNCTION = type(cache(print))
_MODEL_OUTPUT = "transformers.utils.generic.ModelOutput"
_RECORD_FIELDS = 8  # a dict with more entries is a collection


def find_result_owners(found: Found) -> list[ResultOwner]:
    """The largest owners of activations and results, followed by the aliases of their graphs."""
    owner_of = cache(partial(_owner_of, found))
    held: dict[int, list[Storage]] = defaultdict(list)
    for storage in found.storages:
        start = storage.best.route.start
        # The locals of a model's `forward` are the failed step itself.
        is_users = start.is_global or start.function not in (None, "forward")
        if is_users and storage.role in ("activation", "kv cache", "other"):
            held[owner_of(_array_of(storage))].append(storage)
    largest = sorted(held, key=lambda key: -sum(s.bytes for s in held[key]))[:_MOST_OWNERS]
    iterations = _iterations(found, owner_of)
    owners = {key: _owner(found, key, held[key], iterations.get(key, 0)) for key in largest}
    named = {owner.variable for owner in owners.values() if owner.keeps_graph}
    aliases = {
        alias.variable: alias
        for key, owner in owners.items()
        if owner.keeps_graph
        for alias in _aliases(found, held[key], owner.framework)
        if alias.variable not in named
    }
    return [*owners.values(), *list(aliases.values())[:_MOST_ALIASES]]


def _array_of(storage: Storage) -> int:
    """The ID of the array that names a storage, or that holds the graph that saved the storage."""
    return storage.best.route.graph_of or storage.best.key


def _owner_of(found: Found, array: int) -> int:
    """The outermost collection on the path to an array, stopping at a model; or else the array."""
    owner, key = array, found.routes[array].previous
    for _ in range(_DEEPEST):
        if key is None or is_model(obj := found.references.objects[key]):
            break
        previous = found.routes[key].previous
        if _is_collection(found, obj) or (previous is None and _is_result(obj)):
            owner = key
        key = previous
    return owner


def _is_collection(found: Found, obj: Any) -> bool:
    if not is_a(type(obj), dict):
        return is_a(type(obj), list, deque, _CACHED_FUNCTION)
    values = list(islice(dict.values(obj), _RECORD_FIELDS + 1))
    has_only_arrays = all(id(value) in found.references.arrays for value in values)
    is_dict_of_arrays = type(obj) is dict and len(values) > 1 and has_only_arrays
    return is_dict_of_arrays or len(values) > _RECORD_FIELDS


def _is_result(obj: object) -> bool:
    """Whether it looks like a model's output: a tuple, or a dict subclass such as `ModelOutput`."""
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
    kind = type(found.references.objects.get(found.routes[key].previous or 0))
    options = class_attribute(kind, "__dataclass_params__")
    return is_a(kind, tuple) or bool(getattr(options, "frozen", False))


def _is_pytree(kind: type) -> bool:
    """Whether PyTorch's `tree_leaves` looks inside it. Most subclasses count as leaves."""
    if is_a(kind, tuple):
        return kind is tuple or any(class_attribute(kind, n) for n in ("_fields", "n_fields"))
    return any(kind is plain for plain in _PLAIN) or _MODEL_OUTPUT in class_names(kind)


def _named(found: Found, key: int, framework: str) -> ResultOwner:
    """An owner with its name and its form, which decides how its graphs can be detached."""
    references, route = found.references, found.routes[key]

    def tensors_within(enters: Callable[[Any], bool]) -> set[int]:
        """The IDs of the tensors with graphs, and of any graph nodes that are held directly."""

        def follows(parent: int, _step: str) -> bool:
            is_end = parent in references.arrays or parent in references.nodes
            return not is_end and enters(references.objects[parent])

        below, arrays = references.reached_from([key], follows), references.arrays
        with_graphs = {each for each in below if any(r.keeps_graph for r in arrays.get(each, ()))}
        return with_graphs | (below & references.nodes)

    tensors = tensors_within(lambda obj: not is_model(obj))
    is_plain = tensors <= tensors_within(lambda obj: _is_pytree(type(obj))) - references.nodes
    has_views = any(ref.is_view for each in tensors for ref in references.arrays.get(each, ()))
    return ResultOwner(
        variable=route.start.path,
        path=route.path,
        form=_form(found, key, is_plain=is_plain, has_views=has_views),
        framework=framework,
        keeps_graph=bool(tensors),
        function=route.start.function,
        has_views=has_views,
        expression=route.start.typed(route.path) if route.start.module else None,
    )


def _owner(found: Found, key: int, storages: list[Storage], iterations: int) -> ResultOwner:
    arrays = set(map(_array_of, storages))
    if len(arrays) == 1 and _is_result(found.references.objects[key]):
        (key,) = arrays  # such as the loss in `(model, loss)`
    return replace(
        _named(found, key, storages[0].best.ref.framework),
        bytes=sum(storage.bytes for storage in storages),
        graph_bytes=sum(s.bytes for s in storages if s.best.route.graph_of is not None),
        arrays=len(arrays),
        iterations=iterations,
    )


def _iterations(found: Found, owner_of: Callable[[int], int]) -> dict[int, int]:
    """For each owner, how many iterations its graphs cover: the uses of a typical weight."""
    edges, nodes = found.references.edges, found.references.nodes
    inner = nodes & found.routes.keys()
    trainable = [s for s in found.storages if s.best.ref.is_trainable]
    # Each iteration may create its own leaves, as checkpointing does in PyTorch 2.11.
    parameters = [s for s in trainable if s.role == "parameter"] or trainable
    weights = {view.key for storage in parameters for view in storage.views}
    leaves = {key for key in inner if len(edges[key]) == 1 and edges[key][0][1] in weights}
    uses: dict[int, Counter[int]] = defaultdict(Counter)
    for key in inner:
        if reached := [child for _, child in edges[key] if child in leaves]:
            uses[owner_of(found.routes[key].graph_of or key)].update(reached)
    return {key: statistics.median_low(counts.values()) for key, counts in uses.items()}


def _aliases(found: Found, storages: list[Storage], framework: str) -> Iterator[ResultOwner]:
    """The other variables that would still hold these graphs after their owner was detached."""
    mask = reduce(or_, (storage.owners for storage in storages), 0)
    names = {name for kind, name in found.owners_in(mask) if kind == "variable"}
    for start in found.references.starts:
        key = id(start.target)
        is_simple = key in found.references.arrays or _is_result(start.target)
        if start.kind == "variable" and start.path in names and is_simple:
            alias = _named(found, key, framework)
            if alias.keeps_graph:
                yield replace(alias, variable=start.path, path=start.path)


def find_segment_owners(found: Found) -> list[SegmentOwner]:
    """The variables whose tensors share allocator segments with the most cache."""
    held, cached = Counter[str](), defaultdict[str, dict[int, int]](dict)
    owner_of = cache(partial(_owner_of, found))
    for storage in found.storages:
        segment, start = storage.segment, storage.best.route.start
        is_movable = start.is_global and storage.role != "activation"
        if not (segment and segment.cached_bytes and is_movable):
            continue
        route = found.routes[owner_of(storage.best.key)]
        is_whole = storage.role in MODEL_ROLES or not route.is_named
        name = start.typed(start.path if is_whole else route.path)
        held[name] += storage.bytes
        cached[name][id(segment)] = segment.cached_bytes
    owners = (SegmentOwner(name, size, sum(cached[name].values())) for name, size in held.items())
    return sorted(owners, key=lambda owner: -owner.cached_bytes)[:_MOST_SEGMENT_OWNERS]
