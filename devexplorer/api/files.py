"""Snapshots from files: the user's own, and the bundled demos."""

from dataclasses import replace
from pathlib import Path

from devexplorer.api.snapshot import Snapshot
from devexplorer.api.storage import StrPath, as_path, read_bytes
from devexplorer.model import document
from devexplorer.model.errors import DevExplorerError, unknown_choice
from devexplorer.model.identity import valid_text
from devexplorer.model.records import Machine

DATA = Path(__file__).parent.with_name("data")
DEFAULT_DEMO = "h100"


def load(*paths: StrPath) -> Snapshot:
    """The snapshot in a file that `Snapshot.save` wrote.

    >>> dx.load(dx.demo("h100").save("copy.json")).source
    'File copy.json, Demo h100 (recorded)'
    """
    if len(paths) != 1:
        raise DevExplorerError(f"Give one snapshot file to load, not {len(paths)}.")
    path = as_path(paths[0])
    machine = document.loads(read_bytes(path), str(path))
    return Snapshot(replace(machine, source=replace(machine.source, file=valid_text(path.name))))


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
    return document.loads(read_bytes(DATA / f"{name}.json"), name)
