"""A cluster's hosts, beside each other."""

from collections import defaultdict
from collections.abc import Iterator

from devexplorer.analysis.doctor.finding import Finding, Rule
from devexplorer.analysis.fleet import outliers
from devexplorer.model.records import Machine
from devexplorer.model.units import some


def _some(items: list[str]) -> str:
    return f"{some(items, 7, '; ')}."


def silent_workers(machine: Machine) -> Iterator[Finding]:
    if silent := [
        f"{worker.name}: {worker.problem}" for worker in machine.workers if worker.problem
    ]:
        yield Finding(
            "silent-worker",
            "warning",
            f"{len(silent)} of {len(machine.workers)} workers gave no answer",
            _some(silent),
            "# Each needs devexplorer installed. For slow ones:\ndx.gather(cluster,"
            " timeout_seconds=120)",
        )


def odd_hosts(machine: Machine) -> Iterator[Finding]:
    by_aspect = defaultdict(list)
    for outlier in outliers(machine):
        by_aspect[outlier.aspect].append(outlier)
    for aspect, found in by_aspect.items():
        usual = f" Most have {found[0].usual}." if found[0].usual else ""
        yield Finding(
            "odd-host",
            "warning",
            f"The hosts differ in their {aspect}",
            _some([f"{outlier.host} has {outlier.value}" for outlier in found]) + usual,
            "# A job runs at the pace of its slowest host. Look at"
            f" one:\nsnapshot.host({found[0].host!r})",
        )


RULES: tuple[Rule, ...] = (silent_workers, odd_hosts)
