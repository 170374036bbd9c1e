"""The square tables in which every vendor's tool prints its links."""

import re
from collections.abc import Callable, Iterator, Sequence

from devexplorer.reports.lines import Lines, excerpt
from devexplorer.reports.report import MAX_DEVICES

CPU_LIST = re.compile(r"[0-9]{1,5}(?>-[0-9]{1,5}|)(?>(?:,[0-9]{1,5}(?>-[0-9]{1,5}|))*)")


def read_rows(
    lines: Lines,
    labels: Sequence[str],
    cell: str,
    *,
    needed: int | None = None,
    words: Callable[[str], list[str]] = str.split,
) -> Iterator[tuple[int, list[str], list[str]]]:
    """From the line under the header: each row's position, its cells and its further words.

    The cursor is on a row while it is given. Rows past the first `needed` may be absent.
    """
    if len(labels) > MAX_DEVICES or len(set(labels)) < len(labels):
        raise lines.error("the header above repeats a device, or has too many devices")
    is_cell = re.compile(cell).fullmatch
    for position, label in enumerate(labels):
        first, *rest = words(lines.text) or [""]
        if first != label:
            if position >= (len(labels) if needed is None else needed):
                return
            raise lines.cut_short(f"the row for {excerpt(label)} is missing")
        cells = rest[: len(labels)]
        if len(cells) < len(labels) or not all(map(is_cell, cells)):
            raise lines.cut_short(f"the row for {excerpt(label)} should have {len(labels)} cells")
        yield position, cells, rest[len(labels) :]
        lines.advance()


def check_further_cells(lines: Lines, words: Sequence[str], most: int = 0) -> None:
    if len(words) > most:
        raise lines.cut_short("this row has more cells than the header has columns")


def checked_cpus(lines: Lines, cpus: str, earlier: Sequence[str | None]) -> str:
    """A list at the very end of the text must be as long as one above it."""

    def size(text: str) -> int:
        spans = (span.split("-") for span in text.split(","))
        return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)

    if not CPU_LIST.fullmatch(cpus):
        raise lines.cut_short(f"{excerpt(cpus)} is not a list of CPUs or NUMA nodes")
    sizes = {size(other) for other in earlier if other}
    if lines.is_open and lines.text.endswith(cpus) and sizes and size(cpus) not in sizes:
        raise lines.cut_short("the list of CPUs is incomplete")
    return cpus
