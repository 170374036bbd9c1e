"""Bytes by role, as the slices of a stacked bar."""

from collections import Counter
from collections.abc import Iterable

from devexplorer.analysis.memory.freeing import PLURALS
from devexplorer.model.allocations import PeakPart
from devexplorer.model.memory import ROLES, Role, RoleTotal
from devexplorer.model.units import size
from devexplorer.render.views.overview import Slice

# From Okabe and Ito's palette, which color-blind readers can tell apart.
COLORS: dict[Role, str] = {
    "parameter": "#2a7de1",
    "gradient": "#7ccbe8",
    "buffer": "#d8cb3c",
    "optimizer state": "#009e73",
    "kv cache": "#cc79a7",
    "activation": "#e69f00",
    "other": "#8b949e",
}


def role_slices(parts: Iterable[RoleTotal | PeakPart]) -> dict[str, list[Slice]]:
    """The slices of each device's bar, by device ID."""
    sizes: dict[str, Counter[Role]] = {}
    for part in parts:
        sizes.setdefault(part.device, Counter())[part.role] += part.bytes
    return {
        device: [
            Slice(PLURALS[role], its[role], 100 * its[role] / its.total(), COLORS[role])
            for role in ROLES
            if its[role] > 0
        ]
        for device, its in sizes.items()
    }


def in_words(slices: Iterable[Slice]) -> str:
    return ", ".join(f"{piece.part} {size(piece.bytes)}" for piece in slices)
