"""Notes each moment at which one thread moves from one of the user's lines to another."""

import sys
import time
from array import array
from collections.abc import Iterator
from types import CodeType, FrameType

from devexplorer.model.events import NO_LINE, LineEvents, SourceLine
from devexplorer.query.kernel.user_code import cell_numbers, is_users_file, name_of, source_of

MAX_STEPS = 1_000_000  # 16 bytes each
_LINE_BITS = 24  # a line's key is its file's number, shifted by this, plus its own
_MODULE = "<module>"


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_users_frame(frame: FrameType) -> bool:
    """A script may have any name, and IPython, which runs the magic, may be in a clone."""
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    is_users = module == "__main__" or file in cell_numbers() or is_users_file(file)
    return is_users and not module.startswith("IPython.")


class LineLog:
    """In a notebook the user's code is the cells. In a script it is every file of the user's."""

    def __init__(self) -> None:
        nearest = next(filter(_is_users_frame, frames_from(sys._getframe())), None)
        self._main_file = nearest.f_code.co_filename if nearest else ""
        self._follows_files = self._main_file not in cell_numbers()
        self.bases: dict[str, int] = {}  # by file; 0 for those that are not the user's
        self.codes: dict[int, CodeType] = {}  # the user's that ran, by id
        self.steps, self.times = array("q"), array("d")
        self._current = self._awaiting = NO_LINE

    def base(self, file: str) -> int:
        """The key of a file's line 0, or 0 if it is not the user's."""
        if (found := self.bases.get(file)) is None:
            is_users = file == self._main_file or file in cell_numbers()
            is_users = is_users or (self._follows_files and is_users_file(file))
            found = self.bases[file] = (len(self.bases) + 1) << _LINE_BITS if is_users else 0
        return found

    def move(self, key: int, is_start: bool) -> bool:
        """Note a move to a line, and tell whether the log has space for another."""
        if key != self._current:
            self._current = key
            self.times.append(time.perf_counter())
            self.steps.append(2 * key + is_start)
        return len(self.steps) < MAX_STEPS

    def move_to(self, frame: FrameType | None, *, is_start: bool = False) -> None:
        """Note a move to the nearest line of the user's, from this frame outwards."""
        while frame:
            if base := self.base(frame.f_code.co_filename):
                self.move(base + (frame.f_lineno or 0), is_start)
                return
            frame = frame.f_back
        self.move(self._awaiting, False)

    def leave(self, frame: FrameType, *, is_suspended: bool) -> None:
        """Note that a frame stops. The time for which a cell awaits is that of its own line."""
        if frame.f_code.co_name == _MODULE and frame.f_code.co_filename == self._main_file:
            key = self.base(self._main_file) + (frame.f_lineno or 0)
            self._awaiting = key if is_suspended else NO_LINE
        self.move_to(frame.f_back)

    def take(self, origin: float, ended_at: float, *, is_complete: bool) -> LineEvents:
        """Hand over all that was noted. A generator's frame may keep this log for long."""
        steps, times, codes = self.steps, self.times, self.codes
        self.steps, self.times, self.codes = array("q"), array("d"), {}
        del times[len(steps) :]  # an interrupt may have come between the two
        keys = {step // 2 for step in set(steps)} - {NO_LINE}
        for code in codes.values():
            if code.co_name != _MODULE:
                last = max((line or 0 for *_, line in code.co_lines()), default=0)
                base = self.base(code.co_filename)
                keys.update(range(base + code.co_firstlineno, base + last + 1))
        if steps and steps[-1] == NO_LINE:  # showing a traceback is no part of the cell
            ended_at = times[-1]
        complete = None if is_complete else (times[-1] if times else origin) - origin
        return LineEvents(self._lines(keys), steps, times, origin, ended_at - origin, complete)

    def _lines(self, keys: set[int]) -> dict[int, SourceLine]:
        """The text of these lines, and of all the recorded cell, which comes first."""
        lines = {}  # by name and number: above another cell magic, `%%gpu` runs a cell in a cell
        for file, base in sorted(self.bases.items(), key=lambda pair: pair[0] != self._main_file):
            numbers = {key - base for key in keys if key >> _LINE_BITS == base >> _LINE_BITS}
            source = source_of(file) if numbers else []
            if name_of(file) == name_of(self._main_file) and not self._follows_files:
                numbers.update(range(1, len(source) + 1))
            for number in sorted(numbers - {0}):
                line = SourceLine(name_of(file), number, "".join(source[number - 1 : number]))
                lines[line[:2]] = base + number, line
        return dict(lines.values())
