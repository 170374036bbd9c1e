"""Names, orders and describes a machine's records, for every kind of output."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from devexplorer.model.commands import file_name, program
from devexplorer.model.identity import CUDA_PREFIX, HIP_PREFIX
from devexplorer.model.records import Device, Kernel, Machine, Process, Property
from devexplorer.model.unavailable import REPORT, Unavailable
from devexplorer.model.units import DASH, count, measure, quantity, size
from devexplorer.model.vendors import device_prefix

_GPM_TITLES = {
    "sm_active_percent": "SMs active",
    "sm_occupancy_percent": "occupancy",
    "tensor_active_percent": "tensor cores",
    "dram_bandwidth_percent": "DRAM",
    "pcie_received_bytes_per_second": "PCIe in",
    "pcie_sent_bytes_per_second": "PCIe out",
    "nvlink_received_bytes_per_second": "NVLink in",
    "nvlink_sent_bytes_per_second": "NVLink out",
}


def gpm_line(values: Mapping[str, float | None]) -> str:
    """The GPU's performance counters (GPM) on one line, without links that are nearly idle."""
    parts = [
        f"{title} {measure(name, value)}"
        for name, title in _GPM_TITLES.items()
        if (value := values[name]) is not None and (name.endswith("_percent") or value >= 1e7)
    ]
    return " · ".join(parts)


def property_text(prop: Property) -> str:
    value = prop.value
    if prop.meaning is not None:
        return prop.meaning
    if value is None:
        return DASH
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    if prop.unit == "bytes":
        return size(value)
    if prop.unit == "kHz":
        return quantity(value / 1000, "MHz")
    return quantity(value, prop.unit or "")


def cuda_name(device: Device) -> str:
    if device.ordinal is not None:
        return f"{device_prefix(device.vendor)}:{device.ordinal}"
    return "hidden" if device.hidden else DASH


def device_title(device: Device) -> str:
    """Both of a device's names, as in "GPU5 (cuda:0)", if it has a number in this process."""
    return device.label if device.ordinal is None else f"{device.label} ({cuda_name(device)})"


def device_titles(machine: Machine) -> dict[str | None, str]:
    """`Machine.labels`, with both names for each device."""
    return {**machine.labels(), **{device.id: device_title(device) for device in machine.devices}}


class Order(NamedTuple):
    """The first `usable` of the `devices` are visible. The rest belong to `hidden` GPUs."""

    devices: list[Device]
    usable: int
    hidden: int


def in_order(machine: Machine) -> Order:
    """The devices from `cuda:0` on, and then the hidden ones. MIG slices follow their GPU."""
    families: dict[str, list[Device]] = {}
    for device in machine.devices:
        families.setdefault(device.parent or device.id, []).append(device)

    def first_ordinal(family: list[Device]) -> float:
        return min((d.ordinal for d in family if d.ordinal is not None), default=math.inf)

    usable: list[Device] = []
    hidden: list[Device] = []
    for family in sorted(families.values(), key=lambda f: (not f[0].is_cuda, first_ordinal(f))):
        is_hidden = first_ordinal(family) == math.inf and any(d.hidden for d in family)
        (hidden if is_hidden else usable).extend(family)
    if not usable:
        return Order(hidden, len(hidden), 0)
    return Order(usable + hidden, len(usable), sum(not device.parent for device in hidden))


def processes_in_order(machine: Machine) -> list[Process]:
    """The processes in the order of their devices, with desktop programs last on each device."""
    rank = {device.id: position for position, device in enumerate(in_order(machine).devices)}
    return sorted(machine.processes, key=lambda p: (rank[p.device], machine.is_desktop_program(p)))


def process_kind(machine: Machine, process: Process) -> str | None:
    """What a process is, unless it is a plain compute job."""
    if machine.is_windows() and machine.is_desktop_program(process):
        return "desktop"
    return None if process.kind == "compute" else process.kind


def place_name(place: str) -> str:
    """A device as PyTorch names it: "hip:0" is "cuda:0" there."""
    return place.replace(f"{HIP_PREFIX}:", f"{CUDA_PREFIX}:")


def process_name(process: Process) -> str:
    if process.notebook:
        return f"{process.notebook} (PID {process.pid})"
    words = [word for word in program(process.command or "") if word and word != "-c"]
    name = file_name(words[-1]) if words else process.origin
    return f"{name[:40]} (PID {process.pid})"


def moment(seconds: float | None) -> str:
    pattern = "%Y-%m-%d %H:%M:%S %Z"
    return DASH if seconds is None else time.strftime(pattern, time.localtime(seconds))


def clock(seconds: float) -> str:
    return time.strftime("%H:%M:%S %Z", time.localtime(seconds))


def age(then: float) -> str | None:
    """As in "5 min ago", or None for less than two minutes."""
    seconds = time.time() - then
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return None


def source_name(machine: Machine) -> str:
    """The name shown in every view, so that nobody mistakes a demo or a file for this machine."""
    source = machine.source
    parts = []
    if source.file:
        parts.append(f"File {source.file}")
    if source.demo:
        parts.append(f"Demo {source.demo} ({source.kind})")
    elif source.kind == "report":
        parts.append(f"{'from' if parts else 'Pasted'} {', '.join(source.reports)}")
    elif source.kind != "live":
        parts.append(" ".join((*source.reports, source.kind)).capitalize())
    return ", ".join(parts) or "This machine"


def is_pasted_error(machine: Machine) -> bool:
    """Whether its views should open at the doctor's finding."""
    return machine.source.kind == "report" and bool(machine.errors)


def as_of(machine: Machine) -> str:
    """When a machine was read. A report names no time zone, so its time is shown unchanged."""
    if machine.taken_at and machine.source.kind == "report":
        return time.strftime("as of %Y-%m-%d %H:%M:%S", time.gmtime(machine.taken_at))
    return f"as of {moment(machine.taken_at)}" if machine.taken_at else ""


def report_notes(machine: Machine) -> list[str]:
    """Notes on what had to be left out or inferred while parsing a report."""
    notes = (unknown.reason for unknown in machine.unavailable if unknown.subject == REPORT)
    return [f"{note}." for note in notes] if machine.devices or machine.errors else []


def host_details(machine: Machine) -> list[str]:
    """The host's name and versions, or the size of a cluster."""
    if machine.members:
        gpus = sum(device.parent is None for host in machine.members for device in host.devices)
        return [count(len(machine.members), "host"), count(gpus, "GPU")]
    details = []
    for host in machine.hosts:
        driver = host.driver_version and f"driver {host.driver_version}{_driver_models(machine)}"
        details += [host.name, driver, host.cuda_version and f"CUDA {host.cuda_version}"]
    return list(filter(None, details))


def heading(machine: Machine) -> str:
    return " · ".join([source_name(machine), *host_details(machine)])


def _driver_models(machine: Machine) -> str:
    """Such as " (WDDM)", on Windows."""
    devices = machine.devices if machine.is_windows() else ()
    models = {str(model) for d in devices if (model := machine.value(d.id, "driver_model"))}
    return f" ({', '.join(sorted(models))})" if models else ""


def initialization_state(machine: Machine) -> str:
    """Whether the notebook process has initialized each back end, and its current device."""
    if machine.kernel is None:
        return ""
    current_ids = {context.device for context in machine.contexts if context.current}
    current = [device for device in machine.devices if device.id in current_ids]
    others, states = machine.other_devices(), []
    if not others or len(others) < len(machine.devices):
        title = next((device_title(device) for device in current if device.is_cuda), "not set")
        states.append(_cuda_state(machine, machine.kernel, title))
    if titles := [device_title(device) for device in current if not device.is_cuda]:
        states.append(f"PyTorch has initialized its back end. The current device is {titles[0]}.")
    elif others:
        states.append("PyTorch has not initialized XPU or ROCm.")
    return " ".join(states)


def _cuda_state(machine: Machine, kernel: Kernel, current: str) -> str:
    if kernel.driver_initialized is None:
        reason = machine.reasons().get((None, "driver_initialized"), "no reason was recorded")
        return f"Whether this process has initialized CUDA is unknown: {reason}."
    if kernel.driver_initialized:
        return f"This process has initialized CUDA. The current device is {current}."
    return (
        "This process has not initialized CUDA, so you can still set CUDA_VISIBLE_DEVICES, "
        "and forked workers can use the GPU."
    )


def unreadable(unknown: Unavailable) -> str:
    """A sentence for something that could not be read from a framework, such as "jax arrays"."""
    return f"The {unknown.field} could not be read: {unknown.reason}."


def all_unreadable(machine: Machine, *subjects: str) -> list[str]:
    """That sentence for each framework whose allocator, arrays or the like are unknown."""
    return list(dict.fromkeys(map(unreadable, machine.unavailable_about(*subjects))))
