"""`%gpu`. Loading it must stay instant, so each command imports what it needs when it runs."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import devexplorer as dx

_NAMES = ("gpu", "devexplorer")


class _Command(NamedTuple):
    usage: str
    summary: str
    run: Callable[[Any, str], object]


def _words(rest: str, usage: str, least: int, most: int) -> list[str]:
    try:
        words = shlex.split(rest, posix=os.name == "posix")
    except ValueError as error:
        raise UsageError(f"{error}. Write: %gpu {usage}") from None
    if not least <= len(words) <= most:
        raise UsageError(f"Write: %gpu {usage}")
    return words


def _show(shell: Any, source: "dx.Snapshot | None") -> None:
    if not hasattr(shell, "kernel"):  # a terminal
        from devexplorer.api.snapshot import machine_of

        snapshot = source or dx.snapshot()
        print(snapshot)
        if source is None and not machine_of(snapshot).devices:
            print(f"Try a demo with %gpu demo NAME: {', '.join(dx.demos())}.")
        return
    from IPython.display import display

    from devexplorer.widgets.explorer import Explorer

    # Running a cell again replaces the explorer that it made.
    cell = (getattr(shell, "parent_header", None) or {}).get("metadata", {}).get("cellId")
    display(Explorer(source, slot=(cell, source and source.source)))


def _open(shell: Any, rest: str) -> None:
    _show(shell, dx.load(*_words(rest, "open FILE", 1, sys.maxsize)))


def _demo(shell: Any, rest: str) -> None:
    _show(shell, dx.demo(*_words(rest, "demo [NAME]", 0, 1)))


def _help(_shell: Any, _rest: str) -> None:
    width = max(len(command.usage) for command in _COMMANDS.values())
    for command in _COMMANDS.values():
        print(f"%gpu {command.usage:<{width}}  {command.summary}")
    print(f"\nDemos: {', '.join(dx.demos())}. From Python: import devexplorer as dx")


_COMMANDS = {
    "": _Command("", "explore this machine, live", lambda shell, _rest: _show(shell, None)),
    "open": _Command("open FILE", "explore a saved snapshot", _open),
    "demo": _Command("demo [NAME]", "explore a bundled machine", _demo),
    "help": _Command("help", "list these commands", _help),
}


def load(shell: InteractiveShell) -> None:
    def gpu(line: str) -> object:
        """Explore this machine's GPUs. `%gpu help` lists the commands."""
        from devexplorer.model.errors import unknown_choice
        from devexplorer.render.text import printable

        line = re.sub(r"(^|\s)#(\s.*|$)", "", line)  # a trailing comment
        name, rest = (*line.split(maxsplit=1), "", "")[:2]
        name = "help" if name in ("-h", "--help") else name
        try:
            if name not in _COMMANDS:
                raise unknown_choice("%gpu command", name, filter(None, _COMMANDS))
            return _COMMANDS[name].run(shell, rest.strip())
        except dx.DevExplorerError as error:
            # No traceback: IPython would store it in place of the one that the user is debugging.
            raise UsageError(printable(str(error))) from None

    for name in _NAMES:
        shell.register_magic_function(gpu, "line", name)


def unload(shell: Any) -> None:
    for name in _NAMES:
        shell.magics_manager.magics["line"].pop(name, None)
        vars(shell.magics_manager.user_magics).pop(name, None)
    # What was never imported has nothing to stop.
    if ticker := sys.modules.get("devexplorer.widgets.ticker"):
        ticker.TICKER.close_all()
    if machine := sys.modules.get("devexplorer.query.machine"):
        machine.stop_helpers()
