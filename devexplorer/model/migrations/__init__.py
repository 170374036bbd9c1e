"""Converts the JSON of a file of version 1 or 2 to version 3."""

from devexplorer.model.migrations.causes import add_cause
from devexplorer.model.migrations.documents import Json, objects
from devexplorer.model.migrations.failure import convert_failure
from devexplorer.model.migrations.profile import convert_recording

_SYMPTOMS = {"fork": "bad fork", "libraries": "mixed libraries", "shared memory": "shared memory"}


def migrate(document: Json) -> None:
    """Edit a file's content in place. Anything of the wrong shape is left for `decode` to name."""
    for machine in (document, *objects(document, "members")):
        for entry in objects(machine, "unavailable"):
            if "cause" not in entry:
                add_cause(entry)
        for error in objects(machine, "errors"):
            if "strays" in error:
                error["misplaced"] = error.pop("strays")
        setup = machine.get("setup")
        if isinstance(setup, dict) and (symptom := _SYMPTOMS.get(str(setup.get("symptom")))):
            machine.setdefault("errors", [{"symptom": symptom}])  # of the last error
        if isinstance(failure := machine.get("memory_failure"), dict):
            convert_failure(failure)
        convert_recording(machine)
