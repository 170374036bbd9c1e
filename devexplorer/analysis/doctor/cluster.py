"""Rules that compare the hosts of a cluster."""

from collections import defaultdict
from collections.abc import Iterator

from devexplorer.analysis.doctor.finding import Finding, Rule
from devexplorer.analysis.fleet import outliers
from devexplorer.analysis.steps import Note, Run
from devexplorer.model.records import Machine
from devexplorer.model.units import some

# Code that takes a snapshot of the connected cluster, without using any of the user's variables.
_GATHER = {
    "Dask": "import devexplorer, distributed\ndevexplorer.gather(distributed.default_client(){})",
    "Ray": 'import devexplorer\ndevexplorer.gather("ray"{})',
}


def _gather_again(machine: Machine, arguments: str = "") -> str | None:
    """Code that queries the cluster again, or None if the snapshot came from a file."""
    code = _GATHER.get("".join(machine.source.reports))
    return code.format(arguments) if code and not machine.source.file else None


def silent_workers(machine: Machine) -> Iterator[Finding]:
    if silent := [f"{each.name}: {each.problem}" for each in machine.workers if each.problem]:
        again = _gather_again(machine, ", timeout_seconds=120")
        yield Finding(
            "silent-worker",
            "warning",
            f"{len(silent)} of {len(machine.workers)} workers did not respond",
            f"{some(silent, 7, '; ')}.",
            [
                Note("Check that each worker is running and has the same version of devexplorer."),
                Note("If the workers are only slow, give dx.gather a larger timeout_seconds."),
                *([Run(again)] if again else []),
            ],
        )


def odd_hosts(machine: Machine) -> Iterator[Finding]:
    by_aspect = defaultdict(list)
    for outlier in outliers(machine):
        by_aspect[outlier.aspect].append(outlier)
    for aspect, found in by_aspect.items():
        usual = f" Most hosts have {found[0].usual}." if found[0].usual else ""
        look, again = f".host({found[0].host!r})", _gather_again(machine)
        text = "A distributed job is only as fast as its slowest host. To inspect a host, run"
        yield Finding(
            "odd-host",
            "warning",
            f"The hosts differ in their {aspect}",
            some([f"{each.host} has {each.value}" for each in found], 7, "; ") + f".{usual}",
            [Note(f"{text}:"), Run(again + look)] if again else [Note(f"{text} snapshot{look}.")],
        )


RULES: tuple[Rule, ...] = (silent_workers, odd_hosts)
