"""Stock widgets put together the same way in ipywidgets 7 and 8."""

from collections.abc import Iterator, Mapping
from typing import Any

import ipywidgets as w


def tabs(pages: Mapping[str, Any], widget: Any = None) -> Any:
    """A new Tab widget with these pages, or `widget` with its pages replaced."""
    widget = widget or w.Tab()
    widget.children = tuple(pages.values())
    for position, title in enumerate(pages):
        widget.set_title(position, title)
    widget.selected_index = 0
    return widget


def controls(*children: Any) -> Any:
    return w.HBox(children).add_class("dx-controls")


def family(widget: Any) -> Iterator[Any]:
    """A widget and all that it is made of. ipywidgets keeps each one until it is closed."""
    yield widget
    parts = (getattr(widget, name, None) for name in ("layout", "style", "_panel"))
    for part in (*getattr(widget, "children", ()), *parts):
        if isinstance(part, w.Widget):
            yield from family(part)


def close(widget: Any) -> None:
    for member in list(family(widget)):
        w.Widget.close(member)
