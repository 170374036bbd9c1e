"""The peer heatmaps, as tables with tooltips or as matplotlib figures."""

import base64
from typing import Any

import ipywidgets as w

from devexplorer.analysis.peers import KINDS
from devexplorer.api.feeds import Feed
from devexplorer.model.records import Machine
from devexplorer.render import html
from devexplorer.render.heatmap import Heatmap, peer_heatmap
from devexplorer.widgets import parts
from devexplorer.widgets.tabs.base import Tab

_FIGURE_DPI = 144


class Peers(Tab):
    title = "Peers"

    def __init__(self) -> None:
        super().__init__()
        self._machine = Machine()
        self._drawn: dict[str, tuple[Heatmap, bool]] = {}
        self._pages = {name: w.HTML() for name in (*KINDS, "affinity")}
        self._as_figure = w.Checkbox(description="As a matplotlib figure", indent=False)
        self._as_figure.observe(self._draw_heatmaps, "value")
        pages = {name.capitalize(): page for name, page in self._pages.items()}
        self.widget.children = (parts.tabs(pages), self._as_figure)

    def show(self, feed: Feed) -> None:
        self._machine = feed.machine
        self._pages["affinity"].value = html.pane("affinity", feed.machine)
        self._draw_heatmaps()

    def _draw_heatmaps(self, _change: Any = None) -> None:
        for kind in KINDS:
            heatmap = peer_heatmap(self._machine, kind)
            as_figure = self._as_figure.value and len(heatmap.labels) > 1
            if self._drawn.get(kind) != (heatmap, as_figure):
                self._drawn[kind] = heatmap, as_figure
                self._pages[kind].value = (
                    _image(heatmap) if as_figure else html.pane("heatmap", self._machine, kind=kind)
                )
        paired = any(len(heatmap.labels) > 1 for heatmap, _ in self._drawn.values())
        self._as_figure.layout.display = None if paired else "none"


def _image(heatmap: Heatmap) -> str:
    from devexplorer.render.figures import heatmap_figure, png

    figure = heatmap_figure(heatmap)
    data = base64.b64encode(png(figure, _FIGURE_DPI)).decode()
    style = f"width:{figure.get_figwidth():.1f}in;max-width:100%"
    return f'<img alt="{heatmap.title}" style="{style}" src="data:image/png;base64,{data}">'
