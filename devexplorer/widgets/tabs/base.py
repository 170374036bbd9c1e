"""A tab that shows the panes of its section."""

from typing import Any

import ipywidgets as w

from devexplorer.api.sources import DataSource, LiveSource
from devexplorer.render.html import devices, header, memory
from devexplorer.render.sections import Output, Pane, Section, sections_for
from devexplorer.widgets import parts
from devexplorer.widgets.pieces import Blocks, LayeredTable

_IN_PIECES: dict[Pane, Any] = {
    devices.overview: LayeredTable,
    devices.processes: LayeredTable,
    memory.breakdown: Blocks,
}


class Tab:
    """An HTML widget for each pane, so that one that has not changed is not sent again."""

    def __init__(self, section: Section) -> None:
        self.section = section
        self.panes: dict[Pane, Any] = {}
        self.subtabs: Any = None
        self._ticking: list[Pane] = []
        self._age = w.HTML() if section.dated else None
        self.widget: Any = w.VBox([*self._build(section), *filter(None, [self._age])])

    def _build(self, section: Section) -> list[Any]:
        above = [
            self.panes.setdefault(pane, _IN_PIECES.get(pane, w.HTML)()) for pane in section.panes
        ]
        below = [self.panes.setdefault(pane, w.HTML()) for pane in section.notes]
        self._ticking += section.panes[:1] if section.ticking else ()
        pages = {}
        for inner in sections_for(Output.WIDGET, section.subsections):
            column = self._build(inner)
            pages[inner.title] = column[0] if len(column) == 1 else w.VBox(column)
        if not pages:
            return [*above, *below]
        self.subtabs = parts.tabs(pages)
        return [*above, self.subtabs, *below]

    def show(self, data_source: DataSource) -> None:
        """Draw everything, since the whole machine was read."""
        for pane in self.panes:
            if pane not in self._ticking:
                self.draw(pane, data_source)
        self.tick(data_source)

    def tick(self, data_source: DataSource) -> None:
        """Draw what changes from second to second."""
        for pane in self._ticking:
            self.draw(pane, data_source)
        if self._age:
            is_live = isinstance(data_source, LiveSource)
            self._age.value = header.age(data_source.machine, is_live=is_live)

    def draw(self, pane: Pane, data_source: DataSource) -> None:
        self.panes[pane].value = pane(data_source.machine)
