"""The references that lead from roots to arrays, found without running any of the user's code.

The first pass asks the garbage collector what each object refers to, which is fast but nameless.
Only the few objects that lead to an array are then looked at again, to name the steps.
"""

import gc
import heapq
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

from devexplorer.frameworks.base import Adapter, ArrayRef, Step
from devexplorer.frameworks.inert import class_dicts, is_a
from devexplorer.query.holders.roots import Root
from devexplorer.query.namespace import follow, steps

_ATOMS = (str, bytes, int, float, complex, bool, type(None), CodeType, BuiltinFunctionType)
_PLAIN, _CLASS, _SKIPPED = object(), object(), object()
_UNNAMED_STEP = "{}.<…>"
_UNNAMED_COST = 1000


class TooLarge(Exception):
    """The scan passed its budget."""


class Route(NamedTuple):
    cost: tuple[int, int, int]
    root: Root
    path: str


class Graph:
    """It holds the user's objects, so it must not outlive the scan."""

    def __init__(self, adapters: list[Adapter], *, with_host: bool) -> None:
        self._types = [(adapter, adapter.array_types()) for adapter in adapters]
        self._with_host = with_host
        self._verdicts: dict[int, Any] = {}  # by the type's id, since a metaclass may hash
        self._edges: dict[int, list[tuple[str, int]]] = {}
        self._reach: dict[int, list[int]] = {}
        self.arrays: dict[int, list[ArrayRef]] = {}
        self.roots: list[Root] = []
        self.routes: dict[int, Route] = {}
        self._kept: list[object] = []  # so that no id is used twice while we go by ids

    def adapter_for(self, kind: type) -> Adapter | None:
        return next((adapter for adapter, types in self._types if is_a(kind, *types)), None)

    def describe(self, array: object, adapter: Adapter) -> list[ArrayRef]:
        try:
            return adapter.describe_array(array)
        except (RuntimeError, ValueError, AttributeError):  # it has no memory that can be read
            return []

    def build(self, roots: list[Root], fences: set[int], budget: float) -> None:
        """Fill `arrays`, `routes` and `roots`, which keeps those that lead to an array."""
        objects, parents = self._crawl([root.target for root in roots], fences, budget)
        relevant = set(self.arrays)
        pending = list(relevant)
        while pending:
            for parent in parents(pending.pop()):
                if parent not in relevant:
                    relevant.add(parent)
                    pending.append(parent)
        relevant.discard(id(self._kept[0]))
        self._edges = {key: self._name_edges(objects[key], relevant) for key in relevant}
        self.roots = [root for root in roots if id(root.target) in relevant]
        self._find_routes()

    def _verdict(self, kind: type) -> Any:
        if any(kind is atom for atom in _ATOMS) or is_a(kind, ModuleType):
            return _SKIPPED
        return _CLASS if is_a(kind, type) else self.adapter_for(kind) or _PLAIN

    def _crawl(self, starts: list[object], fences: set[int], budget: float) -> Any:
        verdicts, referents = self._verdicts, gc.get_referents
        objects: dict[int, Any] = {}
        first_parent: dict[int, int] = {}
        more_parents: defaultdict[int, list[int]] = defaultdict(list)
        queue: list[Any] = [starts]
        self._kept += [starts, queue]
        extras: dict[int, list[object]] = {}
        for obj in queue:  # which grows meanwhile
            parent, held = id(obj), referents(obj)
            if extras and parent in extras:
                held += extras.pop(parent)
            budget -= len(held)
            if budget < 0:
                raise TooLarge
            for child in held:
                try:
                    verdict = verdicts[id(type(child))]
                except KeyError:
                    verdict = verdicts[id(type(child))] = self._verdict(type(child))
                if verdict is _SKIPPED:
                    continue
                key = id(child)
                if key in first_parent:
                    more_parents[key].append(parent)
                    continue
                if key in fences:
                    continue
                if verdict is _CLASS:
                    # A library's class leads to the whole interpreter.
                    if class_dicts(child)[0].get("__module__") != "__main__":
                        fences.add(key)
                        continue
                elif verdict is not _PLAIN and (inner := self._meet_array(child, verdict)):
                    extras[key] = inner
                first_parent[key] = parent
                objects[key] = child
                queue.append(child)

        def parents(key: int) -> Iterable[int]:
            return (first_parent[key], *more_parents.get(key, ())) if key in first_parent else ()

        return objects, parents

    def _meet_array(self, array: object, adapter: Adapter) -> list[object]:
        if (self._with_host or adapter.name != "numpy") and (refs := self.describe(array, adapter)):
            self.arrays[id(array)] = refs
        return [held for _, held in self._array_steps(array, adapter)]

    def _array_steps(self, array: object, adapter: Adapter) -> list[Step]:
        try:
            return adapter.array_steps(array)
        except RuntimeError:  # torch, for a view whose history was overwritten
            return []

    def _name_edges(self, obj: object, relevant: set[int]) -> list[tuple[str, int]]:
        verdict = self._verdicts[id(type(obj))]
        found = list(steps(obj, only=relevant))
        if isinstance(verdict, Adapter):
            found += self._array_steps(obj, verdict)
        edges = [(template, id(held)) for template, held in found if id(held) in relevant]
        unnamed = relevant.intersection(map(id, gc.get_referents(obj)))
        unnamed.difference_update(key for _, key in edges)
        return edges + [(_UNNAMED_STEP, key) for key in unnamed]

    def _find_routes(self) -> None:
        """The best root first, then the fewest steps, then the fewest characters."""
        order = count()
        heap = [
            ((r.rank, 0, len(r.path)), next(order), id(r.target), r, r.path) for r in self.roots
        ]
        heapq.heapify(heap)
        while heap:
            cost, _, key, root, path = heapq.heappop(heap)
            if key in self.routes:
                continue
            self.routes[key] = Route(cost, root, path)
            for template, child in self._edges[key]:
                if child not in self.routes:
                    unnamed = template is _UNNAMED_STEP
                    onward = path if unnamed and path.endswith("<…>") else follow(path, template)
                    length = cost[1] + (_UNNAMED_COST if unnamed else 1)
                    entry = ((root.rank, length, len(onward)), next(order), child, root, onward)
                    heapq.heappush(heap, entry)

    def arrays_from(self, root: Root) -> list[int]:
        """The ids of all the arrays that a root keeps alive."""
        start = id(root.target)
        if start not in self._reach:
            seen, pending = {start}, [start]
            while pending:
                fresh = {child for _, child in self._edges[pending.pop()]} - seen
                seen |= fresh
                pending += fresh
            self._reach[start] = [key for key in seen if key in self.arrays]
        return self._reach[start]
