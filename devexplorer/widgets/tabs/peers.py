"""The peer heatmaps, as tables with tooltips or as matplotlib figures, and measuring them."""

import threading
from typing import Any

import ipywidgets as w

from devexplorer.analysis.peers import KINDS, MEASURED
from devexplorer.api.measure import MEASURE_LOCK, measured
from devexplorer.api.sources import DataSource, LiveSource
from devexplorer.model.errors import describe_error
from devexplorer.model.records import Machine
from devexplorer.render.html import templating as html
from devexplorer.render.views.heatmap import Heatmap, peer_heatmap
from devexplorer.widgets import parts
from devexplorer.widgets.tabs.base import Tab

_PAGES = (*KINDS, "copies", "affinity")


class Peers(Tab):
    title = "Peers"

    def __init__(self) -> None:
        super().__init__()
        self._data_source = DataSource(Machine())
        self._basis: object = None
        self._drawn: dict[str, tuple[Heatmap, bool]] = {}
        self._pages = {name: w.HTML() for name in _PAGES}
        self._tabs = parts.tabs({name.capitalize(): page for name, page in self._pages.items()})
        self._notes = w.HTML()
        self._as_figure = w.Checkbox(
            description="As a matplotlib figure", indent=False, layout={"width": "auto"}
        )
        self._as_figure.observe(self._draw_heatmaps, "value")
        self._tabs.observe(self._offer_figure, "selected_index")
        self._measure = w.Button(
            description="Measure",
            tooltip="Time and check real copies. This loads the GPUs for a few seconds",
        )
        self._measure.on_click(self._on_measure)
        self._progress = w.IntProgress(layout={"display": "none"})
        controls = parts.controls(self._measure, self._progress, self._as_figure)
        self.widget.children = (self._tabs, self._notes, controls)

    def show(self, data_source: DataSource) -> None:
        is_new, self._data_source = data_source is not self._data_source, data_source
        usable = isinstance(data_source, LiveSource) and data_source.machine.numbered()
        self._measure.layout.display = None if usable else "none"
        self._pages["affinity"].value = html.pane("affinity", data_source.machine)
        self._pages["copies"].value = html.pane("transfers", data_source.machine)
        self._notes.value = html.pane("measured_notes", data_source.machine)
        self._draw_heatmaps()
        if is_new and data_source.machine.source.kind == "report":  # most tell of only one kind
            filled = [
                kind
                for kind in ("link", "bandwidth", "access")
                if not self._drawn[kind][0].why_empty
            ]
            self._tabs.selected_index = _PAGES.index(next(iter(filled), "link"))

    def _draw_heatmaps(self, _change: Any = None) -> None:
        machine = self._data_source.machine
        ends = [(device.label, device.name) for device in machine.devices]
        basis = machine.source, ends, machine.links, machine.transfers, self._as_figure.value
        if basis == self._basis:  # there is a cell for each pair, and they seldom change
            return
        self._basis = basis
        for kind in KINDS:
            heatmap = peer_heatmap(machine, kind)
            as_figure = self._as_figure.value and not heatmap.why_empty
            if self._drawn.get(kind) != (heatmap, as_figure):
                self._drawn[kind] = heatmap, as_figure
                draw = html.heatmap_picture if as_figure else html.heatmap_table
                self._pages[kind].value = draw(heatmap)
        self._offer_figure()

    def _offer_figure(self, _change: Any = None) -> None:
        drawn = self._drawn.get(_PAGES[self._tabs.selected_index or 0])
        self._as_figure.layout.display = None if drawn and not drawn[0].why_empty else "none"

    def _on_measure(self, _button: Any) -> None:
        if isinstance(self._data_source, LiveSource) and MEASURE_LOCK.acquire(blocking=False):
            self._measure.disabled, self._progress.layout.display = True, None
            threading.Thread(
                target=self._run, args=[self._data_source], name="devexplorer-measure", daemon=True
            ).start()

    def _run(self, data_source: LiveSource) -> None:
        def report(done: int, steps: int) -> None:
            self._progress.max, self._progress.value = steps, done

        try:
            machine = data_source.reread()
            result = measured(machine, machine.numbered(), report)
            data_source.reread()
            self.show(self._data_source)
            self._notes.value = html.pane("measured_notes", result)
            self._tabs.selected_index = _PAGES.index(next(iter(MEASURED)))
        except Exception as error:  # noqa: BLE001 (a thread's traceback would land in a cell)
            self._notes.value = html.pane("notice", Machine(), notice=describe_error(error))
        finally:
            MEASURE_LOCK.release()
            if self._measure.comm is not None:  # it may have been closed meanwhile
                self._measure.disabled, self._progress.layout.display = False, "none"
