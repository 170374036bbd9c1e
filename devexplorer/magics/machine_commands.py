"""The commands of `%gpu` that show, compare, judge or pick from a machine."""

import os
import re
from collections.abc import Sequence
from typing import Any

from IPython.display import display

import devexplorer as dx
from devexplorer.magics.options import Command, MagicUsageError, Option, variable_name
from devexplorer.model.errors import unknown_choice

_GIB_SPELLINGS = ("GiB", "GB", "G")


def _show(shell: Any, source: "dx.Snapshot | None" = None, *slot: str) -> None:
    """Show an explorer, in place of the one that the same cell made for the same `slot`."""
    if not hasattr(shell, "kernel"):  # a terminal
        from devexplorer.api.snapshot import machine_of

        snapshot = source or dx.snapshot()
        print(snapshot)
        if source is None and not machine_of(snapshot).devices:
            print(f"Try a demo with %gpu demo NAME: {', '.join(dx.demos())}.")
        return
    if source is None:
        from devexplorer.query.machine import helpers, reader

        if not helpers.NVML_HELPER.is_started():  # the driver then starts during the imports below
            reader.ask_ahead()
    from devexplorer.widgets.explorer import Explorer, running_cell

    display(Explorer(source, slot=(running_cell(), *slot)))


def _bar(shell: Any) -> None:
    if hasattr(shell, "kernel"):
        from devexplorer.widgets.explorer import Explorer, running_cell

        display(Explorer(None, slot=(running_cell(), "bar"), compact=True))
    else:
        from devexplorer.api.snapshot import machine_of
        from devexplorer.render.text.machine import compact

        print(compact(machine_of(dx.snapshot())))


def _dock(shell: Any) -> None:
    if hasattr(shell, "kernel"):
        from devexplorer.widgets.dock import dock

        dock()
    else:
        print("Docking needs JupyterLab: pip install 'devexplorer[lab]'.")
        _bar(shell)


def _open(shell: Any, files: list[str]) -> None:
    _show(shell, dx.load(*files), "open", *files)


def _demo(shell: Any, name: str | None = None) -> None:
    _show(shell, dx.demo() if name is None else dx.demo(name), "demo", name or "")


def _paste(shell: Any, cell: str, output: str | None = None) -> None:
    snapshot = dx.parse(f"\n{cell}")  # so that lines are numbered as in the cell
    if output:
        shell.user_ns[output] = snapshot
    _show(shell, snapshot, "paste")


def demo_names() -> list[str]:
    """The demos' names, without importing `dx.demos` until Tab is pressed."""
    return list(dx.demos())


def _named_snapshots() -> list[str]:
    from devexplorer.query.kernel.namespace import user_variables

    kinds = {id(dx.Snapshot), id(dx.Recording)}
    variables = (name for name, value in user_variables().items() if id(type(value)) in kinds)
    return [*variables, *dx.demos()]


def _diff(shell: Any, sides: Sequence[str] = (), telemetry: bool = False) -> None:
    from devexplorer.api.files import bundled_names

    def snapshot(word: str) -> "dx.Snapshot | dx.Recording":
        if isinstance(found := shell.user_ns.get(word), dx.Snapshot | dx.Recording):
            return found
        if os.path.exists(word) or not re.fullmatch(r"[\w-]+", word):
            return dx.load(word)
        if word in bundled_names("recordings"):
            return dx.recording(word)
        if word not in dx.demos():
            raise unknown_choice("Snapshot, file or demo", word, _named_snapshots())
        return dx.demo(word)

    if len(sides) not in (1, 2):
        raise MagicUsageError("Name two things to compare, or one to compare with this machine")
    first, *rest = map(snapshot, sides)
    table: Any = dx.diff(first, rest[0] if rest else dx.snapshot(), telemetry=telemetry)
    table._name_sides(*(word if word in shell.user_ns else None for word in (*sides, "")[:2]))
    display(table)


def _doctor(
    _shell: Any, files: Sequence[str] = (), deep: bool = False, markdown: bool = False
) -> None:
    findings = dx.doctor(dx.load(*files) if files else None, deep=deep)
    if markdown:
        print(findings.to_markdown())
    else:
        display(findings)


def _pick(_shell: Any, count: int = 1, min_free: float = 0) -> None:
    from devexplorer.api.pick import pick_and_set
    from devexplorer.model.text import printable_lines

    print(printable_lines(pick_and_set(count, min_free * 2**30)))


def _gibibytes(word: str) -> float:
    found = re.fullmatch(rf"([0-9]+\.?[0-9]*|\.[0-9]+)(?:{'|'.join(_GIB_SPELLINGS)})?", word)
    if not found:
        raise MagicUsageError(f"{word!r} is not a number of GiB, such as 30 or 0.5")
    return float(found[1])


def _gpu_count(word: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", word):
        raise MagicUsageError(f"{word!r} is not a number of GPUs")
    return int(word)


_FILES = "saved snapshots, or files with other tools' output"
COMMANDS = {
    "": Command("explore this machine, live", _show),
    "bar": Command("show a live line for each GPU that this kernel can use", _bar),
    "dock": Command("open the explorer beside the notebook, in JupyterLab", _dock),
    "open": Command(
        "explore a saved snapshot, or other tools' output",
        _open,
        Option("files", _FILES, "FILE...", "+"),
    ),
    "demo": Command(
        "explore a bundled machine",
        _demo,
        Option("name", "which demo; %gpu help lists them", "NAME", "?", offers=demo_names),
    ),
    "diff": Command(
        "compare two snapshots, recordings, files or demos",
        _diff,
        Option(
            "sides",
            "each a variable, a file or a demo; B is this machine by default",
            "A [B]",
            "*",
            offers=_named_snapshots,
        ),
        Option("--telemetry", "also compare what changes from second to second"),
    ),
    "doctor": Command(
        "say what is wrong, and the fix",
        _doctor,
        Option("files", f"{_FILES}; this kernel by default", "FILE...", "*"),
        Option("--deep", "also put each GPU to work for a moment, in a helper process"),
        Option("--markdown", "print a bug report, without user names or home folders"),
    ),
    "pick": Command(
        "use the freest, best linked GPUs",
        _pick,
        Option("count", "how many GPUs; 1 by default", "N", "?", convert=_gpu_count),
        Option(
            "--min-free",
            "the free memory that each must have, in GiB",
            "GIB",
            convert=_gibibytes,
            units=_GIB_SPELLINGS,
        ),
    ),
}
PASTE = Command(
    "explore the nvidia-smi output, or the like, below",
    _paste,
    Option(
        "--output", "keep the snapshot in a variable", "NAME", convert=variable_name, short="-o"
    ),
)
