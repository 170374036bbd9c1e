"""Records without their secrets, for wherever they leave the process: a file, JSON or a view."""

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from devexplorer.model.commands import without_arguments
from devexplorer.model.fields import Mark, Privacy, leaf_types, marked, privacy
from devexplorer.model.memo import cache_by_class
from devexplorer.model.records import Machine
from devexplorer.model.secrets import code_without_secrets, name_without_secrets, without_secrets

# Any other kind of text is a name.
_MASKS: dict[Privacy | None, Callable[[str], str]] = {
    Privacy.COMMAND: without_arguments,
    Privacy.CODE: code_without_secrets,
    Privacy.MESSAGE: without_secrets,
}


def cleaned(machine: Machine, *, keep_commands: bool = False) -> Machine:
    """A copy without any process's arguments, and with whatever looks like a secret masked.

    The explorer keeps the commands, since it masks them itself for as long as they are on screen.
    """
    result: Machine = Cleaner(keep_commands=keep_commands).record(machine)
    return result


class TextField(NamedTuple):
    """A field that holds text, or records with text. `empty` is its value if it is left out."""

    name: str
    privacy: Privacy | None
    empty: object


class Cleaner:
    """Walks a record, and treats each text as its field declares. Redaction extends `text`."""

    # An id holds no secret. With ids left alone, a log's millions of samples are not entered.
    changes_ids = False

    def __init__(self, *, keep_commands: bool = False) -> None:
        self._keep_commands = keep_commands
        self._masked = cache(_masked)

    def record(self, record: Any) -> Any:
        changes = {}
        for field in _text_fields(type(record), self.changes_ids):
            old = getattr(record, field.name)
            new = self.value(old, field, record)
            if new is not old and new != old:
                changes[field.name] = new
        return replace(record, **changes) if changes else record

    def value(self, value: Any, field: TextField, record: Any) -> Any:
        if isinstance(value, str):
            return self.text(value, field, record)
        if isinstance(value, tuple):
            return tuple(self.value(item, field, record) for item in value)
        return self.record(value) if is_dataclass(value) else value

    def text(self, text: str, field: TextField, record: Any) -> str:
        is_kept = self._keep_commands and field.privacy is Privacy.COMMAND
        return text if is_kept else self._masked(text, field.privacy)


def _masked(text: str, how: Privacy | None) -> str:
    return _MASKS.get(how, name_without_secrets)(text)


@cache_by_class
def _text_fields(kind: type, with_ids: bool) -> list[TextField]:
    """The fields of a record class that lead to any text from outside."""
    found = []
    for field in fields(kind):
        if not with_ids and field.name in marked(kind, Mark.DEVICE_ID):
            continue
        how = privacy(kind, field.name)
        inner: list[Any] = [each for each in leaf_types(field.type) if is_dataclass(each)]
        holds_text = any(_text_fields(each, with_ids) for each in inner)
        is_members = field.name == "members"  # whose class is a forward reference
        if how not in (None, Privacy.KEYWORD) or holds_text or is_members:
            empty = "" if field.default is MISSING else field.default
            found.append(TextField(field.name, how, empty))
    return found
