"""The note under an out-of-memory traceback."""

from devexplorer.analysis.memory.out_of_memory import diagnose, read_failure
from devexplorer.model.text import printable
from devexplorer.query.kernel.state import read_kernel
from devexplorer.query.machine.reader import read_machine
from devexplorer.render.html.templating import fill, standalone
from devexplorer.render.views.out_of_memory import note


def out_of_memory_note(message: str) -> dict[str, str] | None:
    """The note for an error's text, as a display bundle; None if it is another kind of error."""
    if (failure := read_failure(message)) is None:
        return None
    machine = read_machine(read_kernel(explicit=False))
    if (diagnosis := diagnose(machine, failure)) is None:
        return None
    lines = note(machine, diagnosis)
    plain = "\n".join(map(printable, filter(None, lines)))
    return {"text/plain": plain, "text/html": standalone(fill("out_of_memory", note=lines))}
