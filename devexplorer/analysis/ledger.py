"""Where each device's memory is, as parts that add up to its total."""

from typing import NamedTuple

from devexplorer.model.records import Device, Machine

RESERVE = "driver reserve"
THIS_PROCESS = "this process"
OTHERS = "other processes"
UNLISTED = "used, no process listed"
HOST = "host and other use"
FREE = "free"


class Entry(NamedTuple):
    part: str
    bytes: int | None


def ledger(machine: Machine, device: Device) -> list[Entry]:
    """A part of unknown size is None, and its bytes are then inside the unlisted part."""
    now = device.telemetry
    owners = {device.id, *(other.id for other in machine.devices if other.parent == device.id)}
    processes = [process for process in machine.processes if process.device in owners]
    listed = not any(g.device in owners and g.field == "processes" for g in machine.unavailable)
    sizes = {
        part: _total([p.memory_bytes for p in processes if (p.origin == "this kernel") == ours])
        for part, ours in ((OTHERS, False), (THIS_PROCESS, True))
    }
    if not listed or _hidden_among_others(machine, owners):
        sizes = dict.fromkeys(sizes)
    left = now.memory_used_bytes
    entries = [] if device.unified_memory else [Entry(RESERVE, now.memory_reserved_bytes)]
    for part, size in sizes.items():
        if size is not None and left is not None:
            size = min(size, left)  # the two were read a moment apart
            left -= size
        entries.append(Entry(part, size))
    rest = HOST if device.unified_memory else UNLISTED
    return [*entries, Entry(rest, left), Entry(FREE, now.memory_free_bytes)]


def _total(sizes: list[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _hidden_among_others(machine: Machine, owners: set[str]) -> bool:
    """The kernel has a context here, but the driver lists it under the host's PID."""
    has_context = any(
        c.device in owners and c.state in ("active", "failed") for c in machine.contexts
    )
    origins = {process.origin for process in machine.processes if process.device in owners}
    return has_context and "this kernel" not in origins
