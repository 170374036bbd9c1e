"""The references that lead from roots to arrays, found without running any of the user's code.

The first pass asks the garbage collector what each object refers to, which is fast but nameless.
Only the few objects that lead to an array are then looked at again, to name the steps.
"""

import gc
import heapq
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import count
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

from devexplorer.frameworks.base import Adapter, ArrayRef
from devexplorer.frameworks.inert import class_dicts, is_a
from devexplorer.query.kernel.memory.roots import Root
from devexplorer.query.kernel.namespace import CONTAINER_IDS, follow, steps

_ATOMS = (str, bytes, int, float, complex, bool, type(None), CodeType, BuiltinFunctionType)
_PLAIN, _SKIPPED = object(), object()
_SMALL, _RUN, _LONG = 16, 16, 1024
_UNNAMED_STEP = "{}.<…>"
_UNNAMED_COST = 1000


class TooLarge(Exception):
    """The scan passed its budget."""


class Route(NamedTuple):
    """The best way from a root to an object. It `is_named` if each of its steps can be typed."""

    cost: tuple[int, int, int]
    root: Root
    path: str
    is_named: bool = True


class _TypeKinds(dict[int, Any]):
    """What to do with each type's instances, by the type's id, since a metaclass may hash."""

    def __init__(self, adapters: list[Adapter]) -> None:
        self.types = [(adapter, adapter.array_types()) for adapter in adapters]
        self.skipped: set[int] = set()
        self.not_arrays: set[int] = set()

    def classify(self, kind: type) -> Any:
        """`_SKIPPED`, `_PLAIN`, or an array's adapter."""
        if id(kind) not in self:
            # Modules and classes lead to the whole interpreter; those that matter are roots.
            if any(kind is atom for atom in _ATOMS) or is_a(kind, ModuleType, type):
                self.skipped.add(id(kind))
                self[id(kind)] = _SKIPPED
            else:
                adapters = (adapter for adapter, types in self.types if is_a(kind, *types))
                self[id(kind)] = next(adapters, _PLAIN)
            if self[id(kind)] in (_PLAIN, _SKIPPED):
                self.not_arrays.add(id(kind))
        return self[id(kind)]


class Graph:
    """The references from roots to arrays. It holds the user's objects, so never keep it."""

    def __init__(self, adapters: list[Adapter], *, with_host: bool) -> None:
        self._type_kinds = _TypeKinds(adapters)
        self._with_host = with_host
        self._relevant: dict[int, object] = {}
        self._edges: dict[int, list[tuple[str, int]]] = {}
        self.arrays: dict[int, list[ArrayRef]] = {}
        self.roots: list[Root] = []
        self.routes: dict[int, Route] = {}

    def adapter_for(self, kind: type) -> Adapter | None:
        type_kind = self._type_kinds.classify(kind)
        return None if type_kind in (_PLAIN, _SKIPPED) else type_kind

    def tracked_types(self) -> list[type]:
        """The array types, with their subclasses, whose instances count even if unreachable."""
        found: list[type] = []
        for adapter, types in self._type_kinds.types:
            untracked = adapter.untracked_types()
            found += (kind for kind in types if kind not in untracked)
        for kind in found:  # which grows meanwhile
            found += type.__subclasses__(kind)
        return found

    def build(self, roots: list[Root], stop_ids: set[int], budget: float) -> None:
        """Fill `arrays`, `routes` and `roots`, which keeps those that lead to an array."""
        starts = [root.target for root in roots]
        parents = self._crawl(starts, stop_ids, budget)
        relevant = dict(self._relevant)
        pending = list(relevant)
        while pending:
            for parent in parents[pending.pop()]:
                if id(parent) not in relevant and parent is not starts:
                    relevant[id(parent)] = parent
                    pending.append(id(parent))
        self._relevant = relevant  # kept, so that no id is used twice while we go by ids
        self._edges = {key: self._name_edges(obj) for key, obj in relevant.items()}
        self.roots = [root for root in roots if id(root.target) in relevant]
        self._find_routes()

    def _crawl(
        self, starts: list[object], stop_ids: set[int], budget: float
    ) -> dict[int, list[object]]:
        """What refers to each object that can be reached. It is the hot loop."""
        kind_of, classify = self._type_kinds.get, self._type_kinds.classify
        skipped, referents = self._type_kinds.skipped, gc.get_referents
        classes = {id(obj): obj for obj in starts if _is_users_class(obj)}
        parents: dict[int, list[object]] = {key: [starts] for key in classes}
        pending: list[tuple[object, list[Any]]] = [
            (obj, referents(obj)) for obj in classes.values()
        ]
        pending.append((starts, starts))
        while pending:
            obj, held = pending.pop()
            budget -= len(held)
            if budget < 0:
                raise TooLarge
            for child in held if len(held) < _LONG else self._items_worth_following(held):
                type_kind = kind_of(id(type(child))) or classify(type(child))
                if type_kind is _SKIPPED:
                    continue
                key = id(child)
                if key in parents:
                    parents[key].append(obj)
                    continue
                if key in stop_ids:
                    continue
                inner = referents(child)
                if type_kind is not _PLAIN:
                    inner += self._visit_array(child, type_kind)
                elif len(inner) <= _SMALL:
                    # Most objects hold only numbers and text, and are not worth remembering.
                    for item in inner:
                        if id(type(item)) not in skipped:
                            break
                    else:
                        continue
                parents[key] = [obj]
                pending.append((child, inner))
        return parents

    def _items_worth_following(self, held: list[Any]) -> Iterator[Any]:
        """A long container's items, less the runs that lead nowhere, which C rules out faster."""
        plain, skipped = self._type_kinds.not_arrays, self._type_kinds.skipped
        for start in range(0, len(held), _RUN):
            run = held[start : start + _RUN]
            inner = gc.get_referents(*run)
            if len(inner) > _RUN * _SMALL:  # large items may repeat, so they must be remembered
                yield from held[start:]
                return
            leads_nowhere = skipped.issuperset(map(id, map(type, inner)))
            if not (leads_nowhere and plain.issuperset(map(id, map(type, run)))):
                yield from run

    def _visit_array(self, array: object, adapter: Adapter) -> list[object]:
        is_wanted = self._with_host or not adapter.has_only_host_arrays
        if is_wanted and (refs := adapter.describe_array(array)):
            self.arrays[id(array)], self._relevant[id(array)] = refs, array
        return [held for _, held in adapter.array_steps(array)]

    def _name_edges(self, obj: object) -> list[tuple[str, int]]:
        relevant = self._relevant
        if id(type(obj)) in CONTAINER_IDS:  # every step out of one has a name
            return [
                (way, id(held)) for way, held in steps(obj, only=relevant) if id(held) in relevant
            ]
        held_ids = (id(held) for held in gc.get_referents(obj) if held is not type(obj))
        onward = relevant.keys() & held_ids
        found = list(steps(obj, only=relevant)) if onward else []
        if adapter := self.adapter_for(type(obj)):
            found += adapter.array_steps(obj)
        edges = [(way, id(held)) for way, held in found if id(held) in relevant]
        return edges + [(_UNNAMED_STEP, key) for key in onward - {key for _, key in edges}]

    def _find_routes(self) -> None:
        """Fill `routes`: the best root first, then the fewest steps, then the fewest characters."""
        order = count()
        starts = ((Route((r.rank, 0, len(r.path)), r, r.path), id(r.target)) for r in self.roots)
        heap = [(route.cost, next(order), key, route, False) for route, key in starts]
        heapq.heapify(heap)
        while heap:
            _, _, key, route, after_unnamed = heapq.heappop(heap)
            if key in self.routes:
                continue
            self.routes[key] = route
            for template, child in self._edges[key]:
                if child not in self.routes:
                    unnamed = template is _UNNAMED_STEP
                    path = route.path if unnamed and after_unnamed else follow(route.path, template)
                    length = route.cost[1] + (_UNNAMED_COST if unnamed else 1)
                    cost = (route.root.rank, length, len(path))
                    onward = Route(cost, route.root, path, route.is_named and not unnamed)
                    heapq.heappush(heap, (cost, next(order), child, onward, unnamed))

    def roots_by_array(self) -> dict[int, frozenset[int]]:
        """For each array's id, the positions in `roots` of all that keep it alive."""
        direct = defaultdict(set)
        for position, root in enumerate(self.roots):
            direct[id(root.target)].add(position)
        reached_by = {key: frozenset(positions) for key, positions in direct.items()}
        pending = deque(reached_by)
        waiting = set(pending)
        while pending:
            waiting.discard(key := pending.popleft())
            ours = reached_by[key]
            for _, child in self._edges[key]:
                theirs = reached_by.get(child)
                if theirs is ours or (theirs is not None and ours <= theirs):
                    continue
                reached_by[child] = ours if theirs is None or theirs <= ours else ours | theirs
                if child not in waiting:
                    waiting.add(child)
                    pending.append(child)
        return {key: reached_by[key] for key in self.arrays if key in reached_by}


def _is_users_class(obj: Any) -> bool:
    return is_a(type(obj), type) and class_dicts(obj)[0].get("__module__") == "__main__"
