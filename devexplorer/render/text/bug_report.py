"""Findings as Markdown, for a bug report."""

import textwrap

from devexplorer.analysis.doctor import examine
from devexplorer.analysis.redaction import redacted
from devexplorer.model.records import Machine
from devexplorer.model.text import printable
from devexplorer.render import formatting
from devexplorer.render.text.findings import check_lines, coverage_lines, needs, verdict


def as_markdown(machine: Machine) -> str:
    """A bug report without user names, host names or UUIDs. Quoted text is in code blocks."""
    machine = redacted(machine)
    findings = examine(machine)
    setup = [
        f"{d.label}: {d.name or 'unknown model'} ({formatting.cuda_name(d)})"
        for d in machine.devices
    ]
    setup += [
        f"driver {h.driver_version or 'unknown'}, CUDA {h.cuda_version or 'unknown'}"
        for h in machine.hosts
        if h.driver_version or h.cuda_version
    ]
    for b in machine.frameworks:
        build = b.backend and f"({b.backend} {b.cuda_version or 'build'})"
        setup.append(" ".join(filter(None, (b.name, b.version, build))))
    if machine.source.demo:
        setup.insert(0, f"Demo {machine.source.demo} ({machine.source.kind})")

    setup += [*check_lines(machine), *coverage_lines(machine)]
    parts = [f"## devexplorer doctor: {verdict(machine, findings)}", _block(setup)]
    for finding in findings:
        parts.append(", ".join([f"### {finding.severity}: `{finding.code}`", *needs(finding)]))
        parts.append(_block([finding.summary, finding.evidence, "", *finding.fix.splitlines()]))
    return "\n\n".join(filter(None, parts)) + "\n"


def _block(lines: list[str]) -> str:
    return textwrap.indent("\n".join(map(printable, lines)), "    ")
