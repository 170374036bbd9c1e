"""Whether the command line is being given text on its standard input."""

import os
import select
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any


def has_input(seconds: float) -> bool:
    """Wait for a program that is piped into this one, and only `seconds` for any other pipe.

    ssh and job schedulers leave a silent pipe open, which must not hang a script. Windows cannot
    tell the two kinds apart.
    """
    try:
        pipe: Any = sys.stdin.buffer
        details = os.fstat(pipe.fileno())
        if not (stat.S_ISFIFO(details.st_mode) or stat.S_ISREG(details.st_mode)):
            return False
        if stat.S_ISREG(details.st_mode) or _expects_input(pipe.fileno(), seconds):
            return bool(pipe.peek(1))
    except (AttributeError, OSError, ValueError):  # closed or replaced
        return False
    if seconds:
        print("No input arrived, so this machine is shown. Pass - to wait longer.", file=sys.stderr)
    return False


if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _expects_input(pipe: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0]:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        return True

else:

    def _expects_input(pipe: int, seconds: float) -> bool:
        link = f"pipe:[{os.fstat(pipe).st_ino}]"
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # it has ended, or is another user's
                if os.readlink(process / "fd/1") == link:
                    return True
        return bool(select.select([pipe], [], [], seconds)[0])
