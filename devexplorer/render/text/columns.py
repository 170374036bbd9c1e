"""Rows as aligned columns of text."""

from collections.abc import Sequence

from devexplorer.model import units
from devexplorer.model.text import printable


def columns(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A table with a header, or an empty string if there are no rows."""
    cells = [
        [units.DASH if c is None else printable(str(c)) for c in row] for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return (
        "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells) if rows else ""
    )
