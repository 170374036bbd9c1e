"""The `%gpu` commands for this process's memory: `who`, `free` and `where`."""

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
    from devexplorer.render.views.allocators import largest_holder

    found = read_holders(device)
    nothing = f"No arrays were found on {device or 'any GPU. For CPU memory, run %gpu who cpu'}."
    lines = [largest_holder(found) or nothing, *all_unreadable(found, ARRAYS, GRAPHS)]
    plain = [*map(printable, lines), *([text.holders(found)] if found.holders else [])]
    markup = templating.standalone(memory.holders(found, nothing))
    publish_display_data({"text/plain": "\n".join(plain), "text/html": markup})


def _free(_shell: Any, device: str | None = None, dry_run: bool = False, all: bool = False) -> None:
    print(dx.release(device, dry_run=dry_run, keep_models=not all))


def _where(shell: Any, expression: str) -> None:
    from devexplorer.api.locate import locate_as

    if not expression:
        raise MagicUsageError("Name the array or model to locate")
    try:
        obj = shell.ev(expression)
    except Exception as error:  # noqa: BLE001 (the user's own expression)
        shown = code_without_secrets(expression)
        raise UsageError(f"Could not evaluate {shown} ({describe_error(error)}).") from None
    print(locate_as(obj, expression))


_DEVICE = Option(
    "device", "one GPU, such as cuda:0, or cpu for CPU memory (default: all GPUs)", "DEVICE", "?"
)
COMMANDS = {
    "who": Command("show which variables hold GPU memory", _who, _DEVICE),
    "free": Command(
        "free the memory of old outputs, tracebacks and caches",
        _free,
        _DEVICE,
        Option("--dry-run", "show what would be freed, without freeing it", short="-n"),
        Option("--all", "also delete models that only an old output or traceback holds"),
    ),
    "where": Command(
        "show which device an array or a model is on",
        _where,
        Option("expression", "an array, a model or a container", "EXPRESSION", VERBATIM),
    ),
}
