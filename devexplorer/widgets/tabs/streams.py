"""The kernel's contexts and streams, and how long ago they were read."""

from devexplorer.widgets.tabs.base import Tab


class Streams(Tab):
    title = "Streams"
    templates = ("streams", "age")
    ticking = ("age",)
