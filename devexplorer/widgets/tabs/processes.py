"""Who is on each device."""

from devexplorer.widgets.tabs.base import Tab


class Processes(Tab):
    title = "Processes"
    templates = ("processes",)
    ticking = ("processes",)
