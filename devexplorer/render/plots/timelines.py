"""Figures along time: a recording's telemetry and the watched cells."""

import math
from itertools import groupby
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from devexplorer.analysis.profile import cells, trace
from devexplorer.analysis.profile.summary import devices_of_interest
from devexplorer.model.records import Machine, Sample
from devexplorer.model.work import CHILDREN_MEMORY, PROCESS_MEMORY
from devexplorer.render import formatting
from devexplorer.render.plots.figures import (
    INK,
    PLAIN,
    WIDTH_INCHES,
    add_legend,
    blank_figure,
    draw_message,
    style_axes,
)

_GIB = 2**30
_BLUE, _ORANGE, _GREEN = "#2a7de1", "#e69f00", "#009e73"
_PINK, _RED, _GRAY = "#cc79a7", "#d55e00", "#8b949e"


class _Panel(NamedTuple):
    unit: str
    scale: float
    lines: dict[str, tuple[str, str]]


_PANELS = (
    _Panel(
        "Memory, GiB",
        _GIB,
        {
            "memory_used_bytes": ("whole GPU", _GRAY),
            PROCESS_MEMORY: ("this process", _BLUE),
            CHILDREN_MEMORY: ("child processes", _GREEN),
        },
    ),
    _Panel(
        "Load, %",
        1,
        {
            "utilization_percent": ("utilization", _GRAY),
            "sm_active_percent": ("SMs active", _BLUE),
            "tensor_active_percent": ("tensor cores", _GREEN),
            "dram_bandwidth_percent": ("memory bandwidth", _PINK),
        },
    ),
    _Panel("Power, W", 1, {"power_watts": ("1 s average", _RED)}),
    _Panel("Clock, MHz", 1, {"sm_clock_mhz": ("SM", _BLUE), "memory_clock_mhz": ("memory", _PINK)}),
)
_STAIRS = {
    "card_bytes": ("whole GPU", _GRAY),
    "process_bytes": ("this process", _ORANGE),
    "reserved_bytes": ("reserved", _GREEN),
    "allocated_bytes": ("allocated", _BLUE),
}


def timeline_figure(machine: Machine, *, titled: bool = True) -> Figure:
    devices = devices_of_interest(machine)
    across = min(len(devices), 2) or 1
    down = math.ceil(len(devices) / across) or 1
    figure = blank_figure(
        (WIDTH_INCHES + 1.5 * (across - 1), 4.2 * down),
        formatting.source_name(machine),
        titled=titled,
    )
    if not (machine.span and machine.samples):
        return draw_message(figure, "This recording has no samples.")
    grid = figure.subplots(
        len(_PANELS) * down, across, sharex=True, squeeze=False, height_ratios=[3, 3, 2, 2] * down
    )
    for position in range(down * across):
        row, column = divmod(position, across)
        stack = grid[row * len(_PANELS) : (row + 1) * len(_PANELS), column]
        if position >= len(devices):
            for axes in stack:
                axes.set_axis_off()
            continue
        samples = [sample for sample in machine.samples if sample.device == devices[position].id]
        for axes, panel in zip(stack, _PANELS, strict=True):
            _draw_panel(axes, panel, samples, machine.span.started_at)
            if position == across - 1:
                add_legend(axes)
        stack[0].set_title(
            formatting.device_title(devices[position]),
            loc="left",
            fontsize=9,
            color=INK,
            **PLAIN,
        )
    for axes in grid[-1]:
        axes.set_xlabel("Seconds", fontsize=8, color=INK)
    return figure


def _draw_panel(axes: Axes, panel: _Panel, samples: list[Sample], start: float) -> None:
    highest = 100.0 if "utilization_percent" in panel.lines else 0.0
    for field, (title, color) in panel.lines.items():
        points = [
            (s.time - start, v / panel.scale) for s in samples if (v := s.value(field)) is not None
        ]
        if points:
            axes.plot(*zip(*points, strict=True), color=color, label=title, **_stroke(field))
            highest = max(highest, *(value for _, value in points))
    if not axes.lines:
        axes.text(
            0.5,
            0.5,
            "not reported",
            transform=axes.transAxes,
            ha="center",
            va="center",
            fontsize=8,
            color=INK,
        )
    for (low, high), reasons in _throttled(samples):
        named = "sm_clock_mhz" in panel.lines
        label = f"throttled: {reasons}" if named else None
        axes.axvspan(low - start, high - start, color=_ORANGE, alpha=0.15, linewidth=0, label=label)
    axes.set_ylim(0, highest * 1.08 or 1)
    axes.margins(x=0)
    style_axes(axes, panel.unit)


def _stroke(field: str) -> dict[str, Any]:
    """A line's style. A total is broad and pale, so that it shows under its part."""
    is_total = field in ("memory_used_bytes", "card_bytes", "reserved_bytes")
    return {"linewidth": 4.5, "alpha": 0.45} if is_total else {"linewidth": 1.4}


def _throttled(samples: list[Sample]) -> list[tuple[trace.Interval, str]]:
    ends = [sample.time for sample in (*samples[1:], *samples[-1:])]
    runs = groupby(zip(samples, ends, strict=True), lambda pair: pair[0].telemetry.throttle_reasons)
    spans = [(list(run), ", ".join(reasons)) for reasons, run in runs if reasons]
    return [((run[0][0].time, run[-1][1]), reasons) for run, reasons in spans]


def staircase_figure(machine: Machine, *, titled: bool = True) -> Figure:
    runs = machine.cells
    figure = blank_figure((WIDTH_INCHES, 2.8), formatting.source_name(machine), titled=titled)
    if not runs:
        return draw_message(figure, "No cells have been watched yet. Run %gpu watch first.")
    axes = figure.subplots()
    edges = [position - 0.5 for position in range(len(runs) + 1)]
    for size, (title, color) in _STAIRS.items():
        totals = [cells.total(run.after, size) for run in runs]
        if any(totals) or size == "allocated_bytes":
            heights = [math.nan if total is None else total / _GIB for total in totals]
            axes.stairs(heights, edges, baseline=None, color=color, label=title, **_stroke(size))
    numbers = {position: str(run.number or "") for position, run in enumerate(runs)}
    axes.xaxis.set_major_locator(MaxNLocator(25, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: numbers.get(at, "")))
    axes.set_xlabel("After cell", fontsize=8, color=INK)
    axes.set_ylim(bottom=0)
    axes.margins(x=0)
    style_axes(axes, "Memory, GiB")
    add_legend(axes)
    return figure
