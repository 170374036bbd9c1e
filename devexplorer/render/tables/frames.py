"""Builds pandas tables from records. Every type is nullable, since unknown is not zero."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from types import NoneType
from typing import Any, TypeVar

import pandas as pd

from devexplorer.model.fields import Mark, leaf_types, marks
from devexplorer.model.records import Machine
from devexplorer.render import formatting

T = TypeVar("T")

TEXT, INTEGER, NUMBER, FLAG, ANYTHING = "string", "Int64", "Float64", "boolean", "object"
LABEL = "label"  # text: a device's label, in place of its id
_DTYPES = {str: TEXT, int: INTEGER, float: NUMBER, bool: FLAG}


def columns_of(record: type, order: str = "", **others: str) -> dict[str, str]:
    """A column and its type for each field of a record class, except those marked `NO_COLUMN`.

    The columns in `order` come first. `others` are extra columns, with their types.
    """
    columns = {}
    for field in fields(record):
        declared = marks(record)[field.name]
        if Mark.NO_COLUMN not in declared:
            columns[field.name] = LABEL if Mark.DEVICE_ID in declared else _dtype(field.type)
    columns |= others
    return {name: columns[name] for name in order.split()} | columns


def _dtype(annotation: object) -> str:
    kinds = leaf_types(annotation) - {NoneType} or {str}  # a `Literal` has only texts
    return _DTYPES.get(kinds.pop(), ANYTHING) if len(kinds) == 1 else ANYTHING


def table(
    machine: Machine,
    columns: Mapping[str, str],
    records: Iterable[T],
    computed: Callable[[T], dict[str, Any]] = lambda _record: {},
) -> pd.DataFrame:
    """A row for each record. `computed` gives the cells that are not simply its attributes."""
    rows = [(record, computed(record)) for record in records]
    labels = machine.labels()

    def cell(name: str, record: object, given: dict[str, Any]) -> Any:
        value = given[name] if name in given else getattr(record, name)
        if columns[name] == LABEL:
            value = labels.get(value, value)
        if isinstance(value, tuple) and columns[name] == TEXT:
            return ", ".join(value)
        return pd.NA if value is None else value

    frame = pd.DataFrame(
        {
            name: pd.Series(
                [cell(name, *row) for row in rows], dtype=TEXT if kind == LABEL else kind
            )
            for name, kind in columns.items()
        }
    )
    frame.attrs["source"] = formatting.source_name(machine)
    return frame
