"""`Snapshot`: a machine at one time, as tables and plots."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from devexplorer.analysis import fleet
from devexplorer.analysis.redaction import redacted
from devexplorer.api.storage import StrPath, as_path, write_atomically
from devexplorer.model import document
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Machine
from devexplorer.model.text import valid_text
from devexplorer.render import formatting
from devexplorer.render.views.fleet import fleet_heatmap
from devexplorer.render.views.heatmap import peer_heatmap

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Snapshot:
    """A machine at one time. It is complete, and never asks the driver again.

    Get one from `snapshot`, `load` or `demo`. Each table is a new DataFrame, in which an unknown
    value is `<NA>` and `unavailable` says why.

    >>> dx.demo("dgx1-v100").devices.loc["GPU3", "name"]
    'Tesla V100-SXM2-32GB'
    """

    __slots__ = ("_machine", "_reports")

    def __init__(self, _machine: Machine, /) -> None:
        self._machine = _machine
        self._reports: tuple[tuple[str, str], ...] = ()  # its named texts, for a paste to add to

    @property
    def source(self) -> str:
        """Where it came from, in words: this machine, a file or a demo.

        >>> dx.demo("h100").source
        'Demo h100 (recorded)'
        """
        return formatting.source_name(self._machine)

    @property
    def devices(self) -> "pd.DataFrame":
        """A row for each GPU and MIG slice, labelled as nvidia-smi numbers them.

        >>> dx.demo("h100").devices.loc["GPU0", "compute_capability"]
        '9.0'
        """
        return self._table("devices")

    @property
    def properties(self) -> "pd.DataFrame":
        """A row for each device and CUDA attribute or NVML field.

        >>> facts = dx.demo("h100").properties.set_index("name")
        >>> facts.loc["WARP_SIZE", "text"]
        '32 threads'
        """
        return self._table("properties")

    @property
    def processes(self) -> "pd.DataFrame":
        """A row for each process on each device.

        >>> dx.demo("h100").processes["this_kernel"].tolist()
        [True, False]
        """
        return self._table("processes")

    @property
    def contexts(self) -> "pd.DataFrame":
        """The kernel's primary context on each device that it can see.

        >>> dx.demo("h100").contexts["state"].tolist()
        ['active']
        """
        return self._table("contexts")

    @property
    def streams(self) -> "pd.DataFrame":
        """The streams in the notebook's variables, and each framework's current and default.

        >>> streams = dx.demo("h100").streams
        >>> sorted(set(streams["state"]))
        ['busy', 'idle']
        """
        return self._table("streams")

    @property
    def memory(self) -> "pd.DataFrame":
        """Each device's memory, in parts that add up to its total.

        >>> dx.demo("h100").memory["part"].tolist()[:3]
        ['driver reserve', 'other processes', 'live arrays']
        """
        return self._table("memory")

    @property
    def allocators(self) -> "pd.DataFrame":
        """A row for each framework's pool on each device.

        >>> dx.demo("h100").allocators["framework"].tolist()
        ['torch']
        """
        return self._table("allocators")

    @property
    def allocator_stats(self) -> "pd.DataFrame":
        """The allocators' own counters, a row for each measure and pool.

        >>> dx.demo("h100").allocator_stats["measure"].unique().tolist()
        ['allocated', 'reserved', 'active', 'requested']
        """
        return self._table("allocator_stats")

    @property
    def segments(self) -> "pd.DataFrame":
        """A row for each block of memory that PyTorch has from the driver.

        >>> sorted(set(dx.demo("h100").segments["pool"]))
        ['large', 'small']
        """
        return self._table("segments")

    @property
    def holders(self) -> "pd.DataFrame":
        """The 50 largest rows of `dx.holders()`, as they were then.

        >>> dx.demo("h100").holders["path"][0]
        'first_row'
        """
        return self._table("holders")

    @property
    def libraries(self) -> "pd.DataFrame":
        """The CUDA libraries mapped in the kernel, beside what each framework was built with.

        >>> "cuBLAS" in dx.demo("h100").libraries["family"].values
        True
        """
        return self._table("libraries")

    @property
    def frameworks(self) -> "pd.DataFrame":
        """The installed frameworks' builds.

        >>> dx.demo("h100").frameworks.set_index("name").loc["torch", "backend"]
        'cuda'
        """
        return self._table("frameworks")

    @property
    def capabilities(self) -> "pd.DataFrame":
        """What each imported framework can do on each GPU, and its seed there.

        >>> table = dx.demo("h100").capabilities.set_index(["framework", "feature"])
        >>> table.loc[("torch", "FP8"), "value"]
        True
        """
        return self._table("capabilities")

    @property
    def entry_points(self) -> "pd.DataFrame":
        """The driver's functions by feature, and how each was found.

        >>> dx.demo("h100").entry_points.set_index("name").loc["cuMemCreate", "status"]
        'found'
        """
        return self._table("entry_points")

    @property
    def initialization(self) -> "pd.DataFrame":
        """Each step in starting CUDA, and the cell that took it.

        >>> dx.demo("h100").initialization["name"].tolist()[:3]
        ['library mapped', 'driver initialised', 'context active']
        """
        return self._table("initialization")

    @property
    def checks(self) -> "pd.DataFrame":
        """The outcome of the deep checks, in the snapshot of `dx.doctor(deep=True)`.

        >>> checks = dx.doctor(deep=True).snapshot.checks  # doctest: +SKIP
        >>> checks.set_index("check").loc["allocation and copy", "outcome"]  # doctest: +SKIP
        'passed'
        """
        return self._table("checks")

    @property
    def samples(self) -> "pd.DataFrame":
        """Telemetry, a row for each time and device.

        >>> int(dx.demo("h100").samples["utilization_percent"].max())
        100
        """
        return self._table("samples")

    @property
    def transfers(self) -> "pd.DataFrame":
        """A row for each copy that `measure` tried.

        >>> dx.demo("h100").transfers["route"].unique().tolist()
        ['pinned', 'pageable', 'on-device']
        """
        return self._table("transfers")

    @property
    def hosts(self) -> "pd.DataFrame":
        """A row for each host, with the reason if it shows no GPU.

        >>> dx.demo("hgx-h100").hosts["gpus"].tolist()
        [8]
        """
        return self._table("hosts")

    @property
    def workers(self) -> "pd.DataFrame":
        """A cluster's workers: the GPUs that each sees, or why it gave no answer.

        >>> from distributed import Client
        >>> with Client(n_workers=1, dashboard_address="127.0.0.1:0") as client:
        ...     dx.gather(client).workers["problem"].isna().tolist()
        [True]
        """
        return self._table("workers")

    @property
    def odd_ones(self) -> "pd.DataFrame":
        """Where a cluster's host differs from most.

        >>> files = [dx.demo(name).save(f"{name}.json") for name in ("h100", "hgx-h100")]
        >>> dx.load(*files).odd_ones["aspect"][0]
        'driver'
        """
        return self._table("odd_ones")

    @property
    def unavailable(self) -> "pd.DataFrame":
        """What could not be read, and why.

        >>> unknown = dx.demo("h100").unavailable.set_index("field")
        >>> unknown.loc["fan_speed_percent", "reason"]
        'not supported by this device or driver'
        """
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
        from devexplorer.render.plots.figures import heatmap_figure

        return heatmap_figure(peer_heatmap(self._machine, kind))

    def plot_topology(self) -> "Figure":
        """The wiring as a matplotlib figure: GPUs and NICs by NUMA node and PCIe switch.

        >>> dx.demo("dgx1-v100").plot_topology().savefig("wiring.png")
        """
        from devexplorer.render.plots.wiring import wiring_figure

        return wiring_figure(self._machine)

    def host(self, name: str) -> "Snapshot":
        """One host of a cluster, with labels such as "GPU0" again.

        >>> dx.demo("h100").host("demo-h100").devices.index.tolist()
        ['GPU0']
        """
        return Snapshot(fleet.member(self._machine, name))

    def plot_fleet(self, metric: str = "memory") -> "Figure":
        """Hosts by GPUs, as a heatmap of "memory", "utilization", "temperature" or "power".

        >>> dx.demo("hgx-h100").plot_fleet("power").savefig("fleet.png")
        """
        from devexplorer.render.plots.figures import heatmap_figure

        return heatmap_figure(fleet_heatmap(self._machine, metric))

    def save(self, path: StrPath, *, redact: bool = False) -> Path:
        """Write a `.json` file that `load` opens anywhere, or an `.html` page, and give its path.

        No file has a process's arguments, or anything that looks like a token or a password.
        `redact` also replaces the names of hosts, users and source files, home folders, quoted
        dictionary keys, serial numbers and UUIDs, and leaves out commands and source code.

        >>> dx.snapshot().save("machine.html", redact=True).name
        'machine.html'
        """
        target = as_path(path)
        if target.suffix.lower() not in (".json", ".html", ".htm"):
            raise DevExplorerError(
                f"Cannot save as {str(target)!r}: end the file's name in .json or .html."
            )
        machine = redacted(self._machine) if redact else self._machine
        if target.suffix.lower() == ".json":
            write_atomically(target, document.dumps(machine))
        else:
            from devexplorer.render.html.page import page

            if machine.source.kind == "live":  # to its reader, it is not "this machine"
                machine = replace(
                    machine, source=replace(machine.source, file=valid_text(target.name))
                )
            write_atomically(target, page(machine))
        return target

    def _table(self, name: str, *arguments: str) -> "pd.DataFrame":
        from devexplorer.render.tables.snapshot import by_name  # pandas is slow to load

        return by_name(self._machine, name, *arguments)

    def __repr__(self) -> str:
        from devexplorer.render.text.machine import report  # it loads the doctor

        return report(self._machine)

    def _repr_html_(self) -> str:

        from devexplorer.render.html.static import static_html

        return static_html(self._machine)


def machine_of(source: object) -> Machine:
    """The records inside a `Snapshot` that a user passed."""
    if not isinstance(source, Snapshot):
        raise DevExplorerError(
            f"Expected a Snapshot, not {type(source).__name__}. "
            "Get one from dx.snapshot(), dx.load(path) or dx.demo(name)."
        )
    return source._machine
