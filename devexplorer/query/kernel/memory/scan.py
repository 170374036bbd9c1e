"""Turns a search's results into records of what holds each storage. They keep no array alive."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from devexplorer import log
from devexplorer.model.identity import HOST
from devexplorer.model.memory import ROLES, Holder, LiveArrays, Role, RoleTotal, Share
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.kernel.memory.heap import gc_paused
from devexplorer.query.kernel.memory.ownership import sum_by_owner
from devexplorer.query.kernel.memory.search import NO_NAME, Found, search
from devexplorer.query.kernel.memory.storages import Storage

T = TypeVar("T")
Places = str | tuple[str, ...] | None

_SMALL_VIEW_RATIO, _SMALL_VIEW_WASTE = 4, 2**20
_LIBRARY_CONSTANT_BYTES = 2**20


def scan(places: Places, pools: Machine, budget: float = math.inf) -> Machine:
    """A `Machine` with the holders on these devices, or on every GPU if `places` is None.

    Its devices have IDs such as "cuda:0" or "cpu". Raises `TooLarge` after `budget` references.
    """
    return scan_for(lambda _found: None, places, pools, budget)[0]


def scan_for(
    extract: Callable[[Found], T],
    places: Places,
    pools: Machine,
    budget: float = math.inf,
    *,
    skims: bool = False,
) -> tuple[Machine, T]:
    """Like `scan`, and also return what `extract` computes from the live objects."""
    with gc_paused(), log.timed("the search for holders"):
        unavailable = UnavailableLog()
        places = (places,) if isinstance(places, str) else places
        found = search(places, pools, budget, unavailable, skims=skims)
        found = found._replace(storages=[s for s in found.storages if not _is_library_constant(s)])
        machine = Machine(
            holders=_holders(found),
            shares=_shares(found),
            roles=role_totals(found.storages),
            live_arrays=live_arrays(found),
            unavailable=unavailable.records(),
        )
        return machine, extract(found)


def _is_library_constant(storage: Storage) -> bool:
    """Whether it is one of the small tables and constants that libraries keep on the CPU."""
    is_small = storage.place == HOST and storage.bytes < _LIBRARY_CONSTANT_BYTES
    return is_small and storage.best.route.start.kind == "other"


def _holders(found: Found) -> tuple[Holder, ...]:
    rows: dict[object, Holder] = {}
    is_hidden = found.hidden_test()
    for storage in (*found.storages, *found.host_results):
        row, graph = _holder(storage, is_hidden(storage)), storage.best.route.graph_of
        key: object = id(storage)
        if graph is not None:
            key = (graph, row.device, row.role, row.hidden)
            size = row.bytes + (rows[key].bytes if key in rows else 0)
            row = replace(
                row, bytes=size, shape=(), dtype=None, small_view=False, keeps_graph=False
            )
        rows[key] = row
    # By length before text, so that [2] comes before [10].
    return tuple(sorted(rows.values(), key=lambda row: (-row.bytes, len(row.path), row.path)))


def _holder(storage: Storage, hidden: bool) -> Holder:
    route, ref = storage.best.route, storage.best.ref
    # A view keeps its base alive, so count only the views that the user can name as in use.
    named = [view.ref for view in storage.views if view.route.is_named] or [ref]
    used = sum(size for _, size in {(other.address, other.bytes) for other in named})
    return Holder(
        device=ref.place,
        path=route.description,
        root=route.start.kind,
        variable=route.start.owner,
        bytes=storage.bytes,
        framework=ref.framework,
        shape=ref.shape,
        dtype=ref.dtype,
        small_view=storage.bytes >= max(used * _SMALL_VIEW_RATIO, used + _SMALL_VIEW_WASTE),
        keeps_graph=any(other.keeps_graph for other in named),
        hidden=hidden,
        role=storage.role,
    )


def _by_place(storages: list[Storage]) -> dict[str, list[Storage]]:
    return {place: list(its) for place, its in groupby(storages, key=lambda s: s.place)}


def _shares(found: Found) -> tuple[Share, ...]:
    shares = [s for item in _by_place(found.storages).items() for s in _shares_on(*item, found)]
    shares.sort(key=lambda s: (-s.alone_bytes - s.shared_bytes, -s.alone_bytes, s.variable))
    return tuple(shares)


def _shares_on(place: str, storages: list[Storage], found: Found) -> Iterator[Share]:
    owners, nobody = [*found.owners, ("other", NO_NAME)], 1 << len(found.owners)
    sizes, counts, activations = Counter[int](), Counter[int](), Counter[int]()
    for storage in storages:
        mask = storage.owners or nobody
        sizes[mask] += storage.bytes
        counts[mask] += 1
        activations[mask] += storage.bytes * (storage.role == "activation")
    alone = {mask.bit_length() - 1: size for mask, size in sizes.items() if mask.bit_count() == 1}
    sums = (sum_by_owner(amounts, len(owners)) for amounts in (sizes, counts, activations))
    for n, ((kind, name), size, count, active) in enumerate(zip(owners, *sums, strict=True)):
        if count:
            yield Share(place, name, kind, alone.get(n, 0), size - alone.get(n, 0), count, active)


def role_totals(storages: Iterable[Storage]) -> tuple[RoleTotal, ...]:
    sizes = Counter[tuple[str, Role]]()
    for storage in storages:
        sizes[storage.place, storage.role] += storage.bytes
    ordered = sorted(sizes, key=lambda key: (key[0], ROLES.index(key[1])))
    return tuple(RoleTotal(*key, sizes[key]) for key in ordered)


def live_arrays(found: Found) -> tuple[LiveArrays, ...]:
    is_hidden, error = found.hidden_test(), found.last_error_mask()
    return tuple(
        LiveArrays(
            place,
            time.time(),
            bytes=sum(storage.bytes for storage in storages),
            storages=len(storages),
            hidden_bytes=sum(storage.bytes for storage in storages if is_hidden(storage)),
            last_error_bytes=sum(s.bytes for s in storages if error and s.owners == error),
        )
        for place, storages in _by_place(found.storages).items()
    )
