"""Finds every storage and its owners. It searches the notebook first, then libraries if needed."""

import sys
from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress
from types import TracebackType
from typing import Any, NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import Adapter, ArrayRef
from devexplorer.model.identity import HOST, is_device_place
from devexplorer.model.memory import HIDDEN_KINDS, OwnerKind, Role
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import GRAPHS, UnavailableLog
from devexplorer.query.kernel.memory import path_starts
from devexplorer.query.kernel.memory.heap import instances_of
from devexplorer.query.kernel.memory.ownership import reached_by
from devexplorer.query.kernel.memory.path_starts import PathStart
from devexplorer.query.kernel.memory.references import References, TooLarge
from devexplorer.query.kernel.memory.roles import find_roles
from devexplorer.query.kernel.memory.routes import Route, find_routes
from devexplorer.query.kernel.memory.storages import Storage, View, allocated_ones, merge
from devexplorer.query.kernel.namespace import other_threads_frames

NO_NAME = "(no name)"
_NO_PATH = "(no name: a running function, a library, or garbage not yet collected)"
UNREACHED = Route((99, 0, 0), PathStart("other", NO_NAME, "", None), _NO_PATH, is_named=False)
# Workspaces and rounding explain this much allocated memory without an owner: bytes, and a share.
_EXPECTED_BYTES, _EXPECTED_SHARE = 256 * 2**20, 0.02
# The packages that Jupyter's own threads run in. Watching those threads would slow every search.
_JUPYTER = ("IPython", "decorator", "devexplorer", "ipykernel", "tornado", "zmq", "tqdm")
_IDLE = sys.stdlib_module_names.union(_JUPYTER)
_BUSY = "another thread may be running a backward pass, which frees the graphs as it runs"

Owner = tuple[OwnerKind, str]
_Places = tuple[str, ...] | None


class Found(NamedTuple):
    """The result of a search. It holds the user's objects, so never store it."""

    storages: list[Storage]  # sorted by device and address
    host_results: list[Storage]  # CPU tensors with graphs, which may hold GPU memory
    owners: list[Owner]  # in the order of their bits in a mask
    references: References
    routes: dict[int, Route]
    masks: dict[int, int]  # each object's owners
    roles: dict[int, Role]  # for objects held by one whose class implies a role

    def mask_of(self, is_chosen: Callable[[OwnerKind, str], bool]) -> int:
        return sum(1 << n for n, owner in enumerate(self.owners) if is_chosen(*owner))

    def hidden_mask(self) -> int:
        return self.mask_of(lambda kind, _name: kind in HIDDEN_KINDS)

    def last_error_mask(self) -> int:
        return self.mask_of(lambda *owner: owner == ("traceback", path_starts.LAST_ERROR))

    def hidden_test(self) -> Callable[[Storage], bool]:
        """A function that tells whether only outputs and tracebacks hold a storage."""
        shown = ~self.hidden_mask()
        return lambda storage: bool(storage.owners) and not storage.owners & shown

    def owners_in(self, mask: int) -> list[Owner]:
        return [owner for n, owner in enumerate(self.owners) if mask >> n & 1]

    def storages_of(self, keys: Container[int]) -> list[Storage]:
        """The storages that any of these objects use."""
        return [s for s in self.storages if s.is_behind(keys)]

    def name_of(self, obj: object) -> str | None:
        """The code that evaluates to `obj`, if a variable leads to it."""
        route = self.routes.get(id(obj))
        if not (route and route.is_named and route.start.kind == "variable"):
            return None
        return route.start.typed(route.path)


def search(
    places: _Places, pools: Machine, budget: float, unavailable: UnavailableLog, *, skims: bool
) -> Found:
    """Search these devices, or every GPU if `places` is None. `pools` has their allocators.

    With `skims`, long containers are read in full only if the allocators show that memory is
    missing.
    """
    searcher = _Searcher(places, pools, budget, imported_adapters(unavailable))
    try:
        return searcher.search(skims)
    except _Busy as busy:
        unavailable.add(f"{busy} {GRAPHS}", _BUSY, topic=GRAPHS)
    searcher.graph_readers = []
    return searcher.search(skims)


def _has_working_threads() -> bool:
    """Whether any other thread may be about to call a framework."""
    modules = (frame.f_globals.get("__name__") for frame in other_threads_frames())
    return any(type(name) is not str or name.partition(".")[0] not in _IDLE for name in modules)


class _Busy(Exception):
    """Another thread may be running this framework's backward pass, which releases the GIL."""


class _Searcher:
    def __init__(self, places: _Places, pools: Machine, budget: float, adapters: list[Adapter]):
        self._places, self._pools, self._budget = places, pools, budget
        self._adapters = self.graph_readers = adapters
        self._watches_threads = _has_working_threads()
        in_use = {pool.framework for pool in pools.allocators}
        self._caches = [
            PathStart("other", name, path, cache, rank=6)
            for adapter in self._adapters
            if adapter.name in in_use
            for name, path, cache in adapter.caches()
        ]

    def search(self, skims: bool) -> Found:
        if self._counts(HOST):  # the CPU has no allocator to show what is missing
            return self._everywhere()
        found = self._from(self._references(skims), path_starts.notebook_starts(()), [])
        if self._lacks_much(found):
            with suppress(TooLarge):
                return self._everywhere()
        return found

    def _check_threads(self) -> None:
        for adapter in self.graph_readers if self._watches_threads else ():
            if any(map(adapter.may_run_backward, other_threads_frames())):
                raise _Busy(adapter.name)

    def _counts(self, place: str) -> bool:
        return is_device_place(place) if self._places is None else place in self._places

    def _references(self, skims: bool = False) -> References:
        return References(
            self._adapters,
            self.graph_readers,
            with_host=self._counts(HOST),
            skims=skims,
            before_node=self._check_threads,
        )

    def _everywhere(self) -> Found:
        references = self._references()
        tracked = instances_of([TracebackType, *references.tracked_types()])
        tracebacks = [obj for obj in tracked if type(obj) is TracebackType]
        loose = [obj for obj in tracked if type(obj) is not TracebackType]
        starts = [*path_starts.notebook_starts(tracebacks), *path_starts.library_starts()]
        return self._from(references, starts, loose)

    def _lacks_much(self, found: Found) -> bool:
        """Whether much more memory is allocated than the search found."""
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

    def _from(self, references: References, starts: list[PathStart], loose: list[Any]) -> Found:
        references.build([*starts, *self._caches], path_starts.start_container_ids(), self._budget)
        bits: dict[Owner, int] = {}
        direct: dict[int, int] = {}
        for start in references.starts:
            bit = bits.setdefault(start.key, 1 << len(bits))
            direct[id(start.target)] = direct.get(id(start.target), 0) | bit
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
        is_on_a_gpu = storages and not self._counts(HOST)
        host_results = merge(v for v in on_host if v.ref.keeps_graph) if is_on_a_gpu else []
        return Found(storages, host_results, list(bits), references, routes, masks, roles)
