"""The footer under a watched cell."""

from html import escape

from devexplorer.analysis.profile.cells import Change, changes, growth
from devexplorer.model import units
from devexplorer.model.records import Machine
from devexplorer.model.work import CellRun
from devexplorer.render import formatting


def footer(run: CellRun) -> str:
    """What a cell changed, on one line; empty if it changed nothing."""
    return " | ".join(
        f"{formatting.place_name(place)}: {_describe(change)}" for place, change in changes(run)
    )


def headline(machine: Machine) -> str:
    """How allocated memory changed over the watched cells, and which cell added the most."""
    cells = units.count(len(machine.cells), "watched cell")
    known = [
        (size, run.number)
        for run in machine.cells
        if (size := growth(run.before, run.after, "allocated_bytes")) is not None
    ]
    if unknown := len(machine.cells) - len(known):
        return f"Allocated memory could not be read in {unknown} of {cells}."
    most, number = max(known, key=lambda pair: pair[0], default=(0, None))
    if most <= 0:
        return f"Allocated memory did not grow in {cells}."
    change = units.size(sum(size for size, _ in known), signed=True)
    return (
        f"Allocated memory changed by {change} in {cells};"
        f" {f'In[{number}]' if number else 'one cell'} added the most ({units.size(most)})."
    )


def no_context(machine: Machine) -> str | None:
    """Why there is nothing to plot, if no watched cell had anything on a GPU."""
    if any(run.before or run.after for run in machine.cells):
        return None
    cells = units.count(len(machine.cells), "watched cell")
    return f"There is no memory to plot: this process did not use a GPU in {cells}."


def footer_bundle(run: CellRun) -> dict[str, str] | None:
    """The footer to display. It uses no template, which would take much of the watch's time."""
    line = footer(run)
    markup = f'<div style="font-size:12px;opacity:0.7">GPU {escape(line)}</div>'
    return {"text/plain": f"GPU {line}", "text/html": markup} if line else None


def _describe(change: Change) -> str:
    before, after = change
    if after is None:
        return "CUDA context destroyed"
    if after.failed:
        return "CUDA context is broken; run %gpu doctor"
    whole = "process" if change.difference("process_bytes") is not None else "card"
    titles = {"allocated": "allocated", "reserved": "reserved"}
    titles[whole] = "this process" if whole == "process" else "whole GPU"
    parts = ["CUDA context created"] if before is None else []
    for name, title in titles.items():
        if difference := change.difference(f"{name}_bytes"):
            now = units.size(getattr(after, f"{name}_bytes"))
            parts.append(f"{title} {units.size(difference, signed=True)} → {now}")
    if (before and before.problem) != after.problem:
        parts.append(after.problem or "the allocators can be read again")
    return " · ".join(parts) or "CUDA context works again"
