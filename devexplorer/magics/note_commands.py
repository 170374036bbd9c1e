"""`%gpu notes`: turns the explanations under GPU errors on or off."""

from typing import Any

from devexplorer.magics import hooks
from devexplorer.magics.options import Command, Option


def _switch(_shell: Any, state: str) -> None:
    hooks.shows_notes = state == "on"
    print(f"Explanations under GPU errors are now {state}.")


_STATE = Option("state", "whether to explain GPU errors", "on|off", choices=("on", "off"))
COMMANDS = {"notes": Command("turn GPU error explanations on or off", _switch, _STATE)}
