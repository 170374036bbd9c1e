"""Reads what an installed package's files say of it, without importing it."""

import re
from collections.abc import Iterator
from pathlib import Path


def first_match(pattern: str, text: str) -> str | None:
    """The first group of the pattern's first match."""
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def distributions(folders: list[Path], pattern: str) -> Iterator[tuple[str, str, Path]]:
    """The name, version and metadata folder of each distribution whose name fits a glob."""
    for folder in folders:
        for info in folder.glob(f"{pattern}-[0-9]*.dist-info"):
            name, _, version = info.stem.partition("-")
            yield name, version, info


def version_of(package: Path) -> str | None:
    """The version of the distribution that has this package's name."""
    return next((version for _, version, _ in distributions([package.parent], package.name)), None)
