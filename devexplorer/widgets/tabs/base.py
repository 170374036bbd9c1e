"""What every tab does."""

from typing import Any, ClassVar

import ipywidgets as w

from devexplorer.api.sources import DataSource
from devexplorer.render.html import templating as html


class Tab:
    """A column of panes, each named after its template. An unchanged pane is not sent again.

    Those in `ticking` are drawn every second, and the others when the whole machine was read.
    """

    title: ClassVar[str]
    templates: ClassVar[tuple[str, ...]] = ()
    ticking: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        self.panes = {name: w.HTML() for name in self.templates}
        self.widget: Any = w.VBox(list(self.panes.values()))

    def show(self, data_source: DataSource) -> None:
        self._draw(data_source, [name for name in self.templates if name not in self.ticking])
        self.tick(data_source)

    def tick(self, data_source: DataSource) -> None:
        self._draw(data_source, list(self.ticking))

    def _draw(self, data_source: DataSource, names: list[str]) -> None:
        for name in names:
            self.panes[name].value = html.pane(name, data_source.machine, motion=data_source.mode)
