"""`nvidia-smi --query-gpu`, once or in a loop."""

import csv
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any

from devexplorer.model.records import TELEMETRY_FIELDS, Telemetry
from devexplorer.reports.lines import Lines, excerpt
from devexplorer.reports.report import MOST_DEVICES, Format, Report
from devexplorer.reports.rounds import devices_in_a_round
from devexplorer.reports.smi_fields import BY_NAME, FIELDS, fill
from devexplorer.reports.values import LogClock, whole

_KNOWN = {
    "timestamp",
    "index",
    "count",
    "driver_version",
    *(c for f in FIELDS for c in f.columns.split()),
}
_COLUMN = re.compile(r"([a-z_][\w.]{0,80})(?: ?\[([^\]]{0,8})\])?", re.IGNORECASE)
_FIRST_COLUMN = re.compile(
    r"""(?<![\w.=/,-])"?[a-z_][\w.]{0,80}+(?: ?\[[^\]]{0,8}\])?"? ?(?:[,;\t]|$)""", re.IGNORECASE
)
_COMMAND = re.compile(r"--query-gpu[= ]['\"]?((?:[\w.]{1,80}+, ?){0,300}+[\w.]{1,80})")
_IDENTITIES = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id")
_NUMBER = re.compile(r"\s*+[0-9][0-9.,:/x ]{0,30}+(?:MiB|MHz|W|%)?\s*+")
_A_GPU = re.compile("NVIDIA|GeForce|Tesla|Quadro|GRID|TITAN|RTX|GTX|GPU-")
_UNITS = ("MiB", "MHz", "W", "%")
_CACHED = 2**16

Row = list[str]


def _split(line: str, delimiter: str) -> Row:
    if '"' not in line:
        return line.split(delimiter)
    try:
        return next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _unwrapped(line: str) -> str:
    """A spreadsheet that took the whole line for one cell saves it in quotes."""
    return match[1] if (match := re.fullmatch(r'\s*+"([^"]*+)"[;,\s]*+', line)) else line


def _header(line: str) -> tuple[list[str], str] | None:
    """The columns' names, and the delimiter."""
    line = _unwrapped(line).strip()
    delimiter = max(",;\t", key=line.rstrip(",;").count)
    cells = [" ".join(cell.split()) for cell in _split(line.rstrip(",;"), delimiter)]
    matches = [_COLUMN.fullmatch(cell) for cell in cells if cell]
    if not all(matches):
        return None
    names = [cell.partition("[")[0].strip().lower() for cell in cells]
    known = _KNOWN.intersection(names)
    telling = any("." in name or "_" in name for name in known) or (
        len(known) > 1 and known == set(names)
    )
    is_ours = (telling or names == ["name"]) and "pid" not in names  # that is a list of processes
    return (names, delimiter) if is_ours else None


def _find(text: str, lines: Lines) -> int | None:
    if command := _COMMAND.search(text):
        return command.start()
    if not any(name in text.lower() for name in ("name", "uuid", ".", "_")):
        return None
    first = _FIRST_COLUMN.search(lines.raw, 0, len(text) * 2)
    if first is None or _header(lines.raw[first.start() :]) is None:
        return None
    return len(" ".join(lines.raw[: first.start()].split()))


def refuse_headless(lines: Lines) -> None:
    while lines.text:
        if re.search(r"[0-9] (?:MiB|%|W)\"? ?[,;] ?\"?[0-9]", lines.text):
            raise lines.error(
                "this looks like nvidia-smi's CSV, but no header says what the columns are. "
                "Put the header, or the command with its --query-gpu, above it"
            )
        lines.advance()


def _read(lines: Lines) -> Report | None:
    if command := _COMMAND.match(lines.text):
        headless = "noheader" in lines.text or any(
            "noheader" in line for line in list(lines.earlier)[-1:]
        )
        lines.advance()
        if not headless or lines.in_another_format() or _find(lines.text, lines) is not None:
            return None
        return _Table(lines, command[1].lower().replace(" ", "").split(","), ",").read(
            expected=False
        )
    header = _header(lines.raw)
    lines.advance()
    return header and _Table(lines, *header).read(expected=len(header[0]) > 1)


class _Table:
    def __init__(self, lines: Lines, names: list[str], delimiter: str) -> None:
        self._lines, self._names, self._delimiter = lines, names, delimiter
        self._first_line = lines.number
        self._report = Report(complete=False)
        self._clock = LogClock()
        self._places = {name: position for position, name in enumerate(names)}
        self._columns = [
            (field.name, self._places[column])
            for field in FIELDS
            for column in field.columns.split()
            if column in self._places
        ]
        last = [BY_NAME[name].unit for name, place in self._columns if place == len(names) - 1]
        self._last_has_unit = bool({"bytes", *_UNITS}.intersection(last))
        self._round_length: int | None = None  # where a loop repeats its header

    def read(self, *, expected: bool) -> Report | None:
        identity = next((self._places[name] for name in _IDENTITIES if name in self._places), None)
        clock, telemetry_of = self._places.get("timestamp"), self._telemetry_reader()
        keys: list[str] = []
        times: list[float] = []
        readings: list[Telemetry] = []
        rows: dict[Any, tuple[int, Row]] = {}  # each device's last, or the last few if unnamed
        for row in self._rows():
            try:
                readings.append(telemetry_of(row))
                if clock is not None:
                    times.append(self._time(" ".join(row[clock].split())))
            except ValueError as error:
                raise self._lines.error(str(error)) from None
            if identity is None:
                rows[len(readings) - 1] = self._lines.number, row
                rows.pop(len(readings) - 1 - MOST_DEVICES, None)
            else:
                key = row[identity].strip()
                rows[key] = self._lines.number, row
                keys.append(sys.intern(key))
                if len(rows) > MOST_DEVICES:
                    raise self._lines.error(f"it names more than {MOST_DEVICES} GPUs")
        if not readings:
            if expected:
                raise self._lines.cut_short("the CSV has no row under its header")
            return None
        if identity is None:
            count = self._count_unnamed(times, len(readings), [row for _, row in rows.values()])
            numbers = [position % count for position in range(len(readings))]
            last = {position % count: row for position, row in rows.items()}
        else:
            numbering = self._numbering(rows)
            numbers, last = (
                [numbering[key] for key in keys],
                {numbering[key]: row for key, row in rows.items()},
            )
        return self._finish(last, numbers, times, readings)

    def _time(self, text: str) -> float:
        try:
            return self._clock.read(text)
        except ValueError as error:
            raise ValueError(f"{excerpt(text)} {error}") from None

    def _telemetry_reader(self) -> Callable[[Row], Telemetry]:
        """A long log repeats itself, so equal texts and equal readings are converted once."""
        columns = [(name, place) for name, place in self._columns if name in TELEMETRY_FIELDS]
        readers = [lru_cache(_CACHED)(BY_NAME[name].read) for name, _ in columns]
        if not columns:
            return lambda _row: Telemetry()
        pick = itemgetter(*(place for _, place in columns), columns[0][1])  # always a tuple

        @lru_cache(_CACHED)
        def convert(texts: tuple[str, ...]) -> Telemetry:
            values: dict[str, Any] = {}
            for (name, _), read, text in zip(columns, readers, texts, strict=False):
                if values.get(name) is None:
                    values[name] = read(text)
            return Telemetry(**values)

        return lambda row: convert(pick(row))

    def _rows(self) -> Iterator[Row]:
        """Lines that are no rows are passed by: a driver's errors, a prompt, the poster's words."""
        lines, width, count = self._lines, len(self._names), 0
        previous: Row = []
        stray = last_line = 0
        while lines.text:
            row = _split(_unwrapped(lines.raw) if '"' in lines.raw else lines.raw, self._delimiter)
            while len(row) > width and not row[-1].strip(" ;"):
                row.pop()
            if row[0].strip(' "').lower().startswith(self._names[0]) and (
                again := _header(lines.raw)
            ):
                if again[0] != self._names:
                    return
                self._round_length = self._round_length or count or None
            elif self._is_row(row, previous, adjoins=lines.number == last_line + 1):
                if stray:
                    self._report.notes.append(
                        f"{lines.place(stray)}: this line is no row, and is left out"
                    )
                if self._is_whole(row, previous):
                    yield row
                    previous, count = row, count + 1
                stray, last_line = 0, lines.number
            elif lines.in_another_format() or _find(lines.text, lines) is not None:
                return
            elif lines.text.strip(',;" '):
                stray = stray or lines.number
            lines.advance()

    def _is_row(self, row: Row, previous: Row, *, adjoins: bool) -> bool:
        """Perhaps a damaged one."""
        first, width = row[0].strip(), len(self._names)
        if (
            self._names[0] in ("timestamp", "index")
            and len(row) == width > 1
            and first[:1].isdigit()
        ):
            return True
        if not self._lines.text.strip(',;" ') or self._lines.in_another_format():
            return False
        if not previous:
            return width > 1 or self._names != ["name"] or bool(_A_GPU.search(first))
        if len(row) != width:
            ours, theirs = (re.sub("[0-9]", "0", cell.strip()) for cell in (first, previous[0]))
            return bool(ours) and (
                ours == theirs or (self._lines.is_open and theirs.startswith(ours))
            )
        numeric = [
            cell for cell, above in zip(row, previous, strict=True) if _NUMBER.fullmatch(above)
        ]
        if not numeric:
            return first[:3] == previous[0].strip()[:3] or (adjoins and bool(_A_GPU.search(first)))
        return all(_NUMBER.fullmatch(cell) or cell.strip()[:1] in "[N" for cell in numeric)

    def _is_whole(self, row: Row, previous: Row) -> bool:
        lines, width = self._lines, len(self._names)
        if len(row) == width and not lines.is_open:
            return True
        is_log = bool(previous) and "timestamp" in self._places
        is_cut = len(row) != width or _lacks_its_end(row, previous, self._last_has_unit)
        is_doubtful = not is_cut and _is_shorter(row, previous)
        if lines.is_open and is_log and (is_cut or is_doubtful):
            self._report.notes.append(
                f"{lines.place()}: the log ends within this row, which is left out"
            )
            return False
        if is_cut:
            raise lines.cut_short(
                f"the header has {width} columns, which this row does not fill exactly"
            )
        if is_doubtful:
            self._report.notes.append(
                f"{lines.place()}: no line end follows, so its last value may be cut short"
            )
        return True

    def _numbering(self, rows: dict[str, tuple[int, Row]]) -> dict[str, int]:
        if "index" not in self._places:
            self._report.numbering = "none"
            return {key: position for position, key in enumerate(rows)}
        numbers = {}
        for key, (line, _) in rows.items():
            try:
                numbers[key] = whole(key)
            except ValueError as error:
                raise self._lines.error(f"the index {excerpt(key)} {error}", line) from None
            if not 0 <= numbers[key] < 10_000:
                raise self._lines.error(f"the index {excerpt(key)} is out of range", line)
        return numbers

    def _count_unnamed(self, times: list[float], total: int, rows: list[Row]) -> int:
        self._report.numbering = "none"
        stated = rows[-1][self._places["count"]].strip() if "count" in self._places else ""
        named = {name for name, _ in self._columns}
        if self._round_length or total == 1:
            count: int | None = self._round_length or 1
        elif times:
            count = None if self._clock.coarse else devices_in_a_round(times)
        elif stated == str(total) or not named.intersection(TELEMETRY_FIELDS) - {
            "memory_total_bytes"
        }:
            count = total
        elif total <= 16 and named & {"name", "memory_total_bytes"}:
            count = total
            self._report.notes.append(
                f"{self._lines.place(self._first_line)}: with no index or timestamp, each row is"
                " taken for a GPU, not for a round of a loop"
            )
        else:
            count = None
        if count is None or count > MOST_DEVICES:
            raise self._lines.error(
                "it cannot be told which rows are of which GPU. Add index to --query-gpu",
                self._first_line,
            )
        return count

    def _finish(
        self,
        last: dict[int, tuple[int, Row]],
        numbers: list[int],
        times: list[float],
        readings: list[Telemetry],
    ) -> Report:
        report = self._report
        for number, (line, row) in sorted(last.items()):
            try:
                fill(report.device(number), ((name, row[place]) for name, place in self._columns))
            except ValueError as error:
                raise self._lines.error(str(error), line) from None
            if "driver_version" in self._places:
                version = row[self._places["driver_version"]].strip().replace(",", ".")
                report.host |= (
                    {"driver_version": version} if re.fullmatch(r"[0-9.]+", version) else {}
                )
        logs = {number: report.device(number).readings for number in last}
        for number, time, reading in zip(numbers, times, readings, strict=False):
            logs[number].append((time, reading))
        report.taken_at = max(times, default=None)
        if not times and len(readings) > len(last):
            report.notes.append(
                f"{self._lines.place(self._first_line)}: the log has no timestamp column, so only"
                " its last round is kept"
            )
        return report


def _lacks_its_end(row: Row, previous: Row, has_unit: bool) -> bool:
    last = row[-1].strip()
    with_units = has_unit and any(cell.rstrip().endswith(_UNITS) for cell in (*row, *previous))
    return not last or ((with_units or last.startswith("[")) and not last.endswith((*_UNITS, "]")))


def _is_shorter(row: Row, previous: Row) -> bool:
    ours, theirs = row[-1].strip(), previous[-1].strip() if previous else ""
    may_go_on = theirs.startswith(ours) or ours.replace(".", "").isdigit()
    return len(ours) < len(theirs) and may_go_on


FORMAT = Format(
    "nvidia-smi CSV",
    "nvidia-smi --query-gpu=timestamp,index,name,memory.used --format=csv [-l 1]",
    _find,
    _read,
)
