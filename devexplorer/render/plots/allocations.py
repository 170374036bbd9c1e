"""The figure of a recording's allocated bytes, stacked by role."""

from matplotlib.figure import Figure

from devexplorer.analysis.memory.freeing import PLURALS
from devexplorer.model.records import Machine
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
from devexplorer.render.views.roles import COLORS

_PANEL_INCHES = 2.3


def allocations_figure(machine: Machine, *, titled: bool = True) -> Figure:
    timelines = [timeline for timeline in machine.profile.memory_timelines if timeline.series]
    inches = (WIDTH_INCHES, _PANEL_INCHES * max(len(timelines), 1))
    figure = blank_figure(inches, formatting.source_name(machine), titled=titled)
    if not timelines:
        return draw_message(figure, "No allocation was recorded.")
    panels = figure.subplots(len(timelines), sharex=True, squeeze=False)[:, 0]
    for axes, timeline in zip(panels, timelines, strict=True):
        is_large = max(max(each.bytes, default=0) for each in timeline.series) >= 2**30
        unit, scale = ("GiB", 2**30) if is_large else ("MiB", 2**20)
        layers = [[size / scale for size in each.bytes] for each in timeline.series]
        axes.stackplot(
            timeline.seconds,
            layers,
            labels=[PLURALS[each.role] for each in timeline.series],
            colors=[COLORS[each.role] for each in timeline.series],
            step="post",
            linewidth=0,
        )
        # A peak can last for less than a pixel, which only a line shows.
        totals = [sum(sizes) for sizes in zip(*layers, strict=True)]
        axes.step(timeline.seconds, totals, where="post", color=INK, linewidth=0.6)
        moment = "peak" if timeline.failed_bytes is None else "out of memory"
        axes.axvline(timeline.peak_seconds, color=INK, ls=":", linewidth=1, label=moment)
        axes.margins(x=0)
        style_axes(axes, f"Allocated, {unit}")
        add_legend(axes)
        if len(timelines) > 1:
            label = machine.labels()[timeline.device]
            axes.set_title(label, loc="left", fontsize=9, color=INK, **PLAIN)
    panels[-1].set_xlabel("Seconds", fontsize=8, color=INK)
    return figure
