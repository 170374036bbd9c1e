"""A helper's answer as its changes from the previous one, since most rows are the same again."""

from dataclasses import fields, replace
from typing import Any

from devexplorer.model.codec import decode, encode
from devexplorer.model.records import Machine

_TABLES = {field.name for field in fields(Machine) if field.default == ()}


def encode_changes(machine: Machine, previous: Machine | None) -> dict[str, Any]:
    """Of a table that has kept its length, only the rows that differ, by position."""
    changes = {}
    for name in _TABLES:
        new, old = getattr(machine, name), getattr(previous, name, ())
        if new and len(new) == len(old):
            rows = () if new == old else enumerate(zip(new, old, strict=True))
            changes[name] = [[n, encode(row)] for n, (row, was) in rows if row != was]
    emptied: dict[str, Any] = dict.fromkeys(changes, ())
    return {"whole": encode(replace(machine, **emptied)), "changes": changes}


def decode_changes(data: dict[str, Any], previous: Machine | None) -> Machine:
    tables = {}
    for name, changes in data["changes"].items():
        tables[name] = rows = getattr(previous, name)
        if changes:
            kind, edited = type(rows[0]), list(rows)
            for position, row in changes:
                edited[position] = decode(kind, row)
            tables[name] = tuple(edited)
    return replace(decode(Machine, data["whole"]), **tables)
