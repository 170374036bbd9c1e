"""Tells the user's own lines from those of libraries."""

import linecache
import os
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from devexplorer.query.kernel.namespace import shell

_OURS = str(Path(__file__).parents[2]) + os.sep
_LIBRARY_FOLDERS = ("site-packages", "dist-packages", "torchinductor_")


class Line(NamedTuple):
    """`file` is a path, or a cell as "In[3]"."""

    file: str
    number: int
    source: str


def innermost_line(stack: Iterable[tuple[str, int]]) -> Line | None:
    """From a stack of files and lines, innermost first: a cell's line, or else a user's file's."""
    cells: dict[str, int] = getattr(getattr(shell(), "compile", None), "_filename_map", {})
    stack = list(stack)
    in_cells = ((f"In[{cells[file]}]", file, line) for file, line in stack if file in cells)
    in_files = ((file, file, line) for file, line in stack if _is_users_file(file))
    if (found := next(in_cells, None) or next(in_files, None)) is None:
        return None
    name, file, number = found
    return Line(name, number, linecache.getline(file, number).strip())


@cache
def _is_users_file(file: str) -> bool:
    if not file.endswith(".py"):  # C++, or code that was generated
        return file.startswith("<ipython-input-")
    is_installed = any(folder in file for folder in _LIBRARY_FOLDERS)
    return not is_installed and not file.startswith((sysconfig.get_path("stdlib"), _OURS))
