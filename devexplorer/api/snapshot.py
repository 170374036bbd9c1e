"""`Snapshot`: one look at a machine, as tables and plots."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from devexplorer.api.storage import StrPath, as_path, write_atomically
from devexplorer.model import document
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Machine
from devexplorer.render import text, words
from devexplorer.render.heatmap import peer_heatmap

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Snapshot:
    """One look at a machine. It is complete, and never asks the driver again.

    Get one from `snapshot`, `load` or `demo`. Each table is a new DataFrame, in which an unknown
    value is `<NA>` and `unavailable` says why.

    >>> dx.demo("dgx1-v100").devices.loc["GPU3", "name"]
    'Tesla V100-SXM2-32GB'
    """

    __slots__ = ("_machine",)

    def __init__(self, _machine: Machine, /) -> None:
        self._machine = _machine

    @property
    def source(self) -> str:
        """Where it came from, in words: this machine, a file or a demo."""
        return words.source_name(self._machine)

    @property
    def devices(self) -> "pd.DataFrame":
        """A row for each GPU and MIG slice, labelled as nvidia-smi numbers them."""
        return self._table("devices")

    @property
    def properties(self) -> "pd.DataFrame":
        """A row for each device and CUDA attribute or NVML field."""
        return self._table("properties")

    @property
    def processes(self) -> "pd.DataFrame":
        """A row for each process on each device."""
        return self._table("processes")

    @property
    def contexts(self) -> "pd.DataFrame":
        """The kernel's primary context on each device that it can see."""
        return self._table("contexts")

    @property
    def streams(self) -> "pd.DataFrame":
        """The streams in the notebook's variables, and each framework's current and default."""
        return self._table("streams")

    @property
    def memory(self) -> "pd.DataFrame":
        """Each device's memory, in parts that add up to its total."""
        return self._table("memory")

    @property
    def allocators(self) -> "pd.DataFrame":
        """A row for each framework's pool on each device."""
        return self._table("allocators")

    @property
    def allocator_stats(self) -> "pd.DataFrame":
        """The allocators' own counters, a row for each measure and pool."""
        return self._table("allocator_stats")

    @property
    def segments(self) -> "pd.DataFrame":
        """A row for each block of memory that PyTorch has from the driver."""
        return self._table("segments")

    @property
    def holders(self) -> "pd.DataFrame":
        """The 50 largest rows of `dx.holders()`, as they were then."""
        return self._table("holders")

    @property
    def libraries(self) -> "pd.DataFrame":
        """The CUDA libraries mapped in the kernel, beside what each framework was built with."""
        return self._table("libraries")

    @property
    def frameworks(self) -> "pd.DataFrame":
        """The installed frameworks' builds."""
        return self._table("frameworks")

    @property
    def capabilities(self) -> "pd.DataFrame":
        """What each imported framework can do on each GPU, and its seed there."""
        return self._table("capabilities")

    @property
    def entry_points(self) -> "pd.DataFrame":
        """The driver's functions by feature, and how each was found."""
        return self._table("entry_points")

    @property
    def initialization(self) -> "pd.DataFrame":
        """Each step in starting CUDA, and the cell that took it."""
        return self._table("initialization")

    @property
    def checks(self) -> "pd.DataFrame":
        """The outcome of the deep checks, in the snapshot of `dx.doctor(deep=True)`."""
        return self._table("checks")

    @property
    def samples(self) -> "pd.DataFrame":
        """Telemetry, a row for each time and device."""
        return self._table("samples")

    @property
    def transfers(self) -> "pd.DataFrame":
        """A row for each copy that `measure` tried."""
        return self._table("transfers")

    @property
    def unavailable(self) -> "pd.DataFrame":
        """What could not be read, and why."""
        return self._table("unavailable")

    def peers(self, kind: str = "link") -> "pd.DataFrame":
        """A square table, row to column, of "link", "access" or "atomics".

        After `measure`, also of "bandwidth" (GB/s), "latency" (µs) and "check".

        >>> dx.demo("dgx1-v100").peers("link").loc["GPU0", "GPU3"]
        'NV2'
        """
        return self._table("peers", kind)

    def plot_peers(self, kind: str = "link") -> "Figure":
        """`peers(kind)` as a matplotlib heatmap.

        >>> dx.demo("dgx1-v100").plot_peers("access").savefig("access.png")
        """
        from devexplorer.render.figures import heatmap_figure

        return heatmap_figure(peer_heatmap(self._machine, kind))

    def save(self, path: StrPath) -> Path:
        """Write a `.json` file that `load` opens on any machine, and give its path.

        >>> dx.snapshot().save("machine.json").name
        'machine.json'
        """
        target = as_path(path)
        if target.suffix.lower() != ".json":
            raise DevExplorerError(f"Cannot save as {str(target)!r}: end the file's name in .json.")
        write_atomically(target, document.dumps(self._machine))
        return target

    def _table(self, name: str, *arguments: str) -> "pd.DataFrame":
        return table_of(self._machine, name, *arguments)

    def __repr__(self) -> str:
        return text.report(self._machine)

    def _repr_html_(self) -> str:
        from devexplorer.render import html

        return html.still(self._machine)


def table_of(machine: Machine, name: str, *arguments: str) -> "pd.DataFrame":
    build = getattr(import_module("devexplorer.render.tables"), name)  # pandas is slow to load
    frame: pd.DataFrame = build(machine, *arguments)
    return frame


def machine_of(source: object) -> Machine:
    """The records inside a `Snapshot` that a user passed."""
    if not isinstance(source, Snapshot):
        raise DevExplorerError(
            f"Expected a Snapshot, not {type(source).__name__}. "
            "Get one from dx.snapshot(), dx.load(path) or dx.demo(name)."
        )
    return source._machine
