"""The pane about the kernel's contexts and streams."""

from markupsafe import Markup

from devexplorer.model.records import Machine
from devexplorer.model.unavailable import STREAMS
from devexplorer.render import formatting
from devexplorer.render.html.templating import fill


def streams(machine: Machine) -> Markup:
    state, unread = formatting.kernel_state(machine), machine.unavailable_about(STREAMS)
    return fill("streams", machine, state=state, unread=unread)
