"""The note under an out-of-memory traceback."""

from devexplorer.analysis.doctor.out_of_memory import out_of_memory
from devexplorer.api.out_of_memory import examine_error
from devexplorer.render.html import doctor, templating
from devexplorer.render.text.findings import finding_text


def out_of_memory_note(error: BaseException, cell: int | None) -> dict[str, str] | None:
    """An error's finding as a display bundle; None if it is another kind of error."""
    if (machine := examine_error(error, cell)) is None:
        return None
    (finding,) = out_of_memory(machine)
    markup = templating.standalone(doctor.note(machine, finding))
    return {"text/plain": finding_text(finding), "text/html": markup}
