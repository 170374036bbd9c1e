"""One description of a heatmap, which both the HTML table and the figure draw."""

import re
from typing import Any, NamedTuple

from devexplorer.analysis.peers import peer_matrix
from devexplorer.model.records import Device, Machine, Nic
from devexplorer.render import words


class Swatch(NamedTuple):
    text: str
    meaning: str
    fill: str
    ink: str


class Cell(NamedTuple):
    swatch: Swatch
    tooltip: str


class Heatmap(NamedTuple):
    title: str
    source: str
    labels: list[str]
    rows: list[list[Cell]]
    legend: list[Swatch]


_DARK, _LIGHT = "#14202b", "#ffffff"
_SELF = Swatch("X", "the device itself", "#8b949e", _DARK)
_UNKNOWN = Swatch(words.DASH, "unknown", "#d9dde1", _DARK)
# From fast to slow the lightness only rises, so the order survives any colour blindness.
_NVLINK_FILLS = ("#0b2a6b", "#1c469b", "#2a62b5")
_PCIE = {
    "PIX": ("through at most one PCIe switch", "#4ba3c7"),
    "PXB": ("through several PCIe switches", "#74c1c4"),
    "PHB": ("through the CPU's PCIe host bridge", "#a6d9bb"),
    "NODE": ("between host bridges of one NUMA node", "#d6ecb8"),
    "SYS": ("across NUMA nodes, over the CPUs' interconnect", "#fbf6cf"),
}
_TITLES = {
    "link": "Link between each pair",
    "access": "Can the row's GPU access the column's memory?",
    "atomics": "Can the row's GPU run native atomics on the column's memory?",
}
_ANSWERS = {
    "access": ("direct access is possible", "copies go through host memory"),
    "atomics": ("native atomics are supported", "native atomics are not supported"),
}


def peer_heatmap(machine: Machine, kind: str) -> Heatmap:
    matrix = peer_matrix(machine, kind)
    present = {value for row in matrix.rows for value in row} - {None, "X"}
    swatches = _link_swatches(present) if kind == "link" else _answer_swatches(kind, present)
    reasons = machine.reasons()

    def cell(a: Device | Nic, b: Device | Nic, value: Any) -> Cell:
        if a is b:
            return Cell(_SELF, f"{a.label}: {a.name or _SELF.meaning}")
        swatch = swatches.get(value, _UNKNOWN)
        reason = reasons.get((a.id, f"{kind} to {b.id}")) or reasons.get((None, "NVML"))
        detail = f" ({reason})" if value is None and reason else ""
        return Cell(swatch, f"{a.label} → {b.label}: {swatch.meaning}{detail}")

    rows = [
        [cell(a, b, value) for b, value in zip(matrix.ends, row, strict=True)]
        for a, row in zip(matrix.ends, matrix.rows, strict=True)
    ]
    drawn = {entry.swatch for row in rows for entry in row}
    legend = [swatch for swatch in (*swatches.values(), _UNKNOWN, _SELF) if swatch in drawn]
    labels = [end.label for end in matrix.ends]
    return Heatmap(_TITLES[kind], words.source_name(machine), labels, rows, legend)


def _link_swatches(present: set[str]) -> dict[Any, Swatch]:
    counts = {kind: int(kind[2:]) for kind in present if re.fullmatch(r"NV[0-9]{1,3}", kind)}
    swatches = {}
    for rank, kind in enumerate(sorted(counts, key=counts.__getitem__, reverse=True)):
        meaning = "one NVLink" if counts[kind] == 1 else f"{counts[kind]} bonded NVLinks"
        fill = _NVLINK_FILLS[min(rank * 2 if len(counts) < 3 else rank, len(_NVLINK_FILLS) - 1)]
        swatches[kind] = Swatch(kind, meaning, fill, _LIGHT)
    swatches |= {kind: Swatch(kind, *_PCIE[kind], _DARK) for kind in _PCIE if kind in present}
    for kind in sorted(present - swatches.keys()):
        swatches[kind] = _UNKNOWN._replace(text=kind, meaning="as the source names it")
    return swatches


def _answer_swatches(kind: str, present: set[bool]) -> dict[Any, Swatch]:
    yes, no = _ANSWERS[kind]
    swatches = {
        True: Swatch("yes", yes, _NVLINK_FILLS[1], _LIGHT),
        False: Swatch("no", no, _PCIE["SYS"][1], _DARK),
    }
    return {answer: swatch for answer, swatch in swatches.items() if answer in present}
