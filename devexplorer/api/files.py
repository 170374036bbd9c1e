"""Snapshots from files: the user's own, and the bundled demos."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from devexplorer.analysis import fleet
from devexplorer.analysis.migrations import migrated
from devexplorer.api.snapshot import Snapshot
from devexplorer.api.storage import StrPath, as_path, check_size, decode, read_text
from devexplorer.model import document
from devexplorer.model.errors import DevExplorerError, unknown_choice
from devexplorer.model.records import Machine
from devexplorer.model.text import valid_text

DATA = Path(__file__).parent.with_name("data")
DEFAULT_DEMO = "h100"
FIRST_DEMO = "h100-x4"  # what an explorer opens at where there is no GPU
_LONGEST_KEPT = 2**20  # more is a log, which is not worth its memory


def load(*paths: StrPath) -> Snapshot:
    """One snapshot from saved files, or from other tools' output, recognized by its content.

    Several reports must be of one machine. Several saved snapshots become a cluster.

    >>> dx.load(dx.demo("h100").save("copy.json")).source
    'File copy.json, Demo h100 (recorded)'
    """
    if not paths:
        raise DevExplorerError("Give one or more files to load.")
    files = [as_path(path) for path in paths]
    return from_contents(
        [(str(path), read_text(path)) for path in files], [path.name for path in files]
    )


def parse(text: str | bytes) -> Snapshot:
    """One snapshot from pasted text: a saved snapshot, or other tools' output.

    >>> dx.parse('''
    ...         GPU0    GPU1
    ... GPU0     X      NV4
    ... GPU1    NV4      X
    ... ''').peers("link").loc["GPU0", "GPU1"]
    'NV4'
    """
    if not isinstance(text, str | bytes):
        raise DevExplorerError(
            f"Expected text, not {type(text).__name__}. For a file, use dx.load."
        )
    check_size("The text", len(text))
    return from_contents(
        [("The text", valid_text(text) if isinstance(text, str) else decode(text))]
    )


def from_contents(contents: Sequence[tuple[str, str]], file_names: Sequence[str] = ()) -> Snapshot:
    """One snapshot from some texts, each of which comes after the name that messages give it."""
    saved = [_opened(content, name) for name, content in contents if document.is_snapshot(content)]
    if not saved:
        from devexplorer.reports import read_reports

        machine = read_reports(contents)
    elif len(saved) < len(contents):
        raise DevExplorerError(
            "A saved snapshot cannot be loaded together with a report. Load them separately;"
            " dx.diff compares them."
        )
    else:
        machine = saved[0] if len(saved) == 1 else fleet.of_saved(saved)
    named = ", ".join(file_names[:3]) + ", …" * (len(file_names) > 3)
    snapshot = Snapshot(
        replace(machine, source=replace(machine.source, file=valid_text(named) or None))
    )
    if not saved and sum(len(content) for _, content in contents) <= _LONGEST_KEPT:
        snapshot._reports = tuple(contents)
    return snapshot


def demos() -> list[str]:
    """The names that `demo` takes.

    >>> "dgx1-v100" in dx.demos()
    True
    """
    return sorted(bundled_names(), key=lambda name: name != DEFAULT_DEMO)


def demo(name: str = DEFAULT_DEMO) -> Snapshot:
    """A bundled snapshot, for trying devexplorer without a GPU.

    >>> dx.demo("dgx1-v100").source
    'Demo dgx1-v100 (modelled)'
    """
    if name not in demos():
        raise unknown_choice("demo", name, demos())
    return Snapshot(bundled(name))


def bundled_names(folder: str = "") -> list[str]:
    return sorted(path.stem for path in (DATA / folder).glob("*.json"))


def bundled(name: str) -> Machine:
    return _opened(read_text(DATA / f"{name}.json"), name)


def _opened(content: str, name: str) -> Machine:
    return migrated(document.loads(content, name))
