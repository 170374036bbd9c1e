"""The findings for errors, pasted or raised here, joined with those for the machine's facts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, get_args

from devexplorer.analysis.doctor.errors.advice import advice_for
from devexplorer.analysis.doctor.errors.device_mismatch import device_mismatch
from devexplorer.analysis.doctor.errors.memory import from_figures
from devexplorer.analysis.doctor.errors.quoting import what_it_says
from devexplorer.analysis.doctor.finding import SEVERITIES, Finding
from devexplorer.model.gpu_errors import GpuError, Symptom
from devexplorer.model.records import Machine

_ORDER = get_args(Symptom)
# Each of these makes the next fail too, so only the first is told.
_DRIVER_LAYERS = _ORDER[_ORDER.index("stub") : _ORDER.index("old driver") + 1]
# These have many causes, so they are told only if nothing else is.
_VAGUE = _ORDER[_ORDER.index("old container toolkit") :]
_OF_A_BUILD = ("cpu-only-build", "driver-too-old", "no-kernel-image")


class Answer(NamedTuple):
    """An error's finding. If a finding for the machine's facts explains it, that is `explains`."""

    error: GpuError
    finding: Finding
    explains: Finding | None


def answers(machine: Machine, findings: list[Finding]) -> Iterator[Answer]:
    """Causes first. `findings` are those for the machine's own facts."""
    told: list[Symptom] = []
    codes: set[str] = set()
    for error in sorted(machine.errors, key=lambda error: _ORDER.index(error.symptom)):
        own = _own_finding(machine, error)
        explains = next((f for f in findings if _explains(machine, f, error, own.code)), None)
        if error.was_explained and not explains:
            continue
        follows = error.symptom in _DRIVER_LAYERS and any(s in _DRIVER_LAYERS for s in told)
        finding = explains or own
        if follows or (told and error.symptom in _VAGUE) or finding.code in codes:
            continue
        # What stopped a cell is an error, whatever the same words mean in a log.
        severities = (finding.severity, own.severity if error.line else "error")
        yield Answer(
            error, replace(finding, severity=min(severities, key=SEVERITIES.index)), explains
        )
        told.append(error.symptom)
        codes.add(finding.code)


def with_errors(machine: Machine, findings: list[Finding]) -> list[Finding]:
    """The errors' findings, then the others that they do not repeat."""
    found = list(answers(machine, findings))
    used = [answer.explains for answer in found]
    is_forked = any(answer.finding.code == "bad-fork" for answer in found)
    rest = (f for f in findings if f not in used and not (is_forked and f.code == "fork-unsafe"))
    return [*(answer.finding for answer in found), *rest]


def _explains(machine: Machine, finding: Finding, error: GpuError, own_code: str) -> bool:
    if finding.code in _OF_A_BUILD and (error.framework or "") not in finding.summary:
        return False  # it is about another framework
    causes = advice_for(machine, error.symptom).explained_by
    is_a_cause = finding.code in causes and finding.severity != "info"
    return finding.code == own_code or is_a_cause


def _own_finding(machine: Machine, error: GpuError) -> Finding:
    if error.strays:
        return device_mismatch(error)
    if error.symptom == "out of memory" and (finding := from_figures(machine, error)):
        return finding
    advice = advice_for(machine, error.symptom)
    why = advice.why(machine, error) if callable(advice.why) else advice.why
    fix = advice.fix(machine, error) if callable(advice.fix) else advice.fix
    return Finding(
        advice.code,
        advice.severity,
        advice.summary,
        f"{what_it_says(error)} {why}".strip(),
        fix,
        needs_restart=advice.needs_restart,
        needs_admin=advice.needs_admin,
    )
