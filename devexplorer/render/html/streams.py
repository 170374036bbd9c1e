"""The pane about the notebook process's CUDA contexts and streams."""

from markupsafe import Markup

from devexplorer.model.records import Machine
from devexplorer.model.unavailable import STREAMS
from devexplorer.render import formatting
from devexplorer.render.html.templating import fill
from devexplorer.render.views import answers
from devexplorer.render.views.recording import short_name


def streams(machine: Machine) -> Markup:
    state, unread = formatting.initialization_state(machine), machine.unavailable_about(STREAMS)
    traced = [(total, short_name(total.top_kernel or "")) for total in machine.stream_totals]
    text = answers.streams(machine)
    return fill("streams", machine, text=text, state=state, unread=unread, traced=traced)
