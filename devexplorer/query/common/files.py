"""Small files of the system and of installed packages, any of which may be absent."""

from pathlib import Path


def text_of(path: Path) -> str:
    """Empty if it cannot be read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
