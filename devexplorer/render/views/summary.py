"""A device's main specifications, computed from its properties."""

from collections.abc import Iterator
from functools import partial

from devexplorer.analysis import hardware_facts
from devexplorer.model import units
from devexplorer.model.records import Device, Machine, Property

SUMMARY = "Summary"
# What torch and SYCL call each number format of another vendor's device.
_DECLARED_FORMATS = {"FP64": "has_fp64", "FP16": "has_fp16", "BF16": "has_bfloat16_conversions"}


def summary(machine: Machine, device: Device) -> Iterator[Property]:
    """Each specification that is known, as a property with no source."""
    capability = hardware_facts.capability_of(device)
    number = partial(_number, machine, device)
    total = device.telemetry.memory_total_bytes
    specs = {
        "SMs": _sms(number("MULTIPROCESSOR_COUNT"), capability),
        "Xe cores": number("gpu_subslice_count"),
        "Compute units": number("multi_processor_count"),
        "Memory": total and units.size(total),
        "Memory bandwidth": _bandwidth(machine, device),
        "Caches": _caches(machine, device),
        "Compute capability": _capability(capability, machine.value(device.id, "architecture")),
        "Number formats": ", ".join(_formats(machine, device, capability)),
    }
    return (Property(device.id, SUMMARY, name, "", str(v)) for name, v in specs.items() if v)


def _number(machine: Machine, device: Device, *names: str) -> int:
    """The first of some properties that is a number, or 0."""
    values = (machine.value(device.id, name) for name in names)
    return next((value for value in values if isinstance(value, int)), 0)


def _sms(count: int, capability: tuple[int, ...]) -> str:
    cores = count * hardware_facts.cores_per_sm(capability)
    return f"{count} ({cores:,} CUDA cores)" if cores else str(count or "")


def _bandwidth(machine: Machine, device: Device) -> str:
    """Twice the clock times the bus width. This formula does not apply to integrated GPUs."""
    number = partial(_number, machine, device)
    kilohertz = number("MEMORY_CLOCK_RATE") or number("max_memory_clock_mhz") * 1000
    per_second = 2 * kilohertz * 1000 * number("GLOBAL_MEMORY_BUS_WIDTH") / 8
    is_known = per_second and not device.unified_memory
    return f"up to {per_second / 1e9:,.0f} GB/s" if is_known else ""


def _caches(machine: Machine, device: Device) -> str:
    sizes = {
        "L2": _number(machine, device, "L2_CACHE_SIZE", "L2_cache_size"),
        "shared memory per SM": _number(machine, device, "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
    }
    return ", ".join(f"{units.size(size)} {name}" for name, size in sizes.items() if size)


def _capability(capability: tuple[int, ...], architecture: object) -> str:
    if len(capability) != 2:
        return ""
    names = filter(None, (f"sm_{capability[0]}{capability[1]}", architecture))
    return f"{capability[0]}.{capability[1]} ({', '.join(map(str, names))})"


def _formats(machine: Machine, device: Device, capability: tuple[int, ...]) -> list[str]:
    if capability:
        return hardware_facts.number_formats(capability)
    declared = [name for name, key in _DECLARED_FORMATS.items() if machine.value(device.id, key)]
    return sorted([*declared, "FP32"], key=lambda name: name[2:], reverse=True) if declared else []
