"""The values, colors and explanations in the Overview's rows."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

from devexplorer.analysis.memory import breakdown
from devexplorer.analysis.profile import bottleneck
from devexplorer.analysis.profile.bottleneck import Reading
from devexplorer.model.records import GPM_FIELDS, Device, Machine
from devexplorer.model.units import size
from devexplorer.render.formatting import cuda_name, gpm_line, process_name

SPARK_SAMPLES = 60
_CACHED = "unused memory that the framework holds for reuse"
# The color and the explanation of each part of the memory breakdown.
_PARTS = {
    breakdown.RESERVE: ("#8b949e", "reserved by the driver, and never available"),
    breakdown.OTHERS: ("#e69f00", ""),
    breakdown.THIS_PROCESS: ("#2a7de1", ""),
    breakdown.LIVE: ("#2a7de1", "tensors and autograd graphs that Python holds; see Holders"),
    breakdown.ALLOCATED: ("#2a7de1", "tensors, autograd graphs and library workspaces"),
    breakdown.UNREACHABLE: ("#d55e00", "held by C or C++ code, such as library workspaces"),
    breakdown.REMAINDER: ("#5b5bb0", "the CUDA context, loaded CUDA kernels and other allocators"),
    breakdown.UNLISTED: ("#b58bc4", "the driver does not report which process holds this"),
    breakdown.HOST: (
        "#b58bc4",
        "the GPU shares memory with the CPU; the page cache counts as free",
    ),
    breakdown.FREE: ("transparent", ""),
    breakdown.cache_part("torch"): ("#7ccbe8", _CACHED),
    breakdown.cache_part("cupy"): ("#009e73", _CACHED),
    breakdown.cache_part("jax"): ("#d8cb3c", "JAX holds its memory pool until the process exits"),
}
_UNDER_WDDM = {
    breakdown.OTHERS: "Windows manages this memory, and does not report it for each process",
    breakdown.THIS_PROCESS: "the memory that the frameworks in this process have reserved",
    breakdown.UNLISTED: "the desktop, other programs and the CUDA context of this process",
}
_OTHER_CACHE = ("#8fd3b6", _CACHED)
_MEANINGS = {
    bottleneck.IDLE: "The GPU is running almost no work",
    bottleneck.WAITING: "The GPU is idle for part of the time, waiting for work from the CPU",
    bottleneck.BUSY: "The GPU is running work, but does not report how fully it is used",
    bottleneck.FEW_SMS: "The work is too small to fill the GPU: few of its SMs are active",
    bottleneck.MEMORY_BOUND: "GPU memory bandwidth is the bottleneck",
    bottleneck.TENSOR_BOUND: "The tensor cores are the bottleneck",
    bottleneck.SMS_BUSY: "The GPU is busy, mostly without using the tensor cores",
}
_NAMED_PROCESSES = 4


class Slice(NamedTuple):
    part: str
    bytes: int | None
    percent: float
    color: str


def color_of(part: str) -> str:
    return _PARTS.get(part, _OTHER_CACHE)[0]


def memory_slices(machine: Machine, device: Device, *, split: bool = True) -> tuple[Slice, ...]:
    total = device.telemetry.memory_total_bytes
    return tuple(
        Slice(part, count, 100 * count / total if count and total else 0, color_of(part))
        for part, count in breakdown.breakdown(machine, device, split=split)
    )


def explain_part(machine: Machine, device: Device, part: str) -> str:
    if part in _UNDER_WDDM and breakdown.is_from_allocators(machine, device):
        return _UNDER_WDDM[part]
    if part == breakdown.OTHERS:
        family = {device.id, *(d.id for d in machine.devices if d.parent == device.id)}
        others = [p for p in machine.processes if p.device in family and p.origin != "this kernel"]
        others.sort(key=lambda process: process.memory_bytes or 0, reverse=True)
        named = [f"{process_name(p)} {size(p.memory_bytes)}" for p in others[:_NAMED_PROCESSES]]
        return ", ".join(named + ["…"] * (len(others) > _NAMED_PROCESSES))
    if reason := machine.reasons().get((device.id, part)):
        return f"could not be read, so this memory is counted as unattributed: {reason}"
    return _PARTS.get(part, _OTHER_CACHE)[1]


class Row(NamedTuple):
    """One device's row in the Overview or the bar."""

    device: Device
    name: str | None
    badge: tuple[str, str, str]
    slices: tuple[Slice, ...]
    sparkline: list[str]
    bottleneck: Reading | None
    counters: str


def rows(machine: Machine, devices: list[Device]) -> list[Row]:
    history = defaultdict(list)
    for sample in machine.samples[-SPARK_SAMPLES * len(machine.devices) :]:
        history[sample.device].append(sample.telemetry.utilization_percent)
    names: dict[str | None, str | None] = {device.id: device.name for device in machine.devices}
    return [
        Row(
            device,
            _short_name(device, names.get(device.parent)),
            ordinal_badge(machine, device),
            memory_slices(machine, device, split=False),
            _sparkline(history[device.id][-SPARK_SAMPLES:]),
            _bottleneck(device),
            gpm_line({name: getattr(device.telemetry, name) for name in GPM_FIELDS}),
        )
        for device in devices
    ]


def _sparkline(percents: list[int | None]) -> list[str]:
    """SVG polylines with the newest value at the right, and a gap for each unknown value."""
    lines, x = [], SPARK_SAMPLES - len(percents)
    for is_known, group in groupby(percents, lambda percent: percent is not None):
        heights = [max(100 - (percent or 0), 0) for percent in group]
        if is_known:  # the line starts one step early, so that a single sample is visible
            lines.append(" ".join(f"{n},{y}" for n, y in enumerate([heights[0], *heights], x)))
        x += len(heights)
    return lines


def _bottleneck(device: Device) -> Reading | None:
    """What limits a device now. The tooltip has no numbers, so that updates do not close it."""
    found = bottleneck.current_bottleneck(device.telemetry)
    return found and Reading(found.verdict, _MEANINGS[found.verdict])


def _short_name(device: Device, parent_name: str | None) -> str | None:
    """A device's name. A MIG slice or tile omits its GPU's name, which is in the row above."""
    if parent_name and device.name == parent_name and not device.is_cuda:
        return "tile"
    return device.name and device.name.removeprefix(f"{parent_name} ")


def ordinal_badge(machine: Machine, device: Device) -> tuple[str, str, str]:
    """The text, tone and tooltip for "cuda:N" or "hidden"."""
    if device.ordinal is None:
        return cuda_name(device), "plain", machine.reasons().get((device.id, "ordinal"), "unknown")
    users = "PyTorch, CuPy and JAX" if device.is_cuda else "PyTorch"
    return cuda_name(device), "accent", f"The device's number in {users}"


def legend(rows: list[Row]) -> dict[str, str]:
    """The color of each part that is wide enough to see."""
    return {part.part: part.color for row in rows for part in row.slices if part.percent >= 0.1}
