"""What Tab offers after `%gpu`."""

from typing import Any


def complete(_shell: Any, event: Any) -> list[str] | None:
    """None leaves it to IPython, which knows files and variables."""
    import devexplorer as dx
    from devexplorer.magics.commands import COMMANDS

    _, *words = event.text_until_cursor.split(" ")
    if not words:
        return None
    *before, typed = [word for word in words[:-1] if word] + words[-1:]
    if not before:
        choices = list(COMMANDS)
    elif before[0] in COMMANDS:
        options = COMMANDS[before[0]].options
        choices = [option.name for option in options if option.is_flag]
        choices += [choice for option in options for choice in option.choices]
        choices += dx.demos() if any(option.demos for option in options) else ()
    else:
        return None
    # IPython replaces only what follows the last dash or other delimiter.
    cut = len(typed) - len(event.symbol)
    return [choice[cut:] for choice in choices if choice and choice.startswith(typed)] or None
