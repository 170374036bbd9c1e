"""Reads and writes files, with errors that name the cause."""

import os
import secrets
import stat
from pathlib import Path

from devexplorer.model.errors import DevExplorerError

StrPath = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DevExplorerError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise DevExplorerError(f"Cannot read {path}: {_cause(error)}. Check the path.") from None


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
