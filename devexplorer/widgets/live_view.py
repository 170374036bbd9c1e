"""What the explorer and the bar share: following a data source, and showing their status."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets as w

from devexplorer import log
from devexplorer.api.sources import KERNEL_STATE, DataSource, LiveSource, ReplaySource
from devexplorer.model.records import Machine
from devexplorer.render import formatting
from devexplorer.render.html import header
from devexplorer.widgets import colab, parts
from devexplorer.widgets.ticker import TICKER
from devexplorer.widgets.user_thread import on_user_thread


class LiveView(ABC):
    """Fills `box`. A subclass places `_status` and `_notice` in it, and draws the rest."""

    is_temporary = False  # shown only while one cell runs, and must not slow that cell

    def __init__(self, box: Any, data_source: DataSource) -> None:
        self._box = box
        self.data_source = data_source
        self._lock = threading.RLock()  # ticks, clicks and cells each draw from their own thread
        self._closed = self._was_seen = self._has_failed = False
        self._updated_at = time.time()
        self._due: set[str] = set()
        self._status, self._notice = w.HTML(), w.HTML()
        self._asker = colab.tick_asker(self._draw_due) if colab.is_here() else None
        box.observe(self._on_view_count, "_view_count")

    @abstractmethod
    def static_output(self, css_class: str) -> dict[str, str]:
        """The output that is saved in the notebook, by MIME type."""

    @abstractmethod
    def _draw_tick(self) -> None:
        """Draw what changes from second to second."""

    @abstractmethod
    def _notice_html(self) -> str:
        """What to show above the view."""

    def _draw_machine(self) -> None:
        """Draw everything, since the whole machine was read."""
        self._draw_tick()

    def _is_paused(self) -> bool:
        return False

    def mode(self) -> str | None:
        """Either "live" or "replay", or None if the view is static, paused or not on screen."""
        unwatched = self._was_seen and not self._box._view_count
        return None if self._closed or self._is_paused() or unwatched else self.data_source.mode

    def set_busy(self, is_busy: bool) -> None:  # noqa: B027 (a view without controls ignores it)
        """Tell the view whether a cell is running."""

    def refresh_kernel_state(self, explicit: bool = False) -> None:
        if isinstance(self.data_source, LiveSource) and not self.is_temporary:
            with self._contained():
                KERNEL_STATE.refresh(explicit=explicit)
            TICKER.wake()

    def update(self, tick: Callable[[], Machine] | None) -> None:
        """Catch up with the last cell, and advance the data source if a tick is due."""
        data_source = self.data_source
        with self._contained():
            reread = isinstance(data_source, LiveSource) and data_source.catch_up()
            if tick and isinstance(data_source, LiveSource):
                data_source.advance(tick())
            elif tick and isinstance(data_source, ReplaySource):
                data_source.advance()
            if reread or (tick and self.mode()):
                with self._lock:
                    self._updated_at = time.time()
                    self._due.add("machine" if reread else "tick")
        if self._may_draw():
            self._draw_due()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            parts.close(self._box)
        TICKER.remove(self)

    def _may_draw(self) -> bool:
        return self._asker is None or threading.current_thread() is threading.main_thread()

    @contextmanager
    def _contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (it would land in the user's running cell)
            reason = log.caught(error, "updating the explorer")
            self._has_failed = True
            text = f"An update failed, so these values may be out of date: {reason}"
            self._notice.value = header.notice(text)

    def _draw_due(self) -> None:
        with self._contained(), self._lock:
            due, self._due = self._due, set()
            if self._closed or not due:
                return
            if "machine" in due or self._has_failed:
                self._draw_all()
            else:
                self._draw_tick()
                self._draw_status()

    def _draw_all(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._has_failed = False
            self._draw_machine()
            self._notice.value = self._notice_html()
            self._draw_status()
            if self._asker:
                self._asker.layout.display = None if self.data_source.mode else "none"

    def _switch_to(self, data_source: DataSource) -> None:
        self.data_source, self._updated_at = data_source, time.time()

    def _shown(self) -> Machine:
        return self.data_source.machine

    def _draw_status(self) -> None:
        if (mode := self.data_source.mode) is None:
            self._status.value = header.status(formatting.as_of(self._shown()))
        elif self._is_paused():
            self._status.value = header.status(f"paused at {formatting.clock(self._updated_at)}")
        else:
            self._status.value = header.status(mode, self._updated_at)

    def _on_view_count(self, change: Any) -> None:
        if self._was_seen and not change["old"]:  # cells may have run while nobody was watching
            on_user_thread(self.refresh_kernel_state)
        self._was_seen = self._was_seen or bool(change["new"])
        TICKER.wake()
