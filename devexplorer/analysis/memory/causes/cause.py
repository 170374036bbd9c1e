"""What the causes have in common."""

from typing import NamedTuple

from devexplorer.analysis.memory.budget import Budget
from devexplorer.analysis.memory.letting_go import let_go
from devexplorer.analysis.steps import FREE, Fix
from devexplorer.model.failure import Keeper


class Cause(NamedTuple):
    """`what` completes the finding's summary, and `why` opens its evidence."""

    code: str
    what: str
    why: str
    fix: Fix
    bytes: int = 0  # that the fix gains
    needs_restart: bool = False


class Setting(NamedTuple):
    """What a fix must know beside the failure."""

    vendor: str
    ordinal: int
    torch_version: str | None
    is_windows: bool


def clean_up(budget: Budget, *growing: Keeper) -> Fix:
    """Frees what would stand in the way of another try: graphs, tracebacks and the cache."""
    graphs = [k for k in budget.failure.keepers if k.keeps_graph and k not in growing]
    if sum(k.bytes for k in (*graphs, *growing) if k.keeps_graph) < budget.least:
        graphs = []
    # A small graph is not worth a line, but a second name for a large one has no bytes at all.
    graphs = [k for k in graphs if not 0 < k.bytes < budget.least / 10 or k.use == "assigned"]
    return [*let_go([*growing, *graphs], budget.least), FREE]
