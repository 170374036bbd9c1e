"""All the commands of `%gpu`. Each imports what it needs when it runs."""

from typing import Any

import devexplorer as dx
from devexplorer.magics import (
    machine_commands,
    memory_commands,
    note_commands,
    recorded_cell,
    work_commands,
)
from devexplorer.magics.options import HELP_FLAGS, Command, user_errors, without_comment
from devexplorer.model.errors import unknown_choice

_HELP_WIDTH = 32


def _help(_shell: Any) -> None:
    commands = {f"%gpu {name}": command for name, command in COMMANDS.items()}
    commands |= {"%%gpu": recorded_cell.COMMAND, "%%gpu_paste": machine_commands.PASTE}
    for name, command in commands.items():
        written = command.usage(name)
        gap = "\n" + " " * _HELP_WIDTH if len(written) > _HELP_WIDTH else ""
        print(f"{written:<{_HELP_WIDTH}}{gap}  {command.summary}")
    print("\nAdd --help to a command to see its options.")
    print(f"Demos: {', '.join(dx.demos())}.")
    print("To use these features from Python: import devexplorer as dx")


COMMANDS = {
    **machine_commands.COMMANDS,
    **memory_commands.COMMANDS,
    **note_commands.COMMANDS,
    **work_commands.COMMANDS,
    "help": Command("show this list", _help),
}


def run(shell: Any, line: str) -> object:
    name, rest = (*without_comment(line).split(maxsplit=1), "", "")[:2]
    if name in ("help", *HELP_FLAGS):  # any words after it are ignored
        name, rest = "help", ""
    with user_errors():
        if any(name == option.name for option in recorded_cell.OPTIONS):
            raise dx.DevExplorerError(f"Use two percent signs: start the cell with %%gpu {line}")
        if name not in COMMANDS:
            raise unknown_choice("%gpu command", name, filter(None, COMMANDS))
    # IPython sees `%%gpu` as `%gpu record`.
    return COMMANDS[name].run("%%gpu" if name == "record" else f"%gpu {name}", shell, rest)
