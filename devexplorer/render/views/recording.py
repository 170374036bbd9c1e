"""A recording in words, for its HTML and its text alike."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from devexplorer.analysis.lookup import why_no_devices
from devexplorer.analysis.profile import trace
from devexplorer.analysis.profile.load import read_recording
from devexplorer.analysis.profile.summary import devices_of_interest, summary
from devexplorer.model import units
from devexplorer.model.records import GPM_FIELDS, Device, Machine
from devexplorer.model.work import MISSED_SAMPLES
from devexplorer.render import formatting
from devexplorer.render.text.machine import columns, printable
from devexplorer.render.views.overview import problems

EMPTY_TRACE = "No kernel or copy was traced: this process ran none, or another profiler took them."
TOP_KERNELS = 8
_TITLES = {
    "process_peak_memory_bytes": "Peak memory",
    "process_net_memory_bytes": "Net memory",
    "card_peak_memory_bytes": "Peak memory",
    "card_net_memory_bytes": "Net memory",
    "energy_joules": "Energy",
    "mean_power_watts": "Mean power",
    "peak_power_watts": "Peak power",
    "throttled_seconds": "Throttled",
    "mean_utilization_percent": "Utilisation",
}
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::native::|std::")


class Row(NamedTuple):
    title: str
    text: str
    scope: str
    method: str


def rows(machine: Machine, device: Device) -> list[Row]:
    """The wall time is in the heading, and the GPM counters have a line of their own."""
    found = []
    for _, name, value, scope, method in summary(machine, device):
        if allocator := re.fullmatch(r"(.*)_(peak|net)_allocated_bytes", name):
            title = f"{allocator[2].capitalize()} in {allocator[1].replace('_', ' ')}"
        elif (title := _TITLES.get(name, "")) == "":
            continue
        found.append(Row(title, units.measure(name, value, signed="net_" in name), scope, method))
    return found


def counters(machine: Machine, device: Device) -> str:
    means = {f.name.removeprefix("mean_"): f for f in summary(machine, device)}
    if line := formatting.gpm_line({name: means[name].value for name in GPM_FIELDS}):
        return f"Means for the whole card: {line}"
    return f"No figures for SMs, tensor cores or DRAM: {means['sm_active_percent'].method}."


def heading(machine: Machine) -> str:
    span = machine.span
    if span is None:
        return ""
    ending = "" if span.ending == "finished" else f", {span.ending}"
    return f"{units.duration(span.wall_seconds)} of wall time{ending}"


def notes(machine: Machine) -> Iterator[str]:
    if machine.span and machine.span.thinned:
        yield (
            "Of so long a recording only each stretch's extremes are kept. Means are of all"
            " readings."
        )
    if left_out := len(machine.devices) - len(devices_of_interest(machine)):
        yield (
            f"{left_out} more, which this kernel did not use, {'is' if left_out == 1 else 'are'} in"
            " the recording's tables."
        )


def faults(machine: Machine) -> list[str]:
    hole = machine.reasons().get((None, MISSED_SAMPLES))
    return problems(machine) * bool(machine.devices) + (
        [f"There is a hole: {hole}."] if hole else []
    )


def trace_warnings(machine: Machine) -> Iterator[str]:
    if machine.trace is None:
        return
    if machine.trace.disturbed:
        yield "Another profiler started. Only one can run, so the trace ends there or earlier."
    if machine.trace.dropped:
        kept = sum(len(lane.activities) for lane in machine.lanes)
        yield (
            f"{machine.trace.dropped:,} later records were dropped; these figures are of the first"
            f" {kept:,}."
        )
    if machine.trace.unfinished:
        yield f"{machine.trace.unfinished:,} kernels or copies had not ended, and are left out."
    if copies := trace.pageable_copies(machine.lanes):
        size = units.size(sum(copy.bytes or 0 for copy in copies))
        took = units.duration(sum(copy.duration_seconds for copy in copies))
        yield (
            f"{units.count(len(copies), 'copy', 'copies')} ({size}, {took}) used pageable memory, "
            "which is slower than pinned memory and holds up the caller."
        )


def device_shares(machine: Machine) -> Iterator[str]:
    for device in machine.devices:
        if lanes := [lane for lane in machine.lanes if lane.device == device.id]:
            seconds, busy, overlap = trace.concurrency(lanes)
            yield (
                f"{device.label} was busy for {units.share(busy, seconds)} of the "
                f"{units.duration(seconds)} from its first record to its last; two or more "
                f"streams overlapped for {units.share(overlap, seconds)}."
            )


def short_name(kernel: str) -> str:
    return _NOISE.sub("", kernel)


def as_text(machine: Machine) -> str:
    lines = [f"{formatting.source_name(machine)} · {heading(machine)}"]
    if not machine.devices:
        lines.append(why_no_devices(machine))
    sections = ["\n".join(map(printable, lines))]
    for device in devices_of_interest(machine):
        reading = read_recording(machine, device.id) or "its load is unknown"
        table = columns(("Figure", "Value", "Of", "How"), rows(machine, device))
        above, below = f"{device.label}: {reading}", counters(machine, device)
        sections.append(f"{printable(above)}\n{table}\n{printable(below)}")
    if machine.lanes:
        labels = machine.labels()
        lanes = [
            (
                labels[lane.device],
                lane.name,
                len(lane.activities),
                units.duration(trace.busy_seconds(lane)),
            )
            for lane in machine.lanes
        ]
        kernels = [
            (units.duration(total.total_seconds), total.calls, short_name(total.name)[:90])
            for total in trace.top_kernels(machine.lanes)[:TOP_KERNELS]
        ]
        sections.append(columns(("Device", "Stream", "Records", "Busy"), lanes))
        sections.append(columns(("Time", "Calls", "Kernel"), kernels))
    elif machine.trace:
        sections.append(EMPTY_TRACE)
    remarks = (*faults(machine), *device_shares(machine), *trace_warnings(machine), *notes(machine))
    return "\n\n".join(filter(None, [*sections, "\n".join(map(printable, remarks))]))
