"""What a rule reports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from devexplorer.model.records import Machine

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True, slots=True)
class Finding:
    """`fix` can be pasted: its prose is in comments. docs/doctor.md lists the codes."""

    code: str
    severity: Severity
    summary: str
    evidence: str
    fix: str
    needs_restart: bool = False
    needs_admin: bool = False


Rule = Callable[[Machine], Iterator[Finding]]


def since(machine: Machine, state: str) -> str:
    """Such as " since cell 3, which imported bitsandbytes"; empty if nobody was watching."""
    found = next((s for s in machine.init_states if s.name == state and s.cell is not None), None)
    if found is None:
        return ""
    imports = f", which imported {', '.join(found.imports)}" if found.imports else ""
    return f" since cell {found.cell}{imports}"
