"""The memory breakdown: splits each device's memory into parts that add up to its total."""

from collections import defaultdict
from typing import NamedTuple

from devexplorer.model.memo import remember_last
from devexplorer.model.records import Device, Machine, Process
from devexplorer.model.unavailable import ALLOCATOR, ARRAYS, GRAPHS, PROCESSES

RESERVE = "driver reserve"
OTHERS = "other processes"
THIS_PROCESS = "this process"
LIVE = "live arrays"
UNREACHABLE = "allocated, not reachable"
ALLOCATED = "allocated"
REMAINDER = "context and unattributed"
UNLISTED = "used, owner unknown"
HOST = "host and other use"
FREE = "free"


class Entry(NamedTuple):
    part: str
    bytes: int | None


def cache_part(framework: str) -> str:
    return f"{framework} cache"


def breakdown(machine: Machine, device: Device, *, split: bool = True) -> list[Entry]:
    """Split a device's memory into parts that add up to its total.

    A part of unknown size is None, and its bytes count toward `UNLISTED`. This process is a single
    part, unless `split` is true and the process has a context on the device.
    """
    now = device.telemetry
    others, ours = _process_bytes(machine, device)
    parts = [Entry(THIS_PROCESS, ours)]
    if ours is None and is_from_allocators(machine, device):
        sizes = [pool.reserved_bytes for pool in machine.allocators if pool.device == device.id]
        parts = [Entry(THIS_PROCESS, sum(sizes) if sizes else None)]
    if split and device.id in machine.with_context():
        parts = _allocator_parts(machine, device)
        attributed = sum(size or 0 for _, size in parts)
        parts.append(Entry(REMAINDER, None if ours is None else max(ours - attributed, 0)))
    left = now.memory_used_bytes
    entries = [] if device.unified_memory else [Entry(RESERVE, now.memory_reserved_bytes)]
    for part, size in (Entry(OTHERS, others), *parts):
        if size is not None and left is not None:
            size = min(size, left)  # they were read a moment apart
            left -= size
        entries.append(Entry(part, size))
    rest = HOST if device.unified_memory else UNLISTED
    return [*entries, Entry(rest, left), Entry(FREE, now.memory_free_bytes)]


def is_from_allocators(machine: Machine, device: Device) -> bool:
    """Whether Windows manages the memory, so that only the allocators know this process's use."""
    return machine.value(device.id, "driver_model") in ("WDDM", "MCDM")


def _process_bytes(machine: Machine, device: Device) -> tuple[int | None, int | None]:
    """The bytes that other processes use on a device, and the bytes that this process uses."""
    ids, processes = _families(machine.devices, machine.processes)[device.id]
    ours = [process.memory_bytes for process in processes if process.origin == "this kernel"]
    others = [process.memory_bytes for process in processes if process.origin != "this kernel"]
    unlisted = any((key, PROCESSES) in machine.reasons() for key in ids)
    # In a container, this process has a context but no row: it is listed under the host's PID.
    if unlisted or (ids & machine.with_context() and not ours):
        return None, None
    return _total(others), _total(ours)


@remember_last
def _families(
    devices: tuple[Device, ...], processes: tuple[Process, ...]
) -> dict[str, tuple[set[str], list[Process]]]:
    """For each device, the IDs of the device and its slices, and the processes on any of them."""
    ids = {device.id: {device.id} for device in devices}
    for device in devices:
        if device.parent in ids:
            ids[device.parent].add(device.id)
    running = defaultdict(list)
    for process in processes:
        running[process.device].append(process)
    return {key: (own, [p for each in own for p in running[each]]) for key, own in ids.items()}


def _total(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _allocator_parts(machine: Machine, device: Device) -> list[Entry]:
    pools = [pool for pool in machine.allocators if pool.device == device.id]
    allocated = sum(pool.allocated_bytes for pool in pools)
    live = next((found.bytes for found in machine.live_arrays if found.device == device.id), None)
    if machine.unavailable_about(ARRAYS, GRAPHS):  # unread arrays would look unreachable
        live = None
    failures = machine.unavailable_about(ALLOCATOR)
    unread = [Entry(failure.field, None) for failure in failures if failure.device == device.id]
    if unread and not pools:
        return unread
    if live is None and allocated:
        parts = [Entry(ALLOCATED, allocated)]
    else:
        parts = [Entry(LIVE, live or 0), Entry(UNREACHABLE, max(allocated - (live or 0), 0))]
    caches = [Entry(cache_part(pool.framework), pool.cached_bytes) for pool in pools]
    return [*parts, *caches, *unread]
