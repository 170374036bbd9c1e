"""Where each device's memory is."""

from devexplorer.widgets.tabs.base import Tab


class Memory(Tab):
    title = "Memory"
    templates = ("memory",)
    ticking = ("memory",)
