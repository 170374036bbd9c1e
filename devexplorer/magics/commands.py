"""The commands of `%gpu`. Each imports what it needs when it runs."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from IPython.core.error import UsageError
from IPython.display import display, publish_display_data

import devexplorer as dx
from devexplorer.magics import hooks, recorded_cell
from devexplorer.magics.options import Option, Parser, split, usage, user_errors, without_comment
from devexplorer.model.errors import describe_error, unknown_choice

_HELP_WIDTH = 32


class _Command(NamedTuple):
    usage: str
    summary: str
    run: Callable[[Any, str], object]


def _words(rest: str, written: str, least: int, most: int) -> list[str]:
    words = split(rest, f"%gpu {written}")
    if not least <= len(words) <= most:
        raise UsageError(f"Write: %gpu {written}")
    return words


def _show(shell: Any, source: "dx.Snapshot | None", command: str = "") -> None:
    if not hasattr(shell, "kernel"):  # a terminal
        from devexplorer.api.snapshot import machine_of

        snapshot = source or dx.snapshot()
        print(snapshot)
        if source is None and not machine_of(snapshot).devices:
            print(f"Try a demo with %gpu demo NAME: {', '.join(dx.demos())}.")
        return
    from devexplorer.magics.first_paint import first_paint

    with first_paint() if source is None else nullcontext():
        from devexplorer.widgets.explorer import Explorer, running_cell

        explorer = Explorer(source, slot=(running_cell(), command))
    display(explorer)


def _open(shell: Any, rest: str) -> None:
    _show(shell, dx.load(*_words(rest, "open FILE...", 1, sys.maxsize)), f"open {rest}")


_PASTE_OPTIONS = (Option("--output", "put the snapshot in this variable", "NAME", short="-o"),)


def paste(shell: Any, line: str, cell: str) -> None:
    parser = Parser("%%gpu_paste", _PASTE_OPTIONS)
    variable = parser.variable(parser.parse(line).get("output"))
    with user_errors():
        snapshot = dx.parse(f"\n{cell}")  # so that lines are numbered as in the cell
    if variable:
        shell.user_ns[variable] = snapshot
    _show(shell, snapshot, "paste")


_DIFF_OPTIONS = (
    Option("sides", "snapshots", "VARIABLE|FILE|DEMO"),
    Option("--telemetry", "also what changes by the second"),
)


def _diff(shell: Any, rest: str) -> None:
    def snapshot(word: str) -> "dx.Snapshot":
        if isinstance(found := shell.user_ns.get(word), dx.Snapshot):
            return found
        return dx.demo(word) if word in dx.demos() and not os.path.exists(word) else dx.load(word)

    parser = Parser("%gpu diff", _DIFF_OPTIONS)
    options = parser.parse(rest)
    words = options.pop("sides", [])
    if len(words) not in (1, 2):
        parser.error("Name two, or one to compare with this machine now")
    sides = [snapshot(word) for word in words]
    display(dx.diff(sides[0], sides[1] if sides[1:] else dx.snapshot(), **options))


def _demo(shell: Any, rest: str) -> None:
    _show(shell, dx.demo(*_words(rest, "demo [NAME]", 0, 1)), f"demo {rest}")


def _who(_shell: Any, rest: str) -> None:
    from devexplorer.api.holders import read_holders
    from devexplorer.render import html, text

    device = next(iter(_words(rest, "who [DEVICE]", 0, 1)), None)
    found = read_holders(device)
    nothing = f"No arrays were found on {device or 'any GPU. For the host, run %gpu who cpu'}."
    plain = text.holders(found) if found.holders else text.printable(nothing)
    publish_display_data(
        {"text/plain": plain, "text/html": html.standalone("holders", found, nothing=nothing)}
    )


def _free(_shell: Any, rest: str) -> None:
    words = _words(rest, "free [DEVICE] [--dry-run]", 0, 2)
    devices = [word for word in words if word not in ("--dry-run", "-n")]
    if len(devices) > 1 or any(word.startswith("-") for word in devices):
        raise UsageError("Write: %gpu free [DEVICE] [--dry-run]")
    print(dx.release(*devices, dry_run=len(devices) < len(words)))


def _where(shell: Any, rest: str) -> None:
    from devexplorer.api.locate import locate_as

    if not rest:
        raise UsageError("Write: %gpu where EXPRESSION")
    try:
        obj = shell.ev(rest)
    except Exception as error:  # noqa: BLE001 (the user's own expression)
        raise UsageError(f"Cannot evaluate {rest} ({describe_error(error)}).") from None
    print(locate_as(obj, rest))


def _oom(_shell: Any, rest: str) -> None:
    if rest not in ("on", "off"):
        raise UsageError("Write: %gpu oom on, or %gpu oom off")
    hooks.explain_out_of_memory = rest == "on"
    print(f"Notes under out-of-memory errors are {rest}.")


def _doctor(_shell: Any, rest: str) -> None:
    written = "doctor [FILE] [--deep] [--markdown]"
    words = _words(rest, written, 0, sys.maxsize)
    files = [word for word in words if word not in ("--deep", "--markdown")]
    if any(word.startswith("-") for word in files):
        raise UsageError(f"Write: %gpu {written}")
    findings = dx.doctor(dx.load(*files) if files else None, deep="--deep" in words)
    if "--markdown" in words:
        print(findings.to_markdown())
    else:
        display(findings)


def _pick(_shell: Any, rest: str) -> None:
    from devexplorer.api.pick import pick_and_set
    from devexplorer.render.text import printable

    match = re.fullmatch(
        r"([0-9]{1,6})?\s*(?:--min-free[= ]\s*([0-9]+\.?[0-9]*)\s*(?:GiB|GB|G)?)?", rest
    )
    if match is None:
        raise UsageError("Write: %gpu pick [N] [--min-free GIB]")
    report = pick_and_set(int(match[1] or 1), float(match[2] or 0) * 2**30)
    print("\n".join(map(printable, report.splitlines())))


def _watch(_shell: Any, rest: str) -> None:
    from devexplorer.query.cell_watch import WATCH

    if rest not in ("", "on", "off"):
        raise UsageError("Write: %gpu watch, or %gpu watch off")
    if rest == "off":
        WATCH.stop()
        print("No longer watching. %gpu cells still shows the cells so far.")
    else:
        WATCH.start()
        print("Each cell that changes a GPU's memory now gets a footer. %gpu cells plots them.")


def _cells(_shell: Any, rest: str) -> None:
    from devexplorer.api.cells import watched
    from devexplorer.render import html, text

    demo = _words(rest, "cells [DEMO]", 0, 1)
    machine = watched(dx.demo(*demo) if demo else None)
    if not machine.cells:
        raise UsageError("No cell has been watched. Start with %gpu watch, or see %gpu cells h100.")
    publish_display_data({"text/plain": text.cells(machine), "text/html": html.cells(machine)})


_MEASURE_OPTIONS = (
    Option("devices", "which to measure", "DEVICE"),
    Option("--include-busy", "also GPUs that someone else is using"),
    Option("--time-limit", "when to give up", "SECONDS", float),
)


def _measure(_shell: Any, rest: str) -> None:
    from devexplorer.api.snapshot import machine_of
    from devexplorer.render import html, text

    options = Parser("%gpu measure", _MEASURE_OPTIONS).parse(rest)
    if "time_limit" in options:
        options["time_limit_seconds"] = options.pop("time_limit")
    machine = machine_of(dx.measure(options.pop("devices", None) or None, **options))
    publish_display_data(
        {
            "text/plain": text.transfers(machine),
            "text/html": html.standalone("measurement", machine),
        }
    )


def _help(_shell: Any, _rest: str) -> None:
    lines = {f"%gpu {command.usage}": command.summary for command in COMMANDS.values()}
    lines[f"%%gpu {usage(recorded_cell.OPTIONS)}"] = "show what the cell did to the GPUs"
    lines[f"%%gpu_paste {usage(_PASTE_OPTIONS)}"] = (
        "explore the nvidia-smi output, or the like, below"
    )
    for written, summary in lines.items():
        gap = "\n" + " " * _HELP_WIDTH if len(written) > _HELP_WIDTH else ""
        print(f"{written:<{_HELP_WIDTH}}{gap}  {summary}")
    print(f"\nDemos: {', '.join(dx.demos())}. From Python: import devexplorer as dx")


COMMANDS = {
    "": _Command("", "explore this machine, live", lambda shell, _rest: _show(shell, None)),
    "open": _Command("open FILE...", "explore a saved snapshot, or other tools' output", _open),
    "demo": _Command("demo [NAME]", "explore a bundled machine", _demo),
    "who": _Command("who [DEVICE]", "name what holds memory; cpu for the host's", _who),
    "free": _Command("free [DEVICE] [--dry-run]", "drop hidden references and caches", _free),
    "where": _Command("where EXPRESSION", "say where an array, or a model's arrays, live", _where),
    "oom": _Command("oom on|off", "explain out-of-memory errors, or do not", _oom),
    "doctor": _Command(
        "doctor [FILE] [--deep] [--markdown]", "say what is wrong, and the fix", _doctor
    ),
    "pick": _Command("pick [N] [--min-free GIB]", "use the freest, best linked GPUs", _pick),
    "record": _Command(
        "record [OPTION...]", "as %%gpu, for the rest of the cell", recorded_cell.record_the_rest
    ),
    "watch": _Command("watch [off]", "add a footer to each cell that changes a GPU", _watch),
    "cells": _Command("cells [DEMO]", "plot the memory after each watched cell", _cells),
    "measure": _Command(
        f"measure {usage(_MEASURE_OPTIONS)}", "time and check real copies", _measure
    ),
    "diff": _Command("diff A [B] [--telemetry]", "compare two snapshots, files or demos", _diff),
    "help": _Command("help", "list these commands", _help),
}


def run(shell: Any, line: str) -> object:
    name, rest = (*without_comment(line).split(maxsplit=1), "", "")[:2]
    name = "help" if name in ("-h", "--help") else name
    with user_errors():
        if name not in COMMANDS:
            raise unknown_choice("%gpu command", name, filter(None, COMMANDS))
        return COMMANDS[name].run(shell, rest.strip())
