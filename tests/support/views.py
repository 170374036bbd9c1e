"""Works the explorer's widgets from inside a kernel, as a user would from the browser."""

import re
import time
from html import unescape

import ipywidgets as w

import devexplorer as dx
from devexplorer.widgets.parts import family

TABLES = (
    "devices",
    "properties",
    "processes",
    "contexts",
    "streams",
    "memory",
    "allocators",
    "allocator_stats",
    "segments",
    "holders",
    "libraries",
    "frameworks",
    "capabilities",
    "entry_points",
    "initialization",
    "checks",
    "samples",
    "unavailable",
)
LATER_TABLES = ("transfers", "hosts", "workers", "odd_ones")  # which the first snapshot files lack


def find(explorer, kind, description=None):
    return next(
        widget
        for widget in family(explorer)
        if type(widget) is kind and (description is None or description == widget.description)
    )


def tab(explorer, title):
    tabs = next(widget for widget in family(explorer) if isinstance(widget, w.Tab))
    return next(
        page for position, page in enumerate(tabs.children) if tabs.get_title(position) == title
    )


def markup(widget):
    return "\n".join(part.value for part in family(widget) if isinstance(part, w.HTML))


def has_failed(explorer):
    """Whether the last update raised an error, which the explorer shows as a notice."""
    return explorer._controller._has_failed


def answer(html):
    """The sentence that opens a view, as plain text."""
    found, *_ = re.findall(r'<p class="dx-answer[^>]*>(.*?)</p>', html)
    return unescape(re.sub("<[^>]*>", "", found))


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def open_every_view():
    snapshot = dx.snapshot()
    for name in (*TABLES, *LATER_TABLES):
        getattr(snapshot, name)._repr_html_()
    for kind in ("link", "access", "atomics", "bandwidth", "latency", "check"):
        snapshot.peers(kind)
        snapshot.plot_peers(kind)._repr_png_()
    repr(snapshot), snapshot._repr_html_()
    dx.doctor()._repr_html_(), dx.holders(), dx.release(dry_run=True), dx.resolve("cuInit")
    with dx.record() as recording:
        dx.cells()
    recording._repr_html_()
    explorer = dx.explore()
    find(explorer, w.Text).value = "memory"
    find(explorer, w.Checkbox, "As a matplotlib figure").value = True
    find(explorer, w.Button, "Refresh").click()
    assert not has_failed(explorer)
    explorer.close()
