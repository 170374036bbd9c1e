"""Builds pandas tables from records. Every type is nullable, since unknown is not zero."""

from collections.abc import Iterable, Mapping
from typing import Any

from devexplorer.model.interrupts import uninterrupted
from devexplorer.model.records import Machine
from devexplorer.render import formatting

with uninterrupted():
    import pandas as pd

TEXT, INTEGER, NUMBER, FLAG, ANYTHING = "string", "Int64", "Float64", "boolean", "object"


def table(
    machine: Machine, columns: Mapping[str, str], rows: Iterable[tuple[Any, dict[str, Any]]]
) -> pd.DataFrame:
    """Each row is a record, and the columns that do not come straight from its attributes."""
    rows = list(rows)
    labels = machine.labels()

    def cell(name: str, record: object, computed: dict[str, Any]) -> Any:
        value = computed[name] if name in computed else getattr(record, name)
        if name in ("device", "parent"):
            value = labels.get(value, value)
        if isinstance(value, tuple) and columns[name] == TEXT:
            return ", ".join(value)
        return pd.NA if value is None else value

    frame = pd.DataFrame(
        {
            name: pd.Series([cell(name, *row) for row in rows], dtype=dtype)
            for name, dtype in columns.items()
        }
    )
    frame.attrs["source"] = formatting.source_name(machine)
    return frame


def plain_table(machine: Machine, records: Iterable[object], **columns: str) -> pd.DataFrame:
    return table(machine, columns, ((record, {}) for record in records))
