"""The doctor's panes: its findings, and the data about the process that they are based on."""

import re

from markupsafe import Markup

from devexplorer.analysis.doctor import examine
from devexplorer.analysis.doctor.checks import coverage
from devexplorer.analysis.doctor.finding import Finding
from devexplorer.analysis.doctor.out_of_memory import OUT_OF_MEMORY_CODES
from devexplorer.analysis.support import built_with, support
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import BUILD, INITIALIZATION
from devexplorer.render import formatting
from devexplorer.render.html.templating import fill
from devexplorer.render.text.findings import by_command, headline, needs
from devexplorer.render.views.overview import Slice
from devexplorer.render.views.roles import role_slices


def findings(machine: Machine) -> Markup:
    """Whether anything is wrong, the findings, and which checks ran."""
    found, covered = examine(machine), coverage(machine)
    rows = [_row(machine, finding) for finding in found]
    is_open = not covered.is_enough and all(finding.severity == "info" for finding in found)
    return fill("findings", machine, rows=rows, headline=headline(machine, found)) + fill(
        "checks", machine, covered=covered, missing=by_command(covered.unchecked), is_open=is_open
    )


def note(machine: Machine, finding: Finding) -> Markup:
    """One finding, shown under a traceback."""
    return fill("findings", machine, rows=[_row(machine, finding)], is_note=True)


def slow_cell(machine: Machine, found: list[tuple[Finding, str]]) -> Markup:
    """A recording's findings, each with its location and the time that it could save."""
    rows = [(finding, list(filter(None, [gain, finding.code])), ()) for finding, gain in found]
    return fill("findings", machine, rows=rows, folds_the_rest=True) if rows else Markup()


def _row(machine: Machine, finding: Finding) -> tuple[Finding, list[str], list[Slice]]:
    """A finding, its tags, and for an out-of-memory error the slices of its memory bar."""
    failure = machine.memory_failure if finding.code in OUT_OF_MEMORY_CODES else None
    slices = role_slices(failure.roles).get(failure.device, []) if failure else []
    return finding, [finding.code, *needs(finding), *_numbers(machine, finding)], slices


def _numbers(machine: Machine, finding: Finding) -> list[str]:
    """Tags such as "GPU1 is cuda:0", for the devices that a summary names only by label."""
    words = set(re.findall(r"[\w/]+(?::[0-9]+)?", finding.summary))
    return [
        f"{device.label} is {name}"
        for device in machine.devices
        if device.label in words
        and device.ordinal is not None
        and (name := formatting.cuda_name(device)) not in words
    ]


def initialization(machine: Machine) -> Markup:
    """Each step in starting CUDA, and the cell in which it happened."""
    unreadable = formatting.all_unreadable(machine, INITIALIZATION)
    return fill("initialization", machine, unreadable=unreadable)


def frameworks(machine: Machine) -> Markup:
    """The installed builds, and what they can do on each device."""
    unreadable = formatting.all_unreadable(machine, BUILD)
    return fill("frameworks", machine, support=list(support(machine)), unreadable=unreadable)


def libraries(machine: Machine) -> Markup:
    """The CUDA libraries that the process has loaded."""
    rows = [(library, built_with(machine, library)) for library in machine.libraries]
    return fill("libraries", machine, rows=rows)


def entry_points(machine: Machine) -> Markup:
    """The driver's functions, by feature."""
    return fill("entry_points", machine)
