"""What every tab does."""

from typing import Any, ClassVar

import ipywidgets as w

from devexplorer.api.sources import Feed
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

    def show(self, feed: Feed) -> None:
        self._draw(feed, [name for name in self.templates if name not in self.ticking])
        self.tick(feed)

    def tick(self, feed: Feed) -> None:
        self._draw(feed, list(self.ticking))

    def _draw(self, feed: Feed, names: list[str]) -> None:
        for name in names:
            self.panes[name].value = html.pane(name, feed.machine, motion=feed.motion)
