"""Who holds each storage, as records that keep no array alive."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from devexplorer import log
from devexplorer.model.identity import HOST
from devexplorer.model.memory import HIDDEN_ROOTS, ROLES, Holder, LiveArrays, RoleTotal, Share
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.kernel.memory.heap import gc_paused
from devexplorer.query.kernel.memory.ownership import sum_by_owner
from devexplorer.query.kernel.memory.roots import LAST_ERROR
from devexplorer.query.kernel.memory.search import NO_NAME, Found, search
from devexplorer.query.kernel.memory.storages import Storage

T = TypeVar("T")
Places = str | tuple[str, ...] | None

_SMALL_VIEW_RATIO, _SMALL_VIEW_WASTE = 4, 2**20
_LIBRARY_DUST_BYTES = 2**20


def scan(places: Places, pools: Machine, budget: float = math.inf) -> Machine:
    """A machine with the holders in these places, or with None on any GPU.

    Its devices are known as "cuda:N" or "cpu". It raises `TooLarge` past `budget` references.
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
    """`scan`, and what `extract` makes of the objects themselves."""
    with gc_paused(), log.timed("the search for holders"):
        unavailable = UnavailableLog()
        places = (places,) if isinstance(places, str) else places
        found = search(places, pools, budget, unavailable, skims=skims)
        found = found._replace(storages=[s for s in found.storages if not _is_dust(s)])
        machine = Machine(
            holders=_holders(found),
            shares=_shares(found),
            roles=role_totals(found.storages),
            live_arrays=_totals(found),
            unavailable=unavailable.records(),
        )
        return machine, extract(found)


def _is_dust(storage: Storage) -> bool:
    """Whether it is one of the small tables and constants that libraries keep on the host."""
    is_small = storage.place == HOST and storage.bytes < _LIBRARY_DUST_BYTES
    return is_small and storage.best.route.root.kind == "other"


def hidden_test(found: Found) -> Callable[[Storage], bool]:
    """The test for whether only outputs and tracebacks hold a storage."""
    shown = found.mask_of(lambda kind, _name: kind not in HIDDEN_ROOTS)
    return lambda storage: bool(storage.owners) and not storage.owners & shown


def _holders(found: Found) -> tuple[Holder, ...]:
    rows: dict[object, Holder] = {}
    is_hidden = hidden_test(found)
    for storage in (*found.storages, *found.beside):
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
    # A view's base is alive because of the view, so only what the user can name counts as in use.
    named = [view.ref for view in storage.views if view.route.is_named] or [ref]
    used = sum(size for _, size in {(other.address, other.bytes) for other in named})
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
        keeps_graph=any(other.keeps_graph for other in named),
        hidden=hidden,
        role=storage.role,
    )


def _by_place(storages: list[Storage]) -> dict[str, list[Storage]]:
    grouped = defaultdict(list)
    for storage in storages:
        grouped[storage.place].append(storage)
    return grouped


def _shares(found: Found) -> tuple[Share, ...]:
    shares = (
        share
        for place, storages in _by_place(found.storages).items()
        for share in _shares_on(place, storages, found)
    )
    return tuple(
        sorted(shares, key=lambda s: (-s.alone_bytes - s.shared_bytes, -s.alone_bytes, s.variable))
    )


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
    sizes = Counter[tuple[str, str]]()
    for storage in storages:
        sizes[storage.place, storage.role] += storage.bytes
    places = sorted({place for place, _ in sizes})
    return tuple(
        RoleTotal(p, role, sizes[p, role]) for p in places for role in ROLES if sizes[p, role]
    )


def _totals(found: Found) -> tuple[LiveArrays, ...]:
    is_hidden, error = hidden_test(found), ("traceback", LAST_ERROR)
    last_error = 1 << found.owners.index(error) if error in found.owners else None
    return tuple(
        LiveArrays(
            place,
            time.time(),
            bytes=sum(storage.bytes for storage in storages),
            storages=len(storages),
            hidden_bytes=sum(storage.bytes for storage in storages if is_hidden(storage)),
            last_error_bytes=sum(s.bytes for s in storages if s.owners == last_error),
        )
        for place, storages in _by_place(found.storages).items()
    )
