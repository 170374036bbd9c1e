"""What a rule reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from devexplorer.analysis.steps import Fix, as_cell
from devexplorer.model.records import Machine
from devexplorer.model.states import CONTEXT_BROKEN

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that is wrong, with its evidence and its fix.

    `fix` is a cell that is safe to run: whatever could lose work, or is your choice, is a comment
    in it. docs/troubleshooting.md lists the codes.
    A finding about a slow cell also has its `file` and `line`, and the `seconds` that it could
    save at most.

    >>> finding = dx.doctor(dx.demo("pcie-mig"))[0]
    >>> finding.code, finding.severity, finding.needs_restart
    ('index-mismatch', 'info', False)
    """

    code: str
    severity: Severity
    summary: str
    evidence: str
    fix: str = field(init=False)
    steps: Fix = field(repr=False)
    needs_restart: bool = False
    needs_admin: bool = False
    file: str | None = None
    line: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", tuple(self.steps))
        object.__setattr__(self, "fix", as_cell(self.steps))


Rule = Callable[[Machine], Iterator[Finding]]


def since(machine: Machine, state: str, *, with_imports: bool = True) -> str:
    """When a state became true, as " since cell 3, which imported x"; empty if that is unknown."""
    found = next((s for s in machine.init_states if s.name == state and s.cell is not None), None)
    if found is None:
        return ""
    imports = (
        f", which imported {', '.join(found.imports)}" if found.imports and with_imports else ""
    )
    return f" since cell {found.cell}{imports}"


def earlier_launches(machine: Machine) -> str:
    """A sentence on the cells before a broken context that may have caused it; or else nothing."""
    states = (state for state in machine.init_states if state.name == CONTEXT_BROKEN)
    if not (cells := next((state.earlier_cells for state in states), ())):
        return ""
    named = ", ".join(f"cell {cell}" for cell in reversed(cells))
    return f" GPU work runs later than its line, so it may also have been launched in {named}."
