"""The `%gpu` commands that show, compare and check machines, and that pick GPUs."""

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
    """Show an explorer, replacing the one that this cell created earlier for the same `slot`."""
    if not hasattr(shell, "kernel"):  # a terminal
        from devexplorer.api.snapshot import machine_of

        snapshot = source or dx.snapshot()
        print(snapshot)
        if source is None and not machine_of(snapshot).devices:
            print(f"For an example, run `%gpu demo NAME`. The demos are {', '.join(dx.demos())}.")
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
        print("Docking needs JupyterLab. To install it, run: pip install 'devexplorer[lab]'")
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
    from devexplorer.api.files import RECORDINGS, bundled_names

    def snapshot(word: str) -> "dx.Snapshot | dx.Recording":
        if isinstance(found := shell.user_ns.get(word), dx.Snapshot | dx.Recording):
            return found
        if os.path.exists(word) or not re.fullmatch(r"[\w-]+", word):
            return dx.load(word)
        if word in bundled_names(RECORDINGS):
            return dx.recording(word)
        if word not in dx.demos():
            raise unknown_choice("Snapshot, file or demo", word, _named_snapshots())
        return dx.demo(word)

    if len(sides) not in (1, 2):
        raise MagicUsageError("Pass two snapshots to compare, or one to compare with this machine")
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


_FILES = "saved snapshots, error logs or nvidia-smi output"
_SIDES = "variables, files or demos (default for B: this machine)"
COMMANDS = {
    "": Command("show this machine's GPUs, updated every second", _show),
    "bar": Command("show one live line for each GPU that this notebook can use", _bar),
    "dock": Command("open the explorer in JupyterLab's sidebar", _dock),
    "open": Command(
        "show a saved snapshot or nvidia-smi output", _open, Option("files", _FILES, "FILE...", "+")
    ),
    "demo": Command(
        "show an example machine (no GPU needed)",
        _demo,
        Option("name", "the demo to show; %gpu help lists them", "NAME", "?", offers=demo_names),
    ),
    "diff": Command(
        "compare two snapshots, recordings, files or demos",
        _diff,
        Option("sides", _SIDES, "A [B]", "*", offers=_named_snapshots),
        Option("--telemetry", "also compare changing values, such as load and memory use"),
    ),
    "doctor": Command(
        "find GPU problems and show how to fix them",
        _doctor,
        Option("files", f"{_FILES} (default: check this notebook)", "FILE...", "*"),
        Option("--deep", "also run a short test on each GPU, in a helper process"),
        Option("--markdown", "print a Markdown bug report, without user names or home folders"),
    ),
    "pick": Command(
        "set CUDA_VISIBLE_DEVICES to the GPUs with the most free memory",
        _pick,
        Option("count", "how many GPUs to pick (default: 1)", "N", "?", convert=_gpu_count),
        Option(
            "--min-free",
            "the free memory that each GPU must have, in GiB",
            "GIB",
            convert=_gibibytes,
            units=_GIB_SPELLINGS,
        ),
    ),
}
PASTE = Command(
    "read the nvidia-smi output or GPU error pasted in the cell",
    _paste,
    Option("--output", "store the snapshot in NAME", "NAME", convert=variable_name, short="-o"),
)
