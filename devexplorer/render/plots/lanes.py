"""A trace's lanes, computed for the exact pixels that they are drawn on."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter

from devexplorer.analysis.profile.intervals import Array, Intervals
from devexplorer.model.records import Machine
from devexplorer.model.work import Lane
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

COLORS = {"kernel": "#2a7de1", "copy": "#009e73", "pageable copy": "#d55e00", "memset": "#8b949e"}
_PALEST = 0.15  # so that a brief kernel in a long trace still shows
_ROWS = [0, 1, 1, 1, 1, 1, 0]  # of the image, for each lane: a bar and its margins


class _LanesImage(AxesImage):
    """A pixel has the color of what took most of its time, and is paler the more it idled."""

    def __init__(self, axes: Axes, lanes: list[dict[str, Intervals]]) -> None:
        super().__init__(axes, interpolation="nearest", origin="lower", zorder=1, in_layout=False)
        self._lanes, self._own_axes = lanes, axes
        self._fit()

    def _fit(self) -> None:
        low, high = sorted(self._own_axes.get_xlim())
        edges = np.linspace(low, high, max(round(self._own_axes.bbox.width), 1) + 1)
        bars = [_pixels(lane, edges) for lane in self._lanes]
        self.set_data([bar * (1, 1, 1, shown) for bar in bars for shown in _ROWS])
        self.set_extent((low, high, -0.5, len(bars) - 0.5))

    def draw(self, renderer: RendererBase, *arguments: Any) -> None:
        self._fit()
        super().draw(renderer, *arguments)


def _pixels(lane: dict[str, Intervals], edges: Array) -> Array:
    shares = np.array([times.between(edges) for times in lane.values()]) / (edges[1] - edges[0])
    pixels: Array = to_rgba_array([COLORS[title] for title in lane])[shares.argmax(axis=0)]
    busy = shares.sum(axis=0)
    pixels[:, 3] = np.where(busy > 1e-9, busy.clip(_PALEST, 1).round(2), 0)
    return pixels


def _by_title(lane: Lane) -> dict[str, Intervals]:
    titles = np.array(["pageable copy" if a.pageable else a.kind for a in lane.activities])
    starts = np.array([activity.start_seconds for activity in lane.activities])
    ends = np.array([activity.end_seconds for activity in lane.activities])
    return {t: Intervals(starts[titles == t], ends[titles == t]) for t in COLORS}


def lanes_figure(machine: Machine, *, titled: bool = True) -> Figure:
    lanes, labels = [lane for lane in machine.profile.lanes if lane.activities], machine.labels()
    height = min(0.9 + 0.32 * max(len(lanes), 2), 30)
    figure = blank_figure((WIDTH_INCHES, height), formatting.source_name(machine), titled=titled)
    times = [_by_title(lane) for lane in lanes]
    drawn = [(title, each) for lane in times for title, each in lane.items() if len(each.starts)]
    start = min((each.starts[0] for _, each in drawn), default=0)
    end = max((each.ends[-1] for _, each in drawn), default=0)
    if end <= start:
        return draw_message(figure, "No kernel or copy was traced.")
    axes, margin = figure.subplots(), (end - start) / 200
    several = len({lane.device for lane in lanes}) > 1
    names = [f"{labels[lane.device]} " * several + lane.name[:40] for lane in lanes]
    axes.set_yticks(range(len(lanes)), names, **PLAIN)
    axes.set(xlim=(start - margin, end + margin), ylim=(len(lanes) - 0.5, -0.5))
    axes.add_image(_LanesImage(axes, times))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: f"{at * 1000:,.10g}"))
    axes.set_xlabel("Milliseconds (paler where the stream was partly idle)", size=8, color=INK)
    style_axes(axes, "")
    axes.grid(False, axis="y")
    titles = [title for title in COLORS if title in dict(drawn)]
    add_legend(axes, [Patch(color=COLORS[title], label=title) for title in titles])
    return figure
