"""The explorer beside the notebook, in JupyterLab."""

from typing import Any

import ipywidgets as w
from IPython.display import display

from devexplorer.render.html import header
from devexplorer.widgets.explorer import Explorer, running_cell

_OTHER_WAY = "Or run %gpu, right-click its output and choose “Create New View for Cell Output”."
_NO_PACKAGE = "Docking needs JupyterLab and sidecar. Run pip install 'devexplorer[lab]' and reload."
_NO_PANEL = "Docking needs JupyterLab, with the sidecar package also installed on its server."


def dock() -> None:
    """Dock an explorer, and show the bar with a hint. A panel that does open hides the hint."""
    try:
        from sidecar import Sidecar
    except ImportError:
        hint = _NO_PACKAGE
    else:
        hint = _NO_PANEL
        _open_panel(Sidecar)
    bar = Explorer(None, (running_cell(), "bar"), compact=True)
    notice = w.HTML(header.notice(f"{hint} {_OTHER_WAY}"), _dom_classes=("dx-whole", "dx-undocked"))
    bar.children = (notice, *bar.children)
    display(bar)


def _open_panel(kind: Any) -> None:
    explorer = Explorer(None, "dock").add_class("dx-docked")
    # `with panel:` would put it in the cell wherever the front end has no panel to take it.
    output = {"output_type": "display_data", "data": explorer._live_output(), "metadata": {}}
    explorer._panel = kind(title="GPUs", anchor="right", outputs=(output,))
