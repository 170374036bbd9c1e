"""The results of `dx.measure()` in this process, which every later snapshot includes."""

from collections.abc import Iterable
from dataclasses import replace

from devexplorer.model.records import Machine
from devexplorer.model.work import Transfer

_transfers: tuple[Transfer, ...] = ()


def remember(results: Iterable[Transfer]) -> None:
    """Keep each route's latest result. A route that was skipped keeps its previous result."""
    global _transfers
    ranked = sorted((*_transfers, *results), key=lambda t: t.outcome != "skipped")
    _transfers = tuple({(t.device, t.peer, t.route): t for t in ranked}.values())


def with_last_measurement(machine: Machine) -> Machine:
    ends = {None, *machine.labels()}
    return replace(machine, transfers=tuple(t for t in _transfers if {t.device, t.peer} <= ends))
