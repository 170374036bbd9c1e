"""The doctor's panes: its findings, and the facts about the kernel that they rest on."""

from markupsafe import Markup

from devexplorer.analysis.doctor import examine
from devexplorer.analysis.support import built_with, support
from devexplorer.model.records import Machine
from devexplorer.model.unavailable import BUILD, INITIALIZATION
from devexplorer.render import formatting
from devexplorer.render.html.templating import fill
from devexplorer.render.text.findings import needs


def findings(machine: Machine) -> Markup:
    """What is wrong, and the outcome of any deep checks."""
    rows = [(finding, [finding.code, *needs(finding)]) for finding in examine(machine)]
    return fill("findings", machine, rows=rows)


def initialization(machine: Machine) -> Markup:
    """Each step in starting CUDA, and the cell that took it."""
    return fill(
        "initialization", machine, unreadable=formatting.all_unreadable(machine, INITIALIZATION)
    )


def frameworks(machine: Machine) -> Markup:
    """The installed builds, and what they can do on each device."""
    unreadable = formatting.all_unreadable(machine, BUILD)
    return fill("frameworks", machine, support=list(support(machine)), unreadable=unreadable)


def libraries(machine: Machine) -> Markup:
    """The CUDA libraries that the kernel has mapped."""
    rows = [(library, built_with(machine, library)) for library in machine.libraries]
    return fill("libraries", machine, rows=rows)


def entry_points(machine: Machine) -> Markup:
    """The driver's functions, by feature."""
    return fill("entry_points", machine)
