"""Clears old outputs, tracebacks and caches, and measures how much memory that frees."""

import gc
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import psutil

from devexplorer.frameworks import imported_adapters
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.failure import Group, ResultOwner
from devexplorer.model.identity import HOST, cuda_id
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import Unavailable, UnavailableLog
from devexplorer.query.kernel.actions import perform
from devexplorer.query.kernel.memory.allocators import read_allocators
from devexplorer.query.kernel.memory.groups import find_groups
from devexplorer.query.kernel.memory.models import KeptModel
from devexplorer.query.kernel.memory.path_starts import HANDLED_ERROR
from devexplorer.query.kernel.memory.release_plan import Plan, plan_release
from devexplorer.query.kernel.memory.result_owners import find_result_owners
from devexplorer.query.kernel.memory.scan import scan_for
from devexplorer.query.kernel.memory.search import NO_NAME, Found
from devexplorer.query.kernel.memory.storages import Storage
from devexplorer.query.kernel.state import initialized_driver
from devexplorer.resolver.loader import c_library

# Noise in resident memory: how much it may grow meanwhile, and how much other garbage may free.
_GROWTH_BYTES, _GARBAGE_BYTES = 2**20, 16 * 2**20
_ROUNDING_BYTES = (512, 2**20)  # the most that PyTorch adds to a small and a large block
_Advice = tuple[list[ResultOwner], Group | None]


class Freed(NamedTuple):
    """What a release freed, or in a dry run would free."""

    reference_bytes: int
    cache_bytes: int
    dropped: tuple[str, ...]
    kept: tuple[KeptModel, ...]
    unnamed_bytes: int
    handled_bytes: int
    remaining: Machine  # the holders and allocators afterwards
    advice: _Advice
    problem: str | None = None
    predicted_bytes: int = 0
    unavailable: tuple[Unavailable, ...] = ()  # what these figures leave out


def release(
    place: str | None, *, dry_run: bool, keep_models: bool = True, ran_out: bool = False
) -> Freed:
    """If the last error `ran_out` of memory, clear its traceback even if that frees nothing yet."""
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
        handled_bytes=sum(s.alone_bytes for s in found.shares if s.variable == HANDLED_ERROR),
        unnamed_bytes=sum(s.alone_bytes for s in found.shares if s.variable == NO_NAME),
        remaining=replace(found, allocators=before.allocators, segments=before.segments),
        advice=advice,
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
    except DevExplorerError as error:  # the references are already cleared, so still report them
        problem = str(error)
    after, used_after = _read_pools(place, unavailable)
    fall = resident - _resident_bytes() if place == HOST else used_before - used_after
    left, advice = scan_for(_advice, place, after)
    deallocated, uncached = _changes(before, after)
    # Memory outside the allocators counts as freed only if the measured use has fallen too.
    vanished = sum(a.bytes for a in found.live_arrays) - sum(a.bytes for a in left.live_arrays)
    return freed._replace(
        reference_bytes=max(deallocated, _confirmed(vanished, fall - uncached)),
        cache_bytes=uncached,
        remaining=replace(left, allocators=after.allocators, segments=after.segments),
        advice=advice,
        problem=problem,
        predicted_bytes=freed.reference_bytes,
        unavailable=(*found.unavailable, *unavailable.records()),
    )


def _confirmed(vanished: int, fall: int) -> int:
    """How many of the `vanished` bytes the measured `fall` in memory use confirms."""
    if fall >= vanished - _GROWTH_BYTES:
        return max(vanished, 0)
    return fall if fall > _GARBAGE_BYTES else 0


def _releasable_cache(storages: list[Storage], pools: Machine) -> int:
    """Predict how much cache will be released. Only a segment with nothing in use can be."""
    dying, rounding = Counter[int](), Counter[int]()
    for storage in storages:
        dying[id(storage.segment)] += storage.bytes
        rounding[id(storage.segment)] += _ROUNDING_BYTES[storage.bytes > _ROUNDING_BYTES[1]]
    total = 0
    for pool in pools.allocators:
        fall = pool.releasable_bytes or 0
        for segment in () if pool.expandable else pools.segments:
            if pool.has(segment) and (freed := dying[id(segment)]):
                alive = segment.size_bytes - segment.cached_bytes - freed
                goes = alive <= rounding[id(segment)] and segment.pool != "private"
                fall += segment.cached_bytes if goes else -freed
        total += max(fall, 0)
    return total


def _advice(found: Found) -> _Advice:
    """What the user could free next. Prefer a large group whose deletion loses no model."""
    groups = [group for group in find_groups(found, found.storages) if group.function is None]
    large = (group for group in groups if group.bytes >= groups[0].bytes / 4)
    return find_result_owners(found), min(large, key=lambda g: g.weight_bytes > 0, default=None)


def _changes(before: Machine, after: Machine) -> tuple[int, int]:
    """How much the allocated bytes fell, and how much the cached bytes fell."""
    now = {(pool.device, pool.framework): pool for pool in after.allocators}
    deallocated = uncached = 0
    for old in before.allocators:
        emptied = replace(old, allocated_bytes=0, reserved_bytes=0)
        new = now.get((old.device, old.framework), emptied)
        deallocated += old.allocated_bytes - new.allocated_bytes
        uncached += max(old.cached_bytes - new.cached_bytes, 0)
    return deallocated, uncached


def _resident_bytes() -> int:
    """The process's resident memory, after glibc has released the small blocks that it caches."""
    with suppress(AttributeError):  # another C library
        c_library().malloc_trim(0)
    return int(psutil.Process().memory_info().rss)


def _read_pools(place: str | None, unavailable: UnavailableLog) -> tuple[Machine, int]:
    """The allocators on a device (or on all GPUs), and the bytes in use there."""
    with initialized_driver(unavailable) as contexts:
        if place == HOST:
            return Machine(), 0
        pools = read_allocators(imported_adapters(unavailable), contexts)
    used = contexts.used_bytes.items() if contexts else ()
    allocators = tuple(pool for pool in pools.allocators if place in (None, pool.device))
    segments = tuple(segment for segment in pools.segments if place in (None, segment.device))
    here = Machine(allocators=allocators, segments=segments)
    return here, sum(size for ordinal, size in used if place in (None, cuda_id(ordinal)))
