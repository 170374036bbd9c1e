"""Finds the chains of references from owners to arrays, without running any of the user's code.

The first pass asks the garbage collector what each object refers to, which is fast but gives no
names. The second pass names the steps, only for the few objects that lead to an array.
"""

import gc
import math
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

from devexplorer.frameworks.base import Adapter, ArrayRef, Step
from devexplorer.frameworks.inert import class_dicts, is_a
from devexplorer.model.identity import HOST
from devexplorer.query.kernel.memory.path_starts import PathStart
from devexplorer.query.kernel.steps import CONTAINER_IDS, steps

_ATOMS = (str, bytes, int, float, complex, bool, type(None), CodeType, BuiltinFunctionType)
_PLAIN, _SKIPPED = object(), object()
_SMALL, _RUN, _LONG = 16, 16, 128
_HAS_GC = 1 << 14  # Py_TPFLAGS_HAVE_GC
_SKIMMED, _SAMPLE = 128, 16
_Pending = list[tuple[object, list[Any]]]  # objects, each with what it refers to
UNNAMED_STEP, GRAPH_STEP = "{}.<…>", "{}.grad_fn.<…>"


class TooLarge(Exception):
    """The scan would have to follow more references than its budget allows."""


class _GraphNode(NamedTuple):
    """Marks a type whose instances are nodes of this framework's autograd graphs."""

    adapter: Adapter


class _TypeKinds(dict[int, Any]):
    """How to treat the instances of each type. Keyed by ID, since hashing may run a metaclass."""

    def __init__(self, adapters: list[Adapter], graph_readers: list[Adapter]) -> None:
        self.types = [(adapter, adapter.array_types()) for adapter in adapters]
        self.graph_readers = graph_readers
        self.skipped: set[int] = set()
        self.not_arrays: set[int] = set()

    def classify(self, kind: type) -> Any:
        """`_SKIPPED`, `_PLAIN`, a `_GraphNode`, or an array's adapter."""
        if id(kind) not in self:
            # Modules and classes lead to everything. Those that matter are searched separately.
            if any(kind is atom for atom in _ATOMS) or is_a(kind, ModuleType, type):
                self.skipped.add(id(kind))
                self[id(kind)] = _SKIPPED
            else:
                arrays = (adapter for adapter, types in self.types if is_a(kind, *types))
                nodes = (_GraphNode(a) for a in self.graph_readers if a.is_graph_node(kind))
                self[id(kind)] = next(arrays, None) or next(nodes, _PLAIN)
            if self[id(kind)] is _PLAIN or self[id(kind)] is _SKIPPED:
                self.not_arrays.add(id(kind))
        return self[id(kind)]


class References:
    """The objects on the paths from owners to arrays, by ID. It holds them, so never store it.

    It follows the autograd graphs of the adapters in `graph_readers`. It calls `before_node` before
    reading each node, which may raise to stop the search.

    `skims` makes large datasets cheap: plain CPU arrays are ignored, and the middle of a long
    container is read only if one of its ends leads to an array.
    """

    def __init__(
        self,
        adapters: list[Adapter],
        graph_readers: list[Adapter],
        *,
        with_host: bool,
        skims: bool = False,
        before_node: Callable[[], object] = tuple,
    ) -> None:
        self._type_kinds = _TypeKinds(adapters, graph_readers)
        self._with_host, self._before_node = with_host, before_node
        self._skims, self._skimmed = skims, dict[int, tuple[object, list[Any]]]()
        self._are_arrays_tracked = all(
            kind.__flags__ & _HAS_GC
            for adapter, kinds in self._type_kinds.types
            if with_host or not adapter.has_only_host_arrays
            for kind in kinds
        )
        self._unseen_steps: dict[
            int, list[Step]
        ] = {}  # hidden from gc; holding them keeps their IDs
        self.objects: dict[int, object] = {}
        self.edges: dict[int, list[tuple[str, int]]] = {}
        self.arrays: dict[int, list[ArrayRef]] = {}
        self.nodes: set[int] = set()
        self.starts: list[PathStart] = []

    def adapter_for(self, kind: type) -> Adapter | None:
        """The adapter of an array's type."""
        found = self._type_kinds.classify(kind)
        is_array = not (found is _PLAIN or found is _SKIPPED or type(found) is _GraphNode)
        return found if is_array else None

    def tracked_types(self) -> list[type]:
        """The array types, with their subclasses, whose instances count even if unreachable."""
        found: list[type] = []
        for adapter, types in self._type_kinds.types:
            untracked = adapter.untracked_types()
            found += (kind for kind in types if kind not in untracked)
        for kind in found:  # the list grows during the loop
            found += type.__subclasses__(kind)
        return found

    def build(self, starts: list[PathStart], stop_ids: set[int], budget: float) -> None:
        """Follow the references from `starts`. `self.starts` gets those that lead to an array."""
        targets = [start.target for start in starts]
        classes = {id(obj): obj for obj in targets if _is_users_class(obj)}
        parents: dict[int, list[object]] = {key: [targets] for key in classes}
        pending: _Pending = [(obj, gc.get_referents(obj)) for obj in classes.values()]
        pending.append((targets, targets))
        while pending:
            budget = self._crawl(pending, parents, stop_ids, budget)
            above = list(self.objects)
            while above:
                for parent in parents[above.pop()]:
                    if id(parent) not in self.objects and parent is not targets:
                        self.objects[id(parent)] = parent
                        above.append(id(parent))
            pending = [self._skimmed.pop(key) for key in self._skimmed.keys() & self.objects.keys()]
        self.edges = {key: self._name_edges(obj) for key, obj in self.objects.items()}
        self.starts = [start for start in starts if id(start.target) in self.objects]

    def reached_from(
        self, targets: Iterable[int], follows: Callable[[int, str], bool] | None = None
    ) -> set[int]:
        """The IDs of these objects and all they lead to, by the steps that `follows` accepts."""
        pending = list(reached := self.edges.keys() & targets)
        while pending:
            for step, child in self.edges[parent := pending.pop()]:
                if child not in reached and (follows is None or follows(parent, step)):
                    reached.add(child)
                    pending.append(child)
        return reached

    def _crawl(
        self, pending: _Pending, parents: dict[int, list[object]], stop_ids: set[int], budget: float
    ) -> float:
        """Record each object's parents, and return the remaining budget. This is the hot loop."""
        kind_of, classify = self._type_kinds.get, self._type_kinds.classify
        skipped, referents = self._type_kinds.skipped, gc.get_referents
        longest = _SKIMMED if self._skims else math.inf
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
                    inner += self._visit(child, type_kind)
                elif len(inner) <= _SMALL:
                    # Most objects hold only numbers and text, and are not worth remembering.
                    for item in inner:
                        if id(type(item)) not in skipped:
                            break
                    else:
                        continue
                elif len(inner) > longest:
                    self._skimmed[key] = child, inner
                    inner = inner[:_SAMPLE] + inner[-_SAMPLE:]
                parents[key] = [obj]
                pending.append((child, inner))
        return budget

    def _items_worth_following(self, held: list[Any]) -> Iterator[Any]:
        """A long container's items, without the runs that C code can quickly show lead nowhere."""
        plain, skipped = self._type_kinds.not_arrays, self._type_kinds.skipped
        if self._are_arrays_tracked:  # then an untracked object cannot lead to an array
            held = list(filter(gc.is_tracked, held))
        for start in range(0, len(held), _RUN):
            run = held[start : start + _RUN]
            inner = gc.get_referents(*run)
            if len(inner) > _RUN * _SMALL:  # large items may repeat, so they must be remembered
                yield from held[start:]
                return
            leads_nowhere = skipped.issuperset(map(id, map(type, inner)))
            if not (leads_nowhere and plain.issuperset(map(id, map(type, run)))):
                yield from run

    def _visit(self, obj: object, type_kind: Any) -> list[object]:
        """Record an array or a node, and return what it holds that the collector cannot see."""
        found: list[Step] = []
        if is_node := type(type_kind) is _GraphNode:
            self._before_node()
            self.nodes.add(id(obj))
            adapter = type_kind.adapter
        else:
            adapter = type_kind
            is_wanted = self._with_host or not adapter.has_only_host_arrays
            refs = adapter.describe_array(obj) if is_wanted else []
            if self._skims:
                refs = [ref for ref in refs if ref.place != HOST or ref.keeps_graph]
            if refs:
                self.arrays[id(obj)], self.objects[id(obj)] = refs, obj
            found = adapter.array_steps(obj)
        if is_node or adapter in self._type_kinds.graph_readers:
            found = [*found, *((GRAPH_STEP, held) for held in adapter.graph_steps(obj))]
        if found:
            self._unseen_steps[id(obj)] = found
        return [held for _, held in found]

    def _name_edges(self, obj: object) -> list[tuple[str, int]]:
        known = self.objects
        if id(type(obj)) in CONTAINER_IDS:  # every step out of one has a name
            return [(way, id(held)) for way, held in steps(obj, only=known) if id(held) in known]
        referents = (held for held in gc.get_referents(obj) if held is not type(obj))
        onward = known.keys() & map(id, referents)
        found = [*(steps(obj, only=known) if onward else ()), *self._unseen_steps.get(id(obj), ())]
        edges = [(way, id(held)) for way, held in found if id(held) in known]
        return edges + [(UNNAMED_STEP, key) for key in onward - {key for _, key in edges}]


def _is_users_class(obj: Any) -> bool:
    return is_a(type(obj), type) and class_dicts(obj)[0].get("__module__") == "__main__"
