"""Brings a machine's changing values up to date."""

from dataclasses import replace

from devexplorer.model.memo import remember_last
from devexplorer.model.records import TELEMETRY_FIELDS, Device, Machine, Telemetry
from devexplorer.model.unavailable import NVML, PROCESSES, WHOLE_DEVICE, Unavailable

_SHARED_POOL = ("memory_total_bytes", "memory_used_bytes", "memory_free_bytes")


def apply_tick(machine: Machine, tick: Machine) -> Machine:
    """`machine` with the tick's values, and only its samples. A stale value is never kept."""
    failure = tick.failure_of(NVML) or Unavailable(NVML, "NVML no longer lists this device")
    listed = {device.id for device in machine.devices if device.smi_index is not None}
    samples = tuple(sample for sample in tick.samples if sample.device in listed)
    latest = {sample.device: sample.telemetry for sample in samples}
    unavailable = _unavailable_after(machine.unavailable, tick.unavailable, listed)
    for key in sorted(listed - latest.keys()):
        unavailable += tuple(
            Unavailable(field, failure.reason, key, cause=failure.cause)
            for field in (WHOLE_DEVICE, *TELEMETRY_FIELDS)
        )
    devices = (
        _with_telemetry(device, latest.get(device.id) or Telemetry())
        if device.id in listed
        else device
        for device in machine.devices
    )
    return with_shared_pool(
        replace(
            machine,
            taken_at=tick.taken_at or machine.taken_at,
            devices=tuple(devices),
            processes=tuple(process for process in tick.processes if process.device in listed),
            samples=samples,
            unavailable=unavailable,
        )
    )


@remember_last
def _unavailable_after(
    old: tuple[Unavailable, ...], new: tuple[Unavailable, ...], listed: set[str]
) -> tuple[Unavailable, ...]:
    lasting = (unknown for unknown in old if not _is_reread(unknown, listed))
    return *lasting, *(unknown for unknown in new if unknown.device in listed)


def _is_reread(unknown: Unavailable, listed: set[str]) -> bool:
    """Whether each tick finds this out anew."""
    return unknown.device in listed and unknown.subject in (
        WHOLE_DEVICE,
        PROCESSES,
        *TELEMETRY_FIELDS,
    )


def _with_telemetry(device: Device, fresh: Telemetry) -> Device:
    if fresh.memory_total_bytes is None:  # it does not change, and CUDA may have supplied it
        fresh = replace(fresh, memory_total_bytes=device.telemetry.memory_total_bytes)
    return replace(device, telemetry=fresh)


def with_shared_pool(machine: Machine) -> Machine:
    """The machine with the host's memory for each integrated GPU. Page cache counts as free."""
    unified = {device.id for device in machine.devices if device.unified_memory}
    if not unified:
        return machine
    import psutil

    pool = psutil.virtual_memory()
    sizes = (pool.total, pool.total - pool.available, pool.available)
    shared: dict[str, int | None] = dict(zip(_SHARED_POOL, sizes, strict=True))
    shared["memory_reserved_bytes"] = None
    devices = tuple(
        replace(device, telemetry=replace(device.telemetry, **shared))  # type: ignore[arg-type]
        if device.id in unified
        else device
        for device in machine.devices
    )
    unavailable = [
        g for g in machine.unavailable if not (g.device in unified and g.subject in shared)
    ]
    reason = "the GPU shares the host's memory"
    unavailable += [Unavailable("memory_reserved_bytes", reason, key) for key in sorted(unified)]
    return replace(machine, devices=devices, unavailable=tuple(unavailable))
