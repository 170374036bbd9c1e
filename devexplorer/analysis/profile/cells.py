"""What each watched cell changed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from devexplorer.model.work import CellRun, Usage

SIZES = ("allocated_bytes", "reserved_bytes", "process_bytes", "card_bytes")


class Change(NamedTuple):
    """One device before and after a cell. None stands for having no context on it."""

    before: Usage | None
    after: Usage | None

    def difference(self, size: str) -> int | None:
        before, after = ([usage] if usage else [] for usage in self)
        return growth(before, after, size)

    def matters(self) -> bool:
        """Whether to show it. The whole GPU's usage counts only where ours is unknown."""
        if self.before is None or self.after is None or self.before.failed != self.after.failed:
            return True
        if self.before.problem != self.after.problem:
            return True
        ours = self.difference("process_bytes")
        rest = self.difference("card_bytes") if ours is None else ours
        return bool(rest or self.difference("allocated_bytes") or self.difference("reserved_bytes"))


def changes(run: CellRun) -> Iterator[tuple[str, Change]]:
    before, after = ({usage.place: usage for usage in side} for side in (run.before, run.after))
    for place in before | after:
        if (change := Change(before.get(place), after.get(place))).matters():
            yield place, change


def growth(before: Iterable[Usage], after: Iterable[Usage], size: str) -> int | None:
    """The change in one size over some devices, or None if either side is unknown."""
    old, new = total(before, size), total(after, size)
    return None if old is None or new is None else new - old


def total(usages: Iterable[Usage], size: str) -> int | None:
    """One size over some devices. With none, the process holds nothing."""
    values = [getattr(usage, size) for usage in usages]
    return None if None in values or (size == "card_bytes" and not values) else sum(values)
