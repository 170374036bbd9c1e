"""The bar: a line for each GPU that the notebook process can use."""

from typing import Any

from devexplorer.api.sources import DataSource, LiveSource
from devexplorer.render.html import devices, header
from devexplorer.render.html.static import static_bar
from devexplorer.render.text import machine as text
from devexplorer.widgets.live_view import LiveView
from devexplorer.widgets.pieces import LayeredTable


class BarController(LiveView):
    def __init__(self, box: Any, data_source: DataSource, *, is_temporary: bool = False) -> None:
        super().__init__(box, data_source)
        self.is_temporary = is_temporary
        self._table = LayeredTable().add_class("dx-grow")
        self._notice.add_class("dx-whole")
        box.children = (self._notice, self._table, *filter(None, [self._asker]), self._status)
        box.add_class("dx-slim")
        self._draw_all()

    def static_output(self, css_class: str) -> dict[str, str]:
        machine = self.data_source.machine
        return {"text/html": static_bar(machine, css_class), "text/plain": text.compact(machine)}

    def _notice_html(self) -> str:
        if isinstance(self.data_source, LiveSource):
            return ""
        return header.source_and_time(self.data_source.machine, timed=False)

    def _draw_tick(self) -> None:
        self._table.value = devices.compact(self.data_source.machine)
