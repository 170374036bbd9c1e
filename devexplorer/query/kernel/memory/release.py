"""Drops the notebook's hidden references, and measures what that frees."""

import gc
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import psutil

from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.failure import Group, Keeper
from devexplorer.model.identity import HOST, cuda_id
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import Unavailable, UnavailableLog
from devexplorer.query.kernel.actions import perform
from devexplorer.query.kernel.memory.allocators import read_allocators
from devexplorer.query.kernel.memory.groups import find_groups
from devexplorer.query.kernel.memory.keepers import find_keepers
from devexplorer.query.kernel.memory.models import KeptModel
from devexplorer.query.kernel.memory.release_plan import Plan, plan_release
from devexplorer.query.kernel.memory.roots import HANDLED_ERROR, LAST_ERROR
from devexplorer.query.kernel.memory.scan import scan_for
from devexplorer.query.kernel.memory.search import NO_NAME, Found
from devexplorer.query.kernel.memory.storages import Storage
from devexplorer.query.kernel.state import initialized_driver
from devexplorer.resolver.loader import c_library

# Resident memory may grow by the first meanwhile, or lose the second in other garbage.
_GROWTH_BYTES, _GARBAGE_BYTES = 2**20, 16 * 2**20
_ROUNDING_BYTES = (512, 2**20)  # that torch may add to a small block, and to a large one
_Advice = tuple[list[Keeper], Group | None]


class Remains(NamedTuple):
    """The holders and allocators, with what could be let go of."""

    machine: Machine
    keepers: list[Keeper]
    group: Group | None


class Freed(NamedTuple):
    """What a release freed, or in a dry run would free."""

    reference_bytes: int
    cache_bytes: int
    dropped: tuple[str, ...]
    kept: tuple[KeptModel, ...]
    ends_debugging: bool
    unnamed_bytes: int
    handled_bytes: int
    remains: Remains
    problem: str | None = None
    predicted_bytes: int = 0
    unavailable: tuple[Unavailable, ...] = ()  # what these figures leave out


def release(
    place: str | None, *, dry_run: bool, keep_models: bool = True, ran_out: bool = False
) -> Freed:
    """If the last error `ran_out` of memory, it goes even where that frees nothing yet."""
    unavailable = UnavailableLog()
    before, used_before = _read_pools(place, unavailable)

    def predict(found: Found) -> tuple[Plan, int, int, _Advice]:
        plan, dying = plan_release(found, keep_models=keep_models, ran_out=ran_out)
        advice = _advice(found) if dry_run else ([], None)
        return plan, sum(s.bytes for s in dying), _releasable_cache(dying, before), advice

    found, (plan, reference_bytes, cache_bytes, advice) = scan_for(predict, place, before)
    freed = Freed(
        reference_bytes=reference_bytes,
        cache_bytes=cache_bytes,
        dropped=plan.dropped,
        kept=tuple(plan.kept),
        ends_debugging=LAST_ERROR in plan.dropped,
        handled_bytes=sum(s.alone_bytes for s in found.shares if s.variable == HANDLED_ERROR),
        unnamed_bytes=sum(s.alone_bytes for s in found.shares if s.variable == NO_NAME),
        remains=_remains(found, before, advice),
        unavailable=(*found.unavailable, *unavailable.records()),
    )
    if dry_run:
        return freed

    resident = _resident_bytes() if place == HOST else 0
    plan.carry_out()
    gc.collect()
    problem = None
    try:
        perform("empty_cache", place, unavailable)
    except DevExplorerError as error:  # the references are gone all the same, so report them
        problem = str(error)
    after, used_after = _read_pools(place, unavailable)
    fall = resident - _resident_bytes() if place == HOST else used_before - used_after
    left, advice = scan_for(_advice, place, after)
    deallocated, uncached = _changes(before, after)
    # What no allocator counts was freed only if it is gone and the memory in use has fallen.
    vanished = _total_bytes(found) - _total_bytes(left)
    return freed._replace(
        reference_bytes=max(deallocated, _confirmed(vanished, fall - uncached)),
        cache_bytes=uncached,
        remains=_remains(left, after, advice),
        problem=problem,
        predicted_bytes=freed.reference_bytes,
        unavailable=(*found.unavailable, *unavailable.records()),
    )


def _confirmed(vanished: int, fall: int) -> int:
    """As much of the bytes whose arrays are gone as a fall in the memory in use bears out."""
    if fall >= vanished - _GROWTH_BYTES:
        return max(vanished, 0)
    return fall if fall > _GARBAGE_BYTES else 0


def _releasable_cache(storages: list[Storage], pools: Machine) -> int:
    """By how much the caches will fall. A segment goes back only once nothing in it is alive."""
    dying, rounding = Counter[int](), Counter[int]()
    for storage in storages:
        dying[id(storage.segment)] += storage.bytes
        rounding[id(storage.segment)] += _ROUNDING_BYTES[storage.bytes > _ROUNDING_BYTES[1]]
    total = 0
    for pool in pools.allocators:
        fall = pool.releasable_bytes or 0
        for segment in () if pool.expandable else pools.segments:
            if (segment.device, segment.framework) == (pool.device, pool.framework) and (
                freed := dying[id(segment)]
            ):
                alive = segment.size_bytes - segment.cached_bytes - freed
                goes = alive <= rounding[id(segment)] and segment.pool != "private"
                fall += segment.cached_bytes if goes else -freed
        total += max(fall, 0)
    return total


def _advice(found: Found) -> _Advice:
    """Of the large groups, first one whose deletion loses no model."""
    groups = [group for group in find_groups(found, found.storages) if group.function is None]
    large = (group for group in groups if group.bytes >= groups[0].bytes / 4)
    return find_keepers(found), min(large, key=lambda g: g.weight_bytes > 0, default=None)


def _remains(found: Machine, pools: Machine, advice: _Advice) -> Remains:
    return Remains(replace(found, allocators=pools.allocators, segments=pools.segments), *advice)


def _changes(before: Machine, after: Machine) -> tuple[int, int]:
    """By how much the allocators' allocated bytes fell, and their cached bytes."""
    now = {(pool.device, pool.framework): pool for pool in after.allocators}
    deallocated = uncached = 0
    for old in before.allocators:
        emptied = replace(old, allocated_bytes=0, reserved_bytes=0)
        new = now.get((old.device, old.framework), emptied)
        deallocated += old.allocated_bytes - new.allocated_bytes
        uncached += max(old.cached_bytes - new.cached_bytes, 0)
    return deallocated, uncached


def _total_bytes(found: Machine) -> int:
    return sum(total.bytes for total in found.live_arrays)


def _resident_bytes() -> int:
    """The process's resident memory, once glibc has given back the small blocks that it keeps."""
    with suppress(AttributeError):  # another C library
        c_library().malloc_trim(0)
    return int(psutil.Process().memory_info().rss)


def _read_pools(place: str | None, unavailable: UnavailableLog) -> tuple[Machine, int]:
    """The allocators in a place, and the bytes in use on its cards."""
    with initialized_driver(unavailable) as contexts:
        if place == HOST:
            return Machine(), 0
        pools = read_allocators(imported_adapters(unavailable), contexts)
    used = contexts.used_bytes.items() if contexts else ()
    here = Machine(
        allocators=tuple(pool for pool in pools.allocators if place in (None, pool.device)),
        segments=tuple(segment for segment in pools.segments if place in (None, segment.device)),
    )
    return here, sum(size for ordinal, size in used if place in (None, cuda_id(ordinal)))
