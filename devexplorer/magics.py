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


def _show(shell: Any, source: "dx.Snapshot | None", command: str = "") -> None:
    if not hasattr(shell, "kernel"):  # a terminal
        from devexplorer.api.snapshot import machine_of

        snapshot = source or dx.snapshot()
        print(snapshot)
        if source is None and not machine_of(snapshot).devices:
            print(f"Try a demo with %gpu demo NAME: {', '.join(dx.demos())}.")
        return
    from IPython.display import display

    from devexplorer.widgets.explorer import Explorer, running_cell

    display(Explorer(source, slot=(running_cell(), command)))


def _open(shell: Any, rest: str) -> None:
    _show(shell, dx.load(*_words(rest, "open FILE", 1, sys.maxsize)), f"open {rest}")


def _demo(shell: Any, rest: str) -> None:
    _show(shell, dx.demo(*_words(rest, "demo [NAME]", 0, 1)), f"demo {rest}")


def _who(_shell: Any, rest: str) -> None:
    from devexplorer.api.holders import read_holders
    from devexplorer.render import html, text

    device = next(iter(_words(rest, "who [DEVICE]", 0, 1)), None)
    found = read_holders(device)
    nothing = f"No arrays were found on {device or 'any GPU. For the host, run %gpu who cpu'}."
    plain = text.holders(found) if found.holders else text.printable(nothing)
    _publish({"text/plain": plain, "text/html": html.standalone("holders", found, nothing=nothing)})


def _free(_shell: Any, rest: str) -> None:
    words = _words(rest, "free [DEVICE] [--dry-run]", 0, 2)
    devices = [word for word in words if word not in ("--dry-run", "-n")]
    if len(devices) > 1 or any(word.startswith("-") for word in devices):
        raise UsageError("Write: %gpu free [DEVICE] [--dry-run]")
    print(dx.release(*devices, dry_run=len(devices) < len(words)))


def _where(shell: Any, rest: str) -> None:
    from devexplorer.api.locate import locate_as
    from devexplorer.model.errors import describe_error

    if not rest:
        raise UsageError("Write: %gpu where EXPRESSION")
    try:
        obj = shell.ev(rest)
    except Exception as error:  # noqa: BLE001 (the user's own expression)
        raise UsageError(f"Cannot evaluate {rest} ({describe_error(error)}).") from None
    print(locate_as(obj, rest))


def _oom(shell: Any, rest: str) -> None:
    if rest not in ("on", "off"):
        raise UsageError("Write: %gpu oom on, or %gpu oom off")
    _set_notes(shell, rest == "on")
    print(f"Notes under out-of-memory errors are {rest}.")


def _set_notes(shell: Any, wanted: bool) -> None:
    if wanted != (_after_cell in shell.events.callbacks["post_run_cell"]):
        (shell.events.register if wanted else shell.events.unregister)("post_run_cell", _after_cell)


def _after_cell(result: Any) -> None:
    if (error := getattr(result, "error_in_exec", None)) is None:
        return
    try:
        message = str(error)
        # Only a likely error is worth the imports.
        if re.search("memory|ALLOC|NOT_INITIALIZED|NVML_SUCCESS", message, re.IGNORECASE):
            from devexplorer.api.error_notes import out_of_memory_note

            if bundle := out_of_memory_note(message):
                _publish(bundle)
    except Exception as problem:  # noqa: BLE001 (a traceback here would replace the user's own)
        print(f"devexplorer could not look into this error ({type(problem).__name__}).")


def _publish(bundle: dict[str, str]) -> None:
    from IPython.display import publish_display_data

    publish_display_data(bundle)


def _help(_shell: Any, _rest: str) -> None:
    width = max(len(command.usage) for command in _COMMANDS.values())
    for command in _COMMANDS.values():
        print(f"%gpu {command.usage:<{width}}  {command.summary}")
    print(f"\nDemos: {', '.join(dx.demos())}. From Python: import devexplorer as dx")


_COMMANDS = {
    "": _Command("", "explore this machine, live", lambda shell, _rest: _show(shell, None)),
    "open": _Command("open FILE", "explore a saved snapshot", _open),
    "demo": _Command("demo [NAME]", "explore a bundled machine", _demo),
    "who": _Command("who [DEVICE]", "name what holds memory; cpu for the host's", _who),
    "free": _Command("free [DEVICE] [--dry-run]", "drop hidden references and caches", _free),
    "where": _Command("where EXPRESSION", "say where an array, or a model's arrays, live", _where),
    "oom": _Command("oom on|off", "explain out-of-memory errors, or do not", _oom),
    "help": _Command("help", "list these commands", _help),
}


def load(shell: InteractiveShell) -> None:
    def gpu(line: str) -> object:
        """Explore this machine's GPUs. `%gpu help` lists the commands."""
        from devexplorer.model.errors import unknown_choice
        from devexplorer.render.text import printable

        line = re.sub(r"""(^|\s)#[^'"]*$""", "", line)  # a trailing comment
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
    _set_notes(shell, True)


def unload(shell: Any) -> None:
    _set_notes(shell, False)
    for name in _NAMES:
        shell.magics_manager.magics["line"].pop(name, None)
        vars(shell.magics_manager.user_magics).pop(name, None)
    # What was never imported has nothing to stop.
    if ticker := sys.modules.get("devexplorer.widgets.ticker"):
        ticker.TICKER.close_all()
    if machine := sys.modules.get("devexplorer.query.machine"):
        machine.stop_helpers()
