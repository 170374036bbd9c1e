"""Finds each storage once, with who holds it."""

import gc
import math
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from types import TracebackType
from typing import Any, NamedTuple

from devexplorer import log
from devexplorer.frameworks import imported_adapters
from devexplorer.frameworks.base import ArrayRef
from devexplorer.model.identity import HOST, is_device_place
from devexplorer.model.memory import HIDDEN_ROOTS, Holder, LiveArrays, RootKind, Share
from devexplorer.model.unavailable import Unavailable, UnavailableLog
from devexplorer.query.kernel.memory import roots
from devexplorer.query.kernel.memory.graph import Graph, Route
from devexplorer.query.kernel.memory.roots import LAST_ERROR, Root

NO_NAME = "(no name)"
_UNREACHED = Route(
    (99, 0, 0),
    Root("other", NO_NAME, "", None),
    "(no name: a running function, a library, or garbage not yet collected)",
    is_named=False,
)
_SMALL_VIEW_RATIO, _SMALL_VIEW_WASTE = 4, 2**20

Owner = tuple[RootKind, str]


class HiddenReference(NamedTuple):
    kind: RootKind
    owner: str
    drop: Callable[[], object]


class Scan(NamedTuple):
    """What a scan found, on devices known as "cuda:N" or "cpu". It keeps no array alive."""

    holders: list[Holder]
    shares: list[Share]
    totals: list[LiveArrays]
    hidden_references: list[HiddenReference]
    unavailable: tuple[Unavailable, ...]  # the frameworks whose arrays may be missing


@dataclass(slots=True)
class _Storage:
    ref: ArrayRef
    end: int
    views: list[tuple[int, ArrayRef]] = field(default_factory=list)
    owners: frozenset[Owner] = frozenset()

    @property
    def bytes(self) -> int:
        return self.end - self.ref.storage_address


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would cost time and run the user's finalizers.

    An interrupt's traceback is cleared too, or its frames would keep the user's objects alive.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        if was_enabled:
            gc.enable()


def scan(place: str | tuple[str, ...] | None, budget: float = math.inf) -> Scan:
    """What lives in these places, or with None on any GPU. `TooLarge` past `budget` references."""
    with gc_paused(), log.timed("the search for holders"):
        return _scan((place,) if isinstance(place, str) else place, budget)


def _scan(places: tuple[str, ...] | None, budget: float) -> Scan:
    def counts(ref: ArrayRef) -> bool:
        return is_device_place(ref.place) if places is None else ref.place in places

    unavailable = UnavailableLog()
    graph = Graph(imported_adapters(unavailable), with_host=HOST in (places or ()))
    tracebacks, loose = _tracked_objects(graph)
    starts = [*roots.notebook_roots(tracebacks), *roots.library_roots()]
    graph.build(starts, roots.root_container_ids(), budget)
    arrays = dict(graph.arrays)
    arrays |= {id(a): adapter.describe_array(a) for a, adapter in loose if id(a) not in arrays}

    # A value on the host can keep a whole graph of GPU tensors alive, so list those beside them.
    beside = places is None and any(counts(ref) for refs in arrays.values() for ref in refs)
    storages = _merge(
        (key, ref)
        for key, refs in arrays.items()
        for ref in refs
        if counts(ref) or (beside and ref.keeps_graph and ref.place == HOST)
    )
    reached_by = graph.roots_by_array()
    owners = cache(lambda ids: frozenset((graph.roots[n].kind, graph.roots[n].owner) for n in ids))
    holding: set[frozenset[int]] = set()
    for storage in storages:
        groups = {reached_by[key] for key, _ in storage.views if key in reached_by}
        if counts(storage.ref):
            holding |= groups
        storage.owners = owners(groups.pop() if len(groups) == 1 else frozenset().union(*groups))
    in_order = (graph.roots[n] for n in sorted(frozenset().union(*holding)))
    hidden_references = [HiddenReference(r.kind, r.owner, r.drop) for r in in_order if r.drop]

    holders = [_holder(storage, graph.routes) for storage in storages]
    holders.sort(key=lambda holder: (-holder.bytes, len(holder.path), holder.path))  # [2], [10]
    counted = [storage for storage in storages if counts(storage.ref)]
    return Scan(
        holders, _shares(counted), _totals(counted), hidden_references, unavailable.records()
    )


def _tracked_objects(graph: Graph) -> tuple[list[TracebackType], list[tuple[Any, Any]]]:
    """Every traceback and array that the collector tracks, reachable or not."""
    everything = gc.get_objects()
    wanted = set(map(id, (TracebackType, *graph.tracked_types())))
    found = list(compress(everything, map(wanted.__contains__, map(id, map(type, everything)))))
    tracebacks = [obj for obj in found if type(obj) is TracebackType]
    return tracebacks, [
        (obj, graph.adapter_for(type(obj))) for obj in found if type(obj) is not TracebackType
    ]


def _merge(views: Iterator[tuple[int, ArrayRef]]) -> list[_Storage]:
    """The storages behind these arrays. Overlapping ranges are one, even across frameworks."""
    storages: list[_Storage] = []
    real = (view for view in views if view[1].storage_address and view[1].storage_bytes)
    for key, ref in sorted(
        real, key=lambda v: (v[1].place, v[1].storage_address, -v[1].storage_bytes)
    ):
        end = ref.storage_address + ref.storage_bytes
        last = storages[-1] if storages else None
        if last is None or last.ref.place != ref.place or last.end <= ref.storage_address:
            storages.append(last := _Storage(ref, end))
        last.end = max(last.end, end)
        last.views.append((key, ref))
    return storages


def _is_hidden(storage: _Storage) -> bool:
    return bool(storage.owners) and all(kind in HIDDEN_ROOTS for kind, _ in storage.owners)


def _holder(storage: _Storage, routes: dict[int, Route]) -> Holder:
    views = [(routes.get(key, _UNREACHED), ref) for key, ref in storage.views]
    route, ref = min(
        views, key=lambda view: (view[0].cost[:2], -view[1].bytes, view[0].cost, view[1].address)
    )
    # A view's base is alive because of the view, so only what the user can name counts as in use.
    named = [other for way, other in views if way.is_named]
    used = sum(size for _, size in {(other.address, other.bytes) for other in named or [ref]})
    return Holder(
        device=ref.place,
        path=route.root.wording.replace("{}", route.path, 1),
        root=route.root.kind,
        variable=route.root.owner,
        bytes=storage.bytes,
        framework=ref.framework,
        shape=ref.shape,
        dtype=ref.dtype,
        small_view=storage.bytes >= max(used * _SMALL_VIEW_RATIO, used + _SMALL_VIEW_WASTE),
        keeps_graph=any(other.keeps_graph for other in named or [ref]),
        hidden=_is_hidden(storage),
    )


def _shares(storages: list[_Storage]) -> list[Share]:
    tallies: defaultdict[tuple[str, Owner], Counter[str]] = defaultdict(Counter)
    sizes = defaultdict(list)  # many storages have the very same owners
    for storage in storages:
        sizes[storage.ref.place, storage.owners].append(storage.bytes)
    for (place, owners), group in sizes.items():
        figures = {
            "shared_bytes" if len(owners) > 1 else "alone_bytes": sum(group),
            "storages": len(group),
        }
        for owner in owners or {(_UNREACHED.root.kind, NO_NAME)}:
            tallies[place, owner].update(figures)
    shares = (Share(place, name, kind, **tally) for (place, (kind, name)), tally in tallies.items())
    return sorted(
        shares, key=lambda s: (-s.alone_bytes - s.shared_bytes, -s.alone_bytes, s.variable)
    )


def _totals(storages: list[_Storage]) -> list[LiveArrays]:
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for storage in storages:
        tally = tallies[storage.ref.place]
        tally["bytes"] += storage.bytes
        tally["storages"] += 1
        tally["hidden_bytes"] += storage.bytes * _is_hidden(storage)
        tally["last_error_bytes"] += storage.bytes * (storage.owners == {("traceback", LAST_ERROR)})
    return [LiveArrays(place, time.time(), **tally) for place, tally in tallies.items()]
