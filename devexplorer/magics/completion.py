"""What Tab offers after `%gpu`."""

from typing import Any

_TAKE_A_DEMO = ("demo", "cells", "diff")
_SWITCHES = {"oom": ("on", "off"), "watch": ("off",)}


def complete(_shell: Any, event: Any) -> list[str] | None:
    """None leaves it to IPython, which knows files and variables."""
    import re

    import devexplorer as dx
    from devexplorer.magics.commands import COMMANDS

    _, *words = event.text_until_cursor.split(" ")
    if not words:
        return None
    *before, typed = [word for word in words[:-1] if word] + words[-1:]
    if not before:
        choices = list(COMMANDS)
    elif before[0] in COMMANDS:
        choices = re.findall(r"--[\w-]+", COMMANDS[before[0]].usage)
        choices += [
            *_SWITCHES.get(before[0], ()),
            *(dx.demos() if before[0] in _TAKE_A_DEMO else ()),
        ]
    else:
        return None
    # IPython replaces only what follows the last dash or other delimiter.
    cut = len(typed) - len(event.symbol)
    return [choice[cut:] for choice in choices if choice and choice.startswith(typed)] or None
