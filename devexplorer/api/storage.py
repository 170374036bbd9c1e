"""Reads and writes files, with errors that name the cause."""

import io
import os
import secrets
import stat
from pathlib import Path
from typing import BinaryIO

from devexplorer.model.errors import DevExplorerError

StrPath = str | os.PathLike[str]
MOST_BYTES = 2 * 2**30


def as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DevExplorerError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_stream(file, str(path))
    except (OSError, ValueError) as error:
        raise DevExplorerError(f"Cannot read {path}: {_cause(error)}. Check the path.") from None


def read_stream(file: BinaryIO, name: str) -> bytes:
    """A file past the limit is refused unread; a pipe, once it has passed it."""
    details = os.fstat(file.fileno())
    check_size(name, details.st_size)
    if stat.S_ISREG(details.st_mode):
        return file.read()
    received = io.BytesIO()
    while chunk := file.read(2**20):
        received.write(chunk)
        check_size(name, received.tell())
    return received.getvalue()


def check_size(name: str, size: int) -> None:
    if size > MOST_BYTES:
        raise DevExplorerError(
            f"{name} is larger than the limit of {MOST_BYTES / 2**30:g} GiB. Split it, or keep"
            " fewer columns."
        )


def write_atomically(path: Path, text: str) -> None:
    """Afterwards the file is whole, old or new, whatever happened meanwhile."""
    try:
        target = Path(os.path.realpath(path))  # write through a link, not over it
        draft = target.with_name(f".devexplorer-{secrets.token_hex(4)}.tmp")
        try:
            with draft.open("x", encoding="utf-8") as file:
                if target.exists():
                    draft.chmod(stat.S_IMODE(target.stat().st_mode))
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        message = f"Cannot write {path}: {_cause(error)}. Nothing was changed; try another path."
        raise DevExplorerError(message) from None


def _cause(error: OSError | ValueError) -> str:
    return str(getattr(error, "strerror", None) or error).lower()
