"""Colab shows nothing that a thread sends, so there the browser asks for each tick."""

import sys
from collections.abc import Callable
from typing import Any

import ipywidgets as w

from devexplorer.api.sources import TICK_SECONDS


def is_here() -> bool:
    return "google.colab" in sys.modules


def tick_asker(draw: Callable[[], None]) -> Any:
    """A widget that has the browser call `draw` on the main thread, once for each tick."""
    play = w.Play(interval=round(TICK_SECONDS * 1000), max=2**31 - 1, _view_count=0)
    starts_itself = play.has_trait("playing")  # in ipywidgets 7, only a click starts it
    hint = w.HTML('<span class="dx-soft">Click to go live</span>')
    row = w.HBox([play, hint], layout={"align_items": "center"})

    def on_view_count(change: Any) -> None:
        if starts_itself:  # upon a change that one of its views sees
            play.playing = False
            play.playing = bool(change["new"])
        elif change["new"] and play.value:  # the page was reloaded
            play._playing, row.layout.display = False, None

    def on_tick(_change: Any) -> None:
        row.layout.display = "none"
        draw()

    row.layout.display = "none" if starts_itself else None
    play.observe(on_view_count, "_view_count")
    play.observe(on_tick, "value")
    return w.Box([row]).add_class("dx-asker")
