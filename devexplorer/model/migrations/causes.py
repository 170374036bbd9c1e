"""The cause of an unknown value, for files that give it only in words.

The patterns match the wording of the releases that saved those files, so they must not follow
today's messages.
"""

import re

from devexplorer.model.migrations.documents import Json
from devexplorer.model.missing import Cause
from devexplorer.model.unavailable import ALLOCATOR, PROCESSES, REPORT, STREAMS

# The first pattern that is found wins.
_CAUSES = {
    r" hung \(": Cause.HUNG,
    r" crashed ": Cause.CRASHED,
    r"^no NVIDIA driver is installed \(": Cause.NO_DRIVER,
    r"^not supported by this ": Cause.NOT_SUPPORTED,
    r"^no permission": Cause.NO_PERMISSION,
    r"^the GPU is lost": Cause.GPU_LOST,
    r"^no answer yet: ": Cause.STARTING,
    r"^GPM needs two readings": Cause.TOO_EARLY,
    r"^torch's build for XPU or ROCm finds no|^SYCL lists no device": Cause.NONE_LISTED,
}
_TOPICS = {r" allocator$": ALLOCATOR, r" streams$": STREAMS, r"^processes [0-9]": PROCESSES}


def add_cause(entry: Json) -> None:
    field, reason = str(entry.get("field")), str(entry.get("reason"))
    entry["cause"] = next(
        (c for sign, c in _CAUSES.items() if re.search(sign, reason)), Cause.OTHER
    )
    entry["topic"] = next((t for sign, t in _TOPICS.items() if re.search(sign, field)), None)
    if field == REPORT:  # "FILE, line 3: ..." or "FORMAT (FILE, line 3) ..."
        in_brackets = re.findall(r"\((.{1,4096}?), line [0-9]+\)", reason)
        entry["files"] = in_brackets or re.findall(r"(?s)^(.+), line [0-9]", reason)
