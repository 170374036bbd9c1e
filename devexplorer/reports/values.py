"""Numbers and times as tools print them, and as spreadsheets save them again."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

_LATEST_YEAR = 2200
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_PRINTED_TIME = re.compile(
    rf"({'|'.join(_MONTHS)}) ([0-9]{{1,2}}) ([0-9]{{2}}):([0-9]{{2}}):([0-9]{{2}}) ([0-9]{{4}})"
)
_LOGGED_TIME = re.compile(
    r"([0-9]{1,4})([-/.])([0-9]{1,2})\2([0-9]{1,4})[ T,]{1,2}([0-9]{1,2}):([0-9]{2})"
    r"(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)? ?([AP]M)?Z?"
)
_GROUPED = re.compile(r"[0-9]{1,3}([., '])[0-9]{3}(?:\1[0-9]{3}){0,3}")
_DECIMAL = re.compile(r"(-?[0-9]{1,12})(?:[.,]([0-9]{1,2}|[0-9]{4,17}))?")


def whole(text: str) -> int:
    """nvidia-smi prints no fraction here, so three digits after a mark are thousands."""
    if _GROUPED.fullmatch(text) and not re.fullmatch(r"[0-9]+\.000", text):
        return int(re.sub(r"\D", "", text))
    if (value := decimal(text)) % 1:
        raise ValueError("is not a whole number")
    return int(value)


def decimal(text: str) -> float:
    if grouped := re.fullmatch(r"([0-9]{1,3})([., '])([0-9]{3})(?!\2)[.,]([0-9]{1,2})", text):
        return float(f"{grouped[1]}{grouped[3]}.{grouped[4]}")
    if match := _DECIMAL.fullmatch(text):
        return float(f"{match[1]}.{match[2] or 0}")
    raise ValueError(
        "is ambiguous: its separator could mark decimals or thousands"
        if _GROUPED.fullmatch(text)
        else "is not a number"
    )


def _seconds(year: int, month: int, day: int, hour: int, minute: int, second: int) -> float:
    """No report names its time zone, so its clock is taken as it stands."""
    if not 1970 <= year < _LATEST_YEAR:
        raise ValueError("has an implausible year")
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        raise ValueError("is not a valid date") from None


def printed_time(lines: Iterable[str]) -> float | None:
    """The first time such as "Tue Jul 14 09:00:26 2026" in these lines."""
    for match in filter(None, map(_PRINTED_TIME.search, lines)):
        day, hour, minute, second, year = map(int, match.groups()[1:])
        try:
            return _seconds(year, _MONTHS.index(match[1]) + 1, day, hour, minute, second)
        except ValueError:
            continue
    return None


class LogClock:
    """Reads a log's times. It is `coarse` if a spreadsheet has dropped their seconds."""

    def __init__(self) -> None:
        self.coarse = False
        self._day_first: bool | None = None
        self._last = "", 0.0

    def read(self, text: str) -> float:
        second, point, fraction = text.rpartition(".")
        if second == self._last[0] and point and len(fraction) == 3 and fraction.isdecimal():
            return self._last[1] + int(fraction) / 1000  # most rows, at a fraction of the cost
        match = _LOGGED_TIME.fullmatch(text)
        if match is None:
            raise ValueError("is not a date and time; a spreadsheet may have shortened it")
        hour = int(match[5]) if match[9] is None else int(match[5]) % 12 + 12 * (match[9] == "PM")
        seconds = _seconds(*self._date(match), hour, int(match[6]), int(match[7] or 0))
        self.coarse |= match[7] is None
        if match[8] and text.endswith(f".{match[8]}"):
            self._last = second, seconds
        return seconds + float(f"0.{match[8] or 0}")

    def _date(self, match: re.Match[str]) -> tuple[int, int, int]:
        first, middle, last = int(match[1]), int(match[3]), int(match[4])
        if len(match[1]) == 4:
            return first, middle, last
        if match[2] == "." or first > 12 or middle > 12:
            self._day_first = middle <= 12
        elif self._day_first is None and first != middle:
            raise ValueError(
                "is ambiguous: the day or the month could be first. Use year/month/day"
            )
        year = last + 2000 * (len(match[4]) == 2)
        return (year, middle, first) if self._day_first else (year, first, middle)
