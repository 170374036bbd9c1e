"""The commands of `%gpu` about this kernel's memory."""

from typing import Any

from IPython.core.error import UsageError
from IPython.display import publish_display_data

import devexplorer as dx
from devexplorer.magics import hooks
from devexplorer.magics.options import VERBATIM, Command, MagicUsageError, Option
from devexplorer.model.errors import describe_error


def _who(_shell: Any, device: str | None = None) -> None:
    from devexplorer.api.holders import read_holders
    from devexplorer.render.html import templating as html
    from devexplorer.render.text import machine as text

    found = read_holders(device)
    nothing = f"No arrays were found on {device or 'any GPU. For the host, run %gpu who cpu'}."
    plain = text.holders(found) if found.holders else text.printable(nothing)
    publish_display_data(
        {"text/plain": plain, "text/html": html.standalone("holders", found, nothing=nothing)}
    )


def _free(_shell: Any, device: str | None = None, dry_run: bool = False) -> None:
    print(dx.release(device, dry_run=dry_run))


def _where(shell: Any, expression: str) -> None:
    from devexplorer.api.locate import locate_as

    if not expression:
        raise MagicUsageError("Name an array or a model")
    try:
        obj = shell.ev(expression)
    except Exception as error:  # noqa: BLE001 (the user's own expression)
        raise UsageError(f"Cannot evaluate {expression} ({describe_error(error)}).") from None
    print(locate_as(obj, expression))


def _oom(_shell: Any, state: str) -> None:
    hooks.explain_out_of_memory = state == "on"
    print(f"Notes under out-of-memory errors are {state}.")


_DEVICE = Option("device", "DEVICE", "?")
COMMANDS = {
    "who": Command("name what holds memory; cpu for the host's", _who, _DEVICE),
    "free": Command(
        "drop hidden references and caches", _free, _DEVICE, Option("--dry-run", short="-n")
    ),
    "where": Command(
        "say where an array, or a model's arrays, live",
        _where,
        Option("expression", "EXPRESSION", VERBATIM),
    ),
    "oom": Command(
        "explain out-of-memory errors, or do not",
        _oom,
        Option("state", "on|off", choices=("on", "off")),
    ),
}
