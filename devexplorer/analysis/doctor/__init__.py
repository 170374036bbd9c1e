"""Pure rules on a machine's facts, so that they judge a colleague's file as they do this kernel."""

from devexplorer.analysis.doctor import builds, driver, hardware, process, visibility
from devexplorer.analysis.doctor.finding import SEVERITIES, Finding
from devexplorer.model.records import CUDA, Machine


def examine(machine: Machine) -> list[Finding]:
    """Worst first, and among equals the lowest layer first."""
    low = [finding for rule in driver.RULES for finding in rule(machine)]
    errors = [finding for finding in low if finding.severity == "error"]
    findings, rules = errors[:1] or low, (*process.RULES, *hardware.RULES)
    if not errors and (None, CUDA) not in machine.reasons():  # or they would tell consequences
        rules = (*visibility.RULES, *builds.RULES, *rules)
    findings += [finding for rule in rules for finding in rule(machine)]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
