"""The note under the traceback of a GPU error."""

from devexplorer.analysis.doctor import answer_errors
from devexplorer.api.last_error import examine_error
from devexplorer.model.cleaning import cleaned
from devexplorer.model.gpu_errors import GpuError
from devexplorer.render.html import doctor, templating
from devexplorer.render.text.findings import finding_text


def error_note(error: BaseException, errors: tuple[GpuError, ...]) -> dict[str, str] | None:
    """The finding for an error as an IPython display bundle, or None if there is no finding."""
    machine = cleaned(examine_error(error, errors))
    if not machine.errors:
        return None
    finding = answer_errors(machine)[0].finding
    markup = templating.standalone(doctor.note(machine, finding))
    return {"text/plain": finding_text(finding), "text/html": markup}
