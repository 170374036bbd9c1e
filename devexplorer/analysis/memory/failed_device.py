"""Finds the device on which an error ran out of memory, and notes how it stood."""

from devexplorer.analysis.memory import ledger
from devexplorer.model.failure import ErrorFigures, MemoryFailure, Neighbour
from devexplorer.model.records import Device, Machine

_NEARLY_FULL = 0.05


def failure_on(machine: Machine, figures: ErrorFigures) -> MemoryFailure | None:
    """The error with its device's pools and processes; None if no device can have raised it."""
    device = _device(machine, figures)
    if device is None or not (total := device.telemetry.memory_total_bytes):
        return None
    free = device.telemetry.memory_free_bytes or 0
    if figures.is_indirect and free > total * _NEARLY_FULL:
        return None
    private = (s for s in machine.segments if s.device == device.id and s.pool == "private")
    return MemoryFailure(
        device=device.id,
        figures=figures,
        total_bytes=total,
        free_bytes=free,
        pools=tuple(pool for pool in machine.allocators if pool.device == device.id),
        private_bytes=sum(segment.cached_bytes for segment in private),
        others_bytes=dict(ledger.ledger(machine, device))[ledger.OTHERS],
        neighbour=_neighbour(machine, device),
    )


def _device(machine: Machine, figures: ErrorFigures) -> Device | None:
    """The device that the error names, or else the kernel's fullest."""
    visible = machine.numbered() or [d for d in machine.devices if d.ordinal is not None]
    # TensorFlow numbers only the devices that it was told to use.
    if figures.ordinal is not None and figures.framework != "tensorflow":
        return next((device for device in visible if device.ordinal == figures.ordinal), None)
    candidates = [device for device in visible if device.id in machine.with_context()] or visible
    return min(candidates, key=lambda d: d.telemetry.memory_free_bytes or 0, default=None)


def _neighbour(machine: Machine, device: Device) -> Neighbour | None:
    here = [process for process in machine.processes if process.device == device.id]
    ours = {process.user for process in here if process.origin == "this kernel"}
    others = (process for process in here if process.origin != "this kernel")
    largest = max(others, key=lambda process: process.memory_bytes or 0, default=None)
    if largest is None or not largest.memory_bytes:
        return None
    is_own = largest.user is not None and largest.user in ours
    return Neighbour(largest.pid, largest.memory_bytes, is_own, largest.user, largest.notebook)
