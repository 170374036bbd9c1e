"""Sample files and texts, and ways to vary them."""

from dataclasses import replace

import pandas as pd

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from tests.support.simulated import ROOT

DATA = ROOT / "tests/data"
FOLDER = DATA / "reports"
SAMPLES = {path.name: path.read_text() for path in sorted(FOLDER.iterdir())}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CUPY_ERROR = "Out of memory allocating 4,294,967,296 bytes (allocated so far: 0 bytes)."


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def edited(snapshot, **changes):
    machine = machine_of(snapshot)
    return dx.Snapshot(
        replace(machine, **{k: change(getattr(machine, k)) for k, change in changes.items()})
    )


def with_profile(machine, **changes):
    """The machine with these fields of its one profile replaced."""
    return replace(machine, profiles=(replace(machine.profile, **changes),))


def rows(table):
    return [tuple(None if cell is pd.NA else cell for cell in row) for row in table.to_numpy()]
