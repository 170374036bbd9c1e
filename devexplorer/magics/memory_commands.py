"""The commands of `%gpu` about this kernel's memory."""

from typing import Any

from IPython.core.error import UsageError
from IPython.display import publish_display_data

import devexplorer as dx
from devexplorer.magics.options import VERBATIM, Command, MagicUsageError, Option
from devexplorer.model.errors import describe_error
from devexplorer.model.secrets import code_without_secrets
from devexplorer.model.text import printable


def _who(_shell: Any, device: str | None = None) -> None:
    from devexplorer.api.holders import read_holders
    from devexplorer.model.unavailable import ARRAYS, GRAPHS
    from devexplorer.render.formatting import all_unreadable
    from devexplorer.render.html import memory, templating
    from devexplorer.render.text import machine as text

    found = read_holders(device)
    nothing = f"No arrays were found on {device or 'any GPU. For the host, run %gpu who cpu'}."
    lines = [*all_unreadable(found, ARRAYS, GRAPHS), *([] if found.holders else [nothing])]
    plain = [*map(printable, lines), *([text.holders(found)] if found.holders else [])]
    markup = templating.standalone(memory.holders(found, nothing))
    publish_display_data({"text/plain": "\n".join(plain), "text/html": markup})


def _free(_shell: Any, device: str | None = None, dry_run: bool = False, all: bool = False) -> None:
    print(dx.release(device, dry_run=dry_run, keep_models=not all))


def _where(shell: Any, expression: str) -> None:
    from devexplorer.api.locate import locate_as

    if not expression:
        raise MagicUsageError("Name an array or a model")
    try:
        obj = shell.ev(expression)
    except Exception as error:  # noqa: BLE001 (the user's own expression)
        shown = code_without_secrets(expression)
        raise UsageError(f"Cannot evaluate {shown} ({describe_error(error)}).") from None
    print(locate_as(obj, expression))


_DEVICE = Option(
    "device", "one GPU, such as cuda:0, or cpu for the host; all GPUs by default", "DEVICE", "?"
)
COMMANDS = {
    "who": Command("name what holds memory; cpu for the host's", _who, _DEVICE),
    "free": Command(
        "free old outputs, tracebacks and caches",
        _free,
        _DEVICE,
        Option("--dry-run", "say what would be freed, and change nothing", short="-n"),
        Option("--all", "also drop a model that only an output or a traceback holds"),
    ),
    "where": Command(
        "say where an array, or a model's arrays, live",
        _where,
        Option(
            "expression", "Python code for an array, a model or a container", "EXPRESSION", VERBATIM
        ),
    ),
}
