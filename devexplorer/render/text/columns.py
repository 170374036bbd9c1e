"""Rows as aligned columns of text."""

from collections.abc import Sequence

from devexplorer.model.text import printable
from devexplorer.model.units import DASH


def columns(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A table with a header, or an empty string if there are no rows."""
    if not rows:
        return ""
    cells = [[DASH if c is None else printable(str(c)) for c in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
