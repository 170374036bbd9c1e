"""The Processes tab. It shows arguments only where they cannot be saved in the notebook."""

from typing import Any

from devexplorer.api.sources import DataSource
from devexplorer.model.records import Machine
from devexplorer.render.html import devices
from devexplorer.render.sections import Pane, Section
from devexplorer.widgets import colab
from devexplorer.widgets.tabs.base import Tab


class ProcessesTab(Tab):
    """Colab and nbconvert save every widget's state. Under nbconvert, the view count is 0."""

    def __init__(self, section: Section) -> None:
        super().__init__(section)
        self._data_source = DataSource(Machine())
        self.widget._view_count = 0
        self.widget.observe(self._on_view_count, "_view_count")

    def draw(self, pane: Pane, data_source: DataSource) -> None:
        self._data_source = data_source
        arguments = bool(self.widget._view_count) and not colab.is_here()
        self.panes[pane].value = devices.processes(data_source.machine, arguments=arguments)

    def _on_view_count(self, _change: Any) -> None:
        self.tick(self._data_source)
