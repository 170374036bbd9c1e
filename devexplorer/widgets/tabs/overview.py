"""A row for each device, and the table of which is which."""

from devexplorer.widgets.tabs.base import Tab


class Overview(Tab):
    title = "Overview"
    templates = ("overview", "identity")
    ticking = ("overview",)
