"""Finds every storage with its owners: from the notebook first, and from libraries if need be."""

import sys
from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import ArrayRef
from devexplorer.model.identity import HOST, is_device_place
from devexplorer.model.memory import Role, RootKind
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import GRAPHS, UnavailableLog
from devexplorer.query.kernel.memory import roots
from devexplorer.query.kernel.memory.heap import instances_of
from devexplorer.query.kernel.memory.ownership import reached_by
from devexplorer.query.kernel.memory.references import References, TooLarge
from devexplorer.query.kernel.memory.roles import find_roles
from devexplorer.query.kernel.memory.roots import Root
from devexplorer.query.kernel.memory.routes import Route, find_routes
from devexplorer.query.kernel.memory.storages import Storage, View, allocated_ones, merge
from devexplorer.query.kernel.namespace import other_threads_frames

NO_NAME = "(no name)"
UNREACHED = Route(
    (99, 0, 0),
    Root("other", NO_NAME, "", None),
    "(no name: a running function, a library, or garbage not yet collected)",
    is_named=False,
)
# Workspaces and the allocators' rounding explain this much, in bytes and as a share.
_EXPECTED_BYTES, _EXPECTED_SHARE = 256 * 2**20, 0.02
# The packages that a kernel's own threads run in. Watching those would slow every search.
_IDLE = sys.stdlib_module_names | {
    *("IPython", "decorator", "devexplorer", "ipykernel", "tornado", "zmq", "tqdm"),
}
_BUSY = "another thread may be running a backward pass, which frees them as it goes"

Owner = tuple[RootKind, str]


class Found(NamedTuple):
    """What a search found. It holds the user's objects, so never keep it."""

    storages: list[Storage]
    beside: list[Storage]  # on the host, but they may keep a graph on a GPU
    owners: list[Owner]  # in the order of their bits in a mask
    references: References
    routes: dict[int, Route]
    masks: dict[int, int]  # each object's owners
    roles: dict[int, Role]  # of the objects under one whose class gives a role

    def mask_of(self, is_chosen: Callable[[RootKind, str], bool]) -> int:
        return sum(1 << n for n, owner in enumerate(self.owners) if is_chosen(*owner))

    def variables_in(self, mask: int) -> list[str]:
        chosen = (owner for n, owner in enumerate(self.owners) if mask >> n & 1)
        return [name for kind, name in chosen if kind == "variable"]

    def storages_of(self, keys: Container[int]) -> list[Storage]:
        """The storages behind any of these objects."""
        return [s for s in self.storages if s.is_behind(keys)]

    def name_of(self, obj: object) -> str | None:
        """The way to type it, if a variable leads to it."""
        route = self.routes.get(id(obj))
        if not (route and route.is_named and route.root.kind == "variable"):
            return None
        return route.root.typed(route.path)


def search(
    places: tuple[str, ...] | None,
    pools: Machine,
    budget: float,
    unavailable: UnavailableLog,
    *,
    skims: bool,
) -> Found:
    """What lives in these places, or with None on any GPU. `pools` has their allocators.

    If it `skims`, it reads all of a long container only if the allocators show that it must.
    """
    try:
        return _Searcher(places, pools, budget, unavailable, with_graphs=True).search(skims)
    except _Busy as busy:
        unavailable.add(f"{busy} {GRAPHS}", _BUSY, topic=GRAPHS)
    return _Searcher(places, pools, budget, unavailable, with_graphs=False).search(skims)


def _has_working_threads() -> bool:
    """Whether any other thread may be on its way into a framework."""
    modules = (frame.f_globals.get("__name__") for frame in other_threads_frames())
    return any(type(name) is not str or name.partition(".")[0] not in _IDLE for name in modules)


class _Busy(Exception):
    """Another thread is near a backward pass of this framework, which does not hold the GIL."""


class _Searcher:
    def __init__(
        self,
        places: tuple[str, ...] | None,
        pools: Machine,
        budget: float,
        unavailable: UnavailableLog,
        *,
        with_graphs: bool,
    ) -> None:
        self._places, self._pools, self._budget = places, pools, budget
        self._adapters = imported_adapters(unavailable)
        self._graph_readers = self._adapters if with_graphs else []
        self._watched = self._graph_readers if _has_working_threads() else []
        in_use = {pool.framework for pool in pools.allocators}
        self._caches = [
            Root("other", name, path, cache, rank=6)
            for adapter in self._adapters
            if adapter.name in in_use
            for name, path, cache in adapter.caches()
        ]

    def search(self, skims: bool) -> Found:
        if HOST in (self._places or ()):  # it has no allocator to say what is missing
            return self._everywhere()
        found = self._from(self._references(skims), roots.notebook_roots(()), [])
        if self._lacks_much(found):
            with suppress(TooLarge):
                return self._everywhere()
        return found

    def _check_threads(self) -> None:
        for adapter in self._watched:
            if any(map(adapter.may_run_backward, other_threads_frames())):
                raise _Busy(adapter.name)

    def _counts(self, place: str) -> bool:
        return is_device_place(place) if self._places is None else place in self._places

    def _references(self, skims: bool = False) -> References:
        with_host = HOST in (self._places or ())
        return References(
            self._adapters,
            self._graph_readers,
            with_host=with_host,
            skims=skims,
            before_node=self._check_threads,
        )

    def _everywhere(self) -> Found:
        references = self._references()
        tracked = instances_of([TracebackType, *references.tracked_types()])
        strays = [obj for obj in tracked if type(obj) is TracebackType]
        loose = [obj for obj in tracked if type(obj) is not TracebackType]
        return self._from(
            references, [*roots.notebook_roots(strays), *roots.library_roots()], loose
        )

    def _lacks_much(self, found: Found) -> bool:
        """Whether the allocators have handed out much more than was found."""
        searchable = {adapter.name for adapter in self._adapters if adapter.array_types()}
        allocated, named = Counter[str](), Counter[str]()
        for pool in self._pools.allocators:
            if pool.framework in searchable and self._counts(pool.device):
                allocated[pool.device] += pool.allocated_bytes
        for storage in found.storages:
            named[storage.place] += storage.bytes
        return any(
            size - named[place] > max(_EXPECTED_BYTES, size * _EXPECTED_SHARE)
            for place, size in allocated.items()
        )

    def _from(self, references: References, starts: list[Root], loose: list[Any]) -> Found:
        references.build([*starts, *self._caches], roots.root_container_ids(), self._budget)
        bits: dict[Owner, int] = {}
        direct: dict[int, int] = {}
        for root in references.roots:
            bit = bits.setdefault((root.kind, root.owner), 1 << len(bits))
            direct[id(root.target)] = direct.get(id(root.target), 0) | bit
        masks, routes = reached_by(references.edges, direct), find_routes(references)
        roles = find_roles(references, self._adapters)

        arrays: dict[int, list[ArrayRef]] = dict(references.arrays)
        for array in loose:
            if id(array) not in arrays and (adapter := references.adapter_for(type(array))):
                arrays[id(array)] = adapter.describe_array(array)
        views = [
            View(key, ref, routes.get(key, UNREACHED), masks.get(key, 0), roles.get(key))
            for key, refs in arrays.items()
            for ref in refs
        ]
        storages = merge(view for view in views if self._counts(view.ref.place))
        storages = allocated_ones(storages, self._pools.segments)
        on_host = (v for v in views if v.ref.place == HOST and v.route.graph_of is None)
        beside = merge(view for view in on_host if view.ref.keeps_graph)
        has_beside = storages and not self._counts(HOST)
        beside = beside if has_beside else []
        return Found(storages, beside, list(bits), references, routes, masks, roles)
