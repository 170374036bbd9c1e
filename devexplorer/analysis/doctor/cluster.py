"""A cluster's hosts, beside each other."""

from collections import defaultdict
from collections.abc import Iterator

from devexplorer.analysis.doctor.finding import Finding, Rule
from devexplorer.analysis.fleet import outliers
from devexplorer.analysis.steps import (
    Note,
    Run,
)
from devexplorer.model.records import Machine
from devexplorer.model.units import some

# Code that gives a connected cluster's snapshot. We do not know the user's names for their own.
_GATHER = {
    "Dask": "import devexplorer, distributed\ndevexplorer.gather(distributed.default_client(){})",
    "Ray": 'import devexplorer\ndevexplorer.gather("ray"{})',
}


def _gather_again(machine: Machine, arguments: str = "") -> str | None:
    """Code that asks the cluster again. A file has no cluster to ask."""
    code = _GATHER.get("".join(machine.source.reports))
    if code is None or machine.source.file:
        return None
    return code.format(arguments)


def _some(items: list[str]) -> str:
    return f"{some(items, 7, '; ')}."


def silent_workers(machine: Machine) -> Iterator[Finding]:
    if silent := [
        f"{worker.name}: {worker.problem}" for worker in machine.workers if worker.problem
    ]:
        again = _gather_again(machine, ", timeout_seconds=120")
        text = "Each must be running, with the same version of devexplorer. Give slow ones longer"
        yield Finding(
            "silent-worker",
            "warning",
            f"{len(silent)} of {len(machine.workers)} workers gave no answer",
            _some(silent),
            [Note(f"{text}:"), Run(again)]
            if again
            else [Note(f"{text}, with dx.gather's timeout_seconds.")],
        )


def odd_hosts(machine: Machine) -> Iterator[Finding]:
    by_aspect = defaultdict(list)
    for outlier in outliers(machine):
        by_aspect[outlier.aspect].append(outlier)
    for aspect, found in by_aspect.items():
        usual = f" Most have {found[0].usual}." if found[0].usual else ""
        look, again = f".host({found[0].host!r})", _gather_again(machine)
        text = "A job runs at the pace of its slowest host. Look at one"
        yield Finding(
            "odd-host",
            "warning",
            f"The hosts differ in their {aspect}",
            _some([f"{outlier.host} has {outlier.value}" for outlier in found]) + usual,
            [Note(f"{text}:"), Run(again + look)]
            if again
            else [Note(f"{text}, with the snapshot's {look}.")],
        )


RULES: tuple[Rule, ...] = (silent_workers, odd_hosts)
