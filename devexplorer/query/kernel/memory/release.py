"""Drops the notebook's hidden references, and measures what that frees."""

import gc
from dataclasses import replace
from typing import NamedTuple

from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import HOST
from devexplorer.model.memory import Allocator
from devexplorer.model.unavailable import Unavailable, UnavailableLog
from devexplorer.query.kernel.actions import perform
from devexplorer.query.kernel.memory.allocators import read_allocators
from devexplorer.query.kernel.memory.roots import HANDLED_ERROR, LAST_ERROR
from devexplorer.query.kernel.memory.scan import NO_NAME, Scan, scan
from devexplorer.query.kernel.state import initialized_driver


class Freed(NamedTuple):
    """What a release freed, or in a dry run would free."""

    reference_bytes: int
    cache_bytes: int
    dropped: tuple[str, ...]
    ends_debugging: bool
    unnamed_bytes: int
    handled_bytes: int
    problem: str | None = None
    predicted_bytes: int = 0
    unavailable: tuple[Unavailable, ...] = ()  # what these figures leave out


def release(place: str | None, *, dry_run: bool) -> Freed:
    found = scan(place)
    references = found.hidden_references
    freed = Freed(
        reference_bytes=sum(total.hidden_bytes for total in found.totals),
        cache_bytes=0,
        dropped=tuple(dict.fromkeys(reference.owner for reference in references)),
        ends_debugging=any(reference.owner == LAST_ERROR for reference in references),
        handled_bytes=sum(s.alone_bytes for s in found.shares if s.variable == HANDLED_ERROR),
        unnamed_bytes=sum(s.alone_bytes for s in found.shares if s.variable == NO_NAME),
    )
    unavailable = UnavailableLog()
    before = _allocators(place, unavailable, detailed=dry_run)
    freed = freed._replace(unavailable=(*found.unavailable, *unavailable.records()))
    if dry_run:
        return freed._replace(cache_bytes=sum(pool.releasable_bytes or 0 for pool in before))
    for reference in references:
        reference.drop()
    gc.collect()
    problem = None
    try:
        perform("empty_cache", place, unavailable)
    except DevExplorerError as error:  # the references are gone all the same, so report them
        problem = str(error)
    after = {
        (pool.device, pool.framework): pool
        for pool in _allocators(place, unavailable, detailed=False)
    }
    deallocated = uncached = 0
    for old in before:
        new = after.get(
            (old.device, old.framework), replace(old, allocated_bytes=0, reserved_bytes=0)
        )
        deallocated += old.allocated_bytes - new.allocated_bytes
        uncached += max(old.cached_bytes - new.cached_bytes, 0)
    # Host arrays, and those outside any pool, have no counter: look at them again instead.
    vanished = _total_bytes(found) - _total_bytes(scan(place))
    reference_bytes = max(deallocated, vanished, 0)
    return freed._replace(
        reference_bytes=reference_bytes,
        cache_bytes=uncached,
        problem=problem,
        unavailable=(*found.unavailable, *unavailable.records()),
        predicted_bytes=freed.reference_bytes,
    )


def _total_bytes(found: Scan) -> int:
    return sum(total.bytes for total in found.totals)


def _allocators(
    place: str | None, unavailable: UnavailableLog, *, detailed: bool
) -> list[Allocator]:
    with initialized_driver(unavailable) as contexts:
        if place == HOST:
            return []
        pools = read_allocators(
            imported_adapters(unavailable), contexts, detailed=detailed
        ).allocators
    return [pool for pool in pools if place in (None, pool.device)]
