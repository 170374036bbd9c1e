"""Findings as plain text."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from devexplorer.analysis.doctor.checks import FULL_QUERY, Check, coverage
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
    return ", ".join(count(counts[s], nouns[s]) for s in SEVERITIES if counts[s])


def needs(finding: Finding) -> list[str]:
    flags = {"a restart": finding.needs_restart, "an administrator": finding.needs_admin}
    return [f"needs {what}" for what, applies in flags.items() if applies]


def verdict(machine: Machine, findings: Sequence[Finding]) -> str:
    """A few words for a badge or a title."""
    if findings:
        return tally(findings)
    return "no problems found" + ("" if coverage(machine).is_enough else ", but not fully checked")


def headline(machine: Machine, findings: Sequence[Finding]) -> str:
    """The answer to "is anything wrong?". It says so if a main check could not run."""
    if any(finding.severity != "info" for finding in findings):
        return f"Found {' and '.join(tally(findings).rsplit(', ', 1))}."
    answer = f"No problems found, only {tally(findings)}." if findings else "No problems found."
    if (covered := coverage(machine)).is_enough:
        return answer
    how = "see the list below"
    if machine.source.kind == "report" and FULL_QUERY in by_command(covered.unchecked):
        how = f"paste the output of `{FULL_QUERY}` to run more of them"
    return f"{answer} {count(len(covered.unchecked), 'check')} could not run: {how}."


def coverage_lines(machine: Machine, *, in_a_shell: bool = False) -> list[str]:
    checked, unchecked = coverage(machine)
    lines = [f"Checked: {', '.join(check.name for check in checked)}."] if checked else []
    for command, checks in by_command(unchecked).items():
        how = f"Needs the output of `{command}`"
        if command.startswith("%gpu "):
            typed = in_a_shell and as_command(Magic(command.removeprefix("%gpu ")), machine)
            how = f"Run `{typed or command}`"
        lines.append(f"Not checked: {', '.join(check.name for check in checks)}. {how}.")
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
    heading = f"{headline(machine, findings)}\nSource: {printable(formatting.source_name(machine))}"
    covered = coverage_lines(machine, in_a_shell=in_a_shell)
    if not machine.devices and formatting.is_pasted_error(machine):
        command = "devexplorer doctor" if in_a_shell else "%gpu doctor"
        covered = [f"No GPU was checked. To check the machine too, run `{command}` on it."]
    elif not machine.devices and machine.source.kind == "live" and findings:
        covered = [*covered[:1], "The other checks need a working GPU."]
    texts = (
        finding_text(finding, fix=as_script(finding.steps, machine) if in_a_shell else None)
        for finding in findings
    )
    blocks = (formatting.report_notes(machine), check_lines(machine), covered)
    rest = ("\n".join(map(printable, lines)) for lines in blocks)
    return "\n\n".join(filter(None, [heading, *texts, *rest]))


def finding_text(finding: Finding, gain: str = "", fix: str | None = None) -> str:
    """If given, `fix` replaces the finding's own fix, which is written for a notebook."""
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
