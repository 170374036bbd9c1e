"""Findings as plain text."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from devexplorer.analysis.doctor.checks import Check, coverage
from devexplorer.analysis.doctor.finding import SEVERITIES, Finding
from devexplorer.analysis.steps import Magic
from devexplorer.model.records import Machine
from devexplorer.model.text import printable
from devexplorer.model.units import count
from devexplorer.render import formatting
from devexplorer.render.text.shell import as_command, as_script


def tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    nouns = {"error": "error", "warning": "warning", "info": "note"}
    parts = [count(counts[s], nouns[s]) for s in SEVERITIES if counts[s]]
    return ", ".join(parts) or "no findings"


def needs(finding: Finding) -> list[str]:
    wanted = {
        "needs a restart": finding.needs_restart,
        "needs an administrator": finding.needs_admin,
    }
    return [text for text, applies in wanted.items() if applies]


def verdict(machine: Machine, findings: Sequence[Finding]) -> str:
    """The tally, which admits it if having no findings proves little."""
    is_unproven = not findings and not coverage(machine).is_enough
    return "no findings, but main checks lacked facts" if is_unproven else tally(findings)


def coverage_lines(machine: Machine, *, in_a_shell: bool = False) -> list[str]:
    checked, unchecked = coverage(machine)
    lines = [
        f"Checked: {', '.join(check.name for check in checked) or 'nothing about the machine'}."
    ]
    for command, checks in by_command(unchecked).items():
        names = ", ".join(check.name for check in checks)
        program, _, arguments = command.partition(" ")
        typed = as_command(Magic(arguments), machine) if in_a_shell and program == "%gpu" else None
        lines.append(f"Not checked: {names}. For the facts, run: {typed or command}")
    return lines


def by_command(checks: Sequence[Check]) -> dict[str, list[Check]]:
    return {each.command: [c for c in checks if c.command == each.command] for each in checks}


def check_lines(machine: Machine) -> list[str]:
    labels = machine.labels()
    return [
        f"{labels[p.device]} {p.check}: {p.outcome}"
        + (f" at {p.step}: {p.detail}" if p.step else "")
        for p in machine.probes
    ]


def as_text(machine: Machine, findings: Sequence[Finding], *, in_a_shell: bool = False) -> str:
    heading = printable(f"{formatting.source_name(machine)}: {verdict(machine, findings)}")
    covered = coverage_lines(machine, in_a_shell=in_a_shell)
    texts = (
        finding_text(finding, fix=as_script(finding.steps, machine) if in_a_shell else None)
        for finding in findings
    )
    blocks = (formatting.report_notes(machine), check_lines(machine), covered)
    rest = ("\n".join(map(printable, lines)) for lines in blocks)
    return "\n\n".join(filter(None, [heading, *texts, *rest]))


def finding_text(finding: Finding, gain: str = "", fix: str | None = None) -> str:
    """`fix` stands in for the finding's own, which is written for a notebook."""
    tags = ", ".join([finding.code, *needs(finding)])
    evidence = textwrap.wrap(
        printable(finding.evidence), 96, break_long_words=False, break_on_hyphens=False
    )
    lines = [
        f"{finding.severity.upper()}: {finding.summary} [{tags}]",
        *(f"  {line}" for line in filter(None, [gain, *evidence])),
        *(f"    {line}" for line in (fix or finding.fix).splitlines()),
    ]
    return "\n".join(map(printable, lines))
