"""The public `Explorer` widget, and how it is displayed in a notebook."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any

import ipywidgets as w
from IPython.display import publish_display_data

from devexplorer.api.snapshot import Snapshot, machine_of
from devexplorer.api.sources import LiveSource, ReplaySource, source_for
from devexplorer.query.kernel.namespace import shell
from devexplorer.render.html.templating import stylesheet
from devexplorer.widgets.bar import BarController
from devexplorer.widgets.controller import ExplorerController
from devexplorer.widgets.live_view import LiveView
from devexplorer.widgets.ticker import TICKER

_VIEW = "application/vnd.jupyter.widget-view+json"


class Explorer(w.VBox):  # type: ignore[misc]
    """The widget that `dx.explore()` returns. It replaces any open explorer in the same `slot`."""

    children: tuple[Any, ...]
    _panel: Any = None  # if it is docked

    def __init__(
        self, source: Snapshot | None, slot: Hashable = None, *, compact: bool = False
    ) -> None:
        if source is not None:
            machine_of(source)  # raises for anything but a snapshot, before any widget is created
        super().__init__(_view_count=0)  # None would tell the browser not to count
        try:
            self._controller = self._bar(source) if compact else ExplorerController(self, source)
        except BaseException:  # an interrupt, mostly
            self.close()
            raise
        # The static output is hidden for as long as this widget is alive to hide it.
        self._static_class = f"dx-static-{self.model_id}"
        hide = f"<style>.{self._static_class} {{ display: none }}</style>"
        self.children = (*self.children, w.HTML(str(stylesheet("widget", "layers")) + hide))
        self.add_class("dx")
        TICKER.add(self._controller, slot or self.model_id)

    def _bar(self, given: Snapshot | None) -> LiveView:
        return BarController(self, LiveSource() if given is None else source_for(machine_of(given)))

    def snapshot(self) -> Snapshot:
        """Return a snapshot of what the explorer shows, with up to five minutes of samples.

        >>> explorer = dx.explore(dx.demo("h100"))
        >>> explorer.snapshot().devices["name"].tolist()
        ['NVIDIA H100 80GB HBM3']
        >>> explorer.close()
        """
        data_source = self._controller.data_source
        if isinstance(data_source, ReplaySource):
            return Snapshot(data_source.recording)
        return Snapshot(replace(data_source.machine, next_try_at=None))

    def close(self) -> None:
        """Stop updating. A static copy of the view stays in the notebook.

        >>> dx.explore(dx.demo("h100")).close()
        """
        if self.comm is not None and hasattr(self, "_controller"):
            self._controller.close()
        super().close()

    def _live_output(self) -> dict[str, object]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {_VIEW: view}

    def _ipython_display_(self, **_options: Any) -> None:
        publish_display_data(self._controller.static_output(f"dx-paired {self._static_class}"))
        if self.comm is not None and hasattr(shell(), "kernel"):
            publish_display_data({**self._live_output(), "text/plain": ""})

    def __repr__(self) -> str:
        return repr(self.snapshot())


def explore(source: Snapshot | None = None, *, compact: bool = False) -> Explorer:
    """Return a widget that shows this machine's GPUs live, or shows the snapshot `source`.

    With `compact=True`, it shows only one line for each GPU that this process can use. Call the
    widget's `snapshot()` to get its data, and `close()` to stop it.

    >>> explorer = dx.explore(dx.demo("dgx1-v100"))
    >>> len(explorer.snapshot().devices)
    8
    >>> explorer.close()
    """
    cell = running_cell()
    slot = cell and (cell, next(_calls_in(shell().execution_count)))
    return Explorer(source, slot, compact=compact)


def running_cell() -> str | None:
    """The id of the running cell, if the front end sends it."""
    request = getattr(shell(), "parent_header", None) or {}
    cell: str | None = request.get("metadata", {}).get("cellId")
    return cell


@lru_cache(maxsize=1)
def _calls_in(_execution: int) -> Iterator[int]:
    """Numbers the explorers of one run of a cell, so that its next run replaces each in turn."""
    return count()
