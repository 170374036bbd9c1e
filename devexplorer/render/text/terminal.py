"""Prints to a console or a pipe that may not support Unicode."""

import codecs
import errno
from typing import TextIO

_IN_ASCII = str.maketrans(
    {"…": "...", "°": "", "·": "-", "µ": "u", "→": "->", "–": "-", "×": "x", "²": "^2", "␛": "ESC"}
)


def write(text: str, stream: TextIO) -> None:
    """Print a line, replacing symbols with ASCII unless the stream is Unicode.

    This applies to every code page, since the two ends of a Windows pipe often use different ones.
    """
    encoding = codecs.lookup(stream.encoding or "utf-8").name
    if not encoding.startswith("utf"):
        text = text.translate(_IN_ASCII)
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        if error.errno == errno.EINVAL:  # how Windows reports a broken pipe
            raise BrokenPipeError from error
        raise
