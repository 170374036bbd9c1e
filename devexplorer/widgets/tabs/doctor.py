"""The findings, and the facts behind them."""

from devexplorer.widgets import parts
from devexplorer.widgets.tabs.base import Tab


class Doctor(Tab):
    title = "Doctor"
    templates = ("findings", "initialisation", "frameworks", "libraries", "entry_points")

    def __init__(self) -> None:
        super().__init__()
        pages = {name.replace("_", " ").capitalize(): pane for name, pane in self.panes.items()}
        self.widget.children = (parts.tabs(pages),)
