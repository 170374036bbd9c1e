"""Decides which devices may be measured, and which copy represents each pair."""

from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import PROCESSES
from devexplorer.model.work import ARRIVED, Transfer

_CONTEXT_BYTES = 2 * 2**30  # at most, with its kernels and libraries
_DISPLAY_BYTES = 2**30
_DESKTOP_BYTES = 3 * 2**30  # more, for what Windows' own programs hold: the driver gives no sizes
_LEAST_BYTES = 64 * 2**20  # any context takes more
_IDLE_PERCENT, _DESKTOP_PERCENT = 10, 50


def used_by_another(machine: Machine, device: Device) -> str | None:
    """The evidence that someone else is using a device, if there is any."""
    listed = [process for process in machine.processes if process.device == device.id]
    here = [process for process in listed if not machine.is_desktop_program(process)]
    others = [process for process in here if process.origin != "this kernel"]
    has_context = any(c.device == device.id and c.state != "inactive" for c in machine.contexts)
    maybe_ours = has_context and len(here) == 1 and here[0].origin != "this machine"
    if others and not maybe_ours:  # in a container, this process may be listed under a host PID
        return f"PID {others[0].pid} is using {device.label}"
    has_desktop = machine.is_windows() and len(here) < len(listed)  # which may hide a job or a game
    if here and not others and not has_desktop:
        return None
    used = None if device.unified_memory else device.telemetry.memory_used_bytes
    if used is None:
        if (device.id, PROCESSES) in machine.reasons():
            return f"the driver does not report whether another process is using {device.label}"
        return None
    ours = sum(pool.reserved_bytes for pool in machine.allocators if pool.device == device.id)
    desktop = _DESKTOP_BYTES if has_desktop else 0
    if used > desktop + (ours + _CONTEXT_BYTES if has_context else _DISPLAY_BYTES):
        return f"another process appears to be using memory on {device.label}"
    load = device.telemetry.utilization_percent or 0
    if has_desktop and load > _DESKTOP_PERCENT:
        return f"another program is keeping {device.label} busy"
    busy = load > _IDLE_PERCENT and used > _LEAST_BYTES
    if busy and not (has_context or listed):
        return f"{device.label} is busy with a process that the driver does not list"
    return None


def headline_transfers(machine: Machine) -> dict[tuple[str | None, str | None], Transfer]:
    """For each pair, what a program would get: pinned memory, and peer access if it is offered."""
    chosen = {
        (t.device, t.peer): t
        for t in machine.transfers
        if t.route not in ("pageable", "peer access on")
    }
    for direct in (t for t in machine.transfers if t.route == "peer access on"):
        staged = chosen.get((direct.device, direct.peer))
        refused = direct.outcome == "unsupported" and not direct.advertised
        if staged is None or not (refused or direct.outcome == "skipped"):
            chosen[direct.device, direct.peer] = direct
    return chosen


def faults(machine: Machine) -> list[Transfer]:
    """The copies that failed, as opposed to those that the driver never advertised."""
    return [
        transfer
        for transfer in machine.transfers
        if transfer.outcome not in (*ARRIVED, "skipped")
        and (transfer.outcome != "unsupported" or transfer.advertised)
    ]
