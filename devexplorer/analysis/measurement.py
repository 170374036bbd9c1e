"""Which devices may be measured, and which of a pair's copies speaks for it."""

from devexplorer.model.records import PROCESSES, Device, Machine
from devexplorer.model.work import ARRIVED, Transfer

_IDLE_BYTES = 2**30  # a display or a driver's own use stays below this
_IDLE_PERCENT = 10


def used_by_another(machine: Machine, device: Device) -> str | None:
    """The sign that someone else is at work on a device, if there is one."""
    here = [p for p in machine.processes if p.device == device.id and p.kind != "graphics"]
    others = [process for process in here if process.origin != "this kernel"]
    has_context = any(c.device == device.id and c.state != "inactive" for c in machine.contexts)
    if has_context and len(here) == 1 and here[0].origin != "this machine":
        return None  # the kernel itself, perhaps under the host's PID
    if others:
        return f"PID {others[0].pid} is using {device.label}"
    if has_context or here:
        return None
    now = device.telemetry
    if (now.utilization_percent or 0) > _IDLE_PERCENT and (
        device.id,
        PROCESSES,
    ) in machine.reasons():
        return f"a process that the driver does not list keeps {device.label} busy"
    if not device.unified_memory and (now.memory_used_bytes or 0) > _IDLE_BYTES:
        return f"another process holds memory on {device.label}"
    if now.memory_used_bytes is None and (device.id, PROCESSES) in machine.reasons():
        return f"the driver does not tell whether someone is using {device.label}"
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
    """Copies that went wrong, as opposed to those that were never on offer."""
    return [
        transfer
        for transfer in machine.transfers
        if transfer.outcome not in (*ARRIVED, "skipped")
        and (transfer.outcome != "unsupported" or transfer.advertised)
    ]
