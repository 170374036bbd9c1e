"""The switch for the notes under GPU errors."""

from typing import Any

from devexplorer.magics import hooks
from devexplorer.magics.options import Command, Option


def _switch(_shell: Any, state: str) -> None:
    hooks.shows_notes = state == "on"
    print(f"Notes under GPU errors are {state}.")


_STATE = Option(
    "state", "whether a GPU error gets a note under it", "on|off", choices=("on", "off")
)
COMMANDS = {"notes": Command("turn the notes under GPU errors on or off", _switch, _STATE)}
