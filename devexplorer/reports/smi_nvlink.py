"""The lines that `nvidia-smi nvlink` prints under each GPU."""

import re

from devexplorer.model.records import Property
from devexplorer.model.unavailable import NVML
from devexplorer.reports.lines import Lines
from devexplorer.reports.report import Entry, Report

ELISION = re.compile(r"[\[(]?(?:\.{2,}+|…++)[\])]?")
# Of any of its options, and of `nvidia-smi c2c`.
DETAIL = re.compile(
    r"(?:C2C )?Link [0-9]|NVML: Unable to retrieve|NVLE:|Firmware Version:"
    r"|Device does not have or support NVLink",
    re.IGNORECASE,
)
_STATUS = re.compile(r"Link ([0-9]{1,3}): (?:[0-9.,]{1,12} GB/s|active|<?(inactive)>?)(?: .*)?")
_ACTIVE, _INACTIVE = "nvlinks_active", "nvlinks_inactive"


def read_links(lines: Lines, report: Report) -> bool:
    """Count the links of the report's last GPU. True if there were other options' lines too."""
    *earlier, entry = (report.devices[number, None] for number in report.gpus())
    is_up: dict[int, bool] = {}
    is_other = is_cut = False
    while DETAIL.match(lines.text) or ELISION.fullmatch(lines.text):
        if status := _STATUS.fullmatch(lines.text):
            is_up[int(status[1])] = not status[2]
        elif "all links are inactive" in lines.text.lower():
            _put(entry, _ACTIVE, 0)
        elif lines.is_open or ELISION.fullmatch(lines.text):
            is_cut = True
        else:
            is_other = True
        lines.advance()
    if not is_up:
        return is_other
    alike = [_total(e) for e in earlier if e.values.get("name") == entry.values.get("name")]
    if is_cut or not lines.text or (lines.is_open and "Link".startswith(lines.text)):
        is_cut = len(is_up) < max(alike, default=len(is_up) + is_cut)
    down = list(is_up.values()).count(False)
    if is_cut or list(is_up) != list(range(len(is_up))):
        entry.reasons[_ACTIVE] = "the report omits some of this GPU's NVLinks"
    else:
        _put(entry, _ACTIVE, len(is_up) - down)
    _put(entry, _INACTIVE, down)
    return is_other


def has_links(report: Report) -> bool:
    return any(prop.group == "NVLink" for e in report.devices.values() for prop in e.properties)


def _total(entry: Entry) -> int:
    return sum(prop.value for prop in entry.properties if isinstance(prop.value, int))


def _put(entry: Entry, name: str, count: int) -> None:
    entry.properties.append(Property("", "NVLink", name, NVML, count))
