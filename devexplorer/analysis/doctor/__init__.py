"""Pure rules on a machine's facts, so that they judge a colleague's file as they do this kernel."""

from devexplorer.analysis.doctor import builds, driver, hardware, process, visibility
from devexplorer.analysis.doctor.finding import SEVERITIES, Finding
from devexplorer.model.records import Machine


def examine(machine: Machine) -> list[Finding]:
    """Worst first, and among equals the lowest layer first."""
    broken = next(
        (f for rule in driver.RULES for f in rule(machine) if f.severity == "error"), None
    )
    if broken:  # the other drivers' rules and the builds' would only tell its consequences
        findings, rules = [broken], (*process.RULES, *hardware.RULES)
    else:
        findings = []
        rules = (*driver.RULES, *visibility.RULES, *builds.RULES, *process.RULES, *hardware.RULES)
    findings += [finding for rule in rules for finding in rule(machine)]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
