"""What devexplorer knows about a machine, whatever the source.

Records name a device by `Device.id`. None always means unknown, and `Machine.unavailable` says
why. These fields are the snapshot file's format: see docs/snapshot-format.md before changing one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal

from devexplorer.model.identity import cuda_id
from devexplorer.model.memo import remember_last
from devexplorer.model.memory import Allocator, AllocatorStat, Holder, LiveArrays, Segment, Share
from devexplorer.model.setup import (
    EntryPoint,
    Framework,
    InitState,
    Library,
    Probe,
    Seed,
    Setup,
    System,
)
from devexplorer.model.work import AllocatorChange, CellRun, Lane, Span, Tally, Trace, Transfer

Value = bool | int | float | str | None
StreamState = Literal["idle", "busy", "capturing", "failed", "not queried"]
ProcessOrigin = Literal["this kernel", "this machine", "outside this container", "unknown"]

# `Unavailable.field` for the things that are more than one column.
WHOLE_DEVICE = "device"
NVML = "NVML"
CUDA = "CUDA"
SYCL = "SYCL"
TORCH = "torch"
PROCESSES = "processes"
HOLDERS = "holders"
REPORT = "report"
WHOLE_HOST = "host"


@dataclass(frozen=True, slots=True)
class Source:
    """Where the records came from. `file` is set on loading and is never saved."""

    kind: Literal["live", "recorded", "modelled", "report", "cluster"] = "live"
    demo: str | None = None
    description: str | None = None
    file: str | None = None
    reports: tuple[str, ...] = ()  # the formats that were read, or a cluster's scheduler


@dataclass(frozen=True, slots=True)
class Host:
    """`selected_uuids` are the devices, in order, that a new process would get from CUDA."""

    name: str
    driver_version: str | None = None
    cuda_version: str | None = None
    visible_devices: str | None = None
    device_order: str | None = None
    selected_uuids: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Telemetry:
    """What changes from second to second."""

    memory_total_bytes: int | None = None
    memory_reserved_bytes: int | None = None
    memory_used_bytes: int | None = None
    memory_free_bytes: int | None = None
    utilization_percent: int | None = None
    memory_activity_percent: int | None = None
    temperature_celsius: int | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: tuple[str, ...] | None = None
    # From here on: GPM's, each a mean since the previous reading.
    gpu_active_percent: float | None = None
    sm_active_percent: float | None = None
    sm_occupancy_percent: float | None = None
    tensor_active_percent: float | None = None
    dram_bandwidth_percent: float | None = None
    pcie_sent_bytes_per_second: float | None = None
    pcie_received_bytes_per_second: float | None = None
    nvlink_sent_bytes_per_second: float | None = None
    nvlink_received_bytes_per_second: float | None = None


TELEMETRY_FIELDS = tuple(field.name for field in fields(Telemetry))
GPM_FIELDS = TELEMETRY_FIELDS[TELEMETRY_FIELDS.index("gpu_active_percent") :]


@dataclass(frozen=True, slots=True)
class Device:
    id: str
    label: str
    host: str | None = None
    vendor: str = "NVIDIA"
    backend: str = "cuda"
    kind: Literal["gpu", "mig", "tile", "cpu", "accelerator"] = "gpu"
    parent: str | None = None
    name: str | None = None
    uuid: str | None = None
    pci_bus_id: str | None = None
    smi_index: int | None = None
    ordinal: int | None = None
    hidden: bool | None = None
    compute_capability: str | None = None
    cpu_affinity: str | None = None
    numa_affinity: str | None = None
    unified_memory: bool | None = None
    telemetry: Telemetry = Telemetry()
    places: tuple[str, ...] = ()  # what the kernel calls it, unless that is "cuda:N"

    @property
    def is_cuda(self) -> bool:
        return self.backend == "cuda" and not self.places

    def kernel_places(self) -> tuple[str, ...]:
        return (
            (cuda_id(self.ordinal),) if self.is_cuda and self.ordinal is not None else self.places
        )


@dataclass(frozen=True, slots=True)
class Nic:
    id: str
    label: str
    name: str | None = None
    pci_bus_id: str | None = None


@dataclass(frozen=True, slots=True)
class Property:
    """One fact about a device. `meaning` puts a coded value into words."""

    device: str
    group: str
    name: str
    source: str
    value: Value = None
    unit: str | None = None
    meaning: str | None = None


def as_value(value: Value | tuple[str, ...]) -> Value:
    """A list of words, such as the throttle reasons, as one text."""
    return (", ".join(value) or "none") if isinstance(value, tuple) else value


@dataclass(frozen=True, slots=True)
class Link:
    """The path from `device` to `peer`. Either end may be a NIC."""

    device: str
    peer: str
    kind: str | None = None
    access: bool | None = None
    atomics: bool | None = None


@dataclass(frozen=True, slots=True)
class Process:
    device: str
    pid: int
    kind: str = "compute"
    origin: ProcessOrigin = "unknown"
    user: str | None = None
    command: str | None = None
    memory_bytes: int | None = None
    notebook: str | None = None


@dataclass(frozen=True, slots=True)
class Kernel:
    """The process that looked. `read_at` dates its contexts and streams."""

    pid: int
    read_at: float
    driver_loaded: bool = False
    driver_initialized: bool | None = False


@dataclass(frozen=True, slots=True)
class Context:
    """The kernel's primary context on one device."""

    device: str
    state: Literal["inactive", "active", "failed"] | None = None
    current: bool = False
    scheduling: str | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Stream:
    framework: str
    device: str | None = None
    names: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    handle: int | None = None
    id: int | None = None
    priority: int | None = None
    flags: str | None = None
    state: StreamState = "not queried"
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    time: float
    device: str
    telemetry: Telemetry = Telemetry()
    process_memory_bytes: int | None = None  # the kernel's own, in a recording

    def value(self, name: str) -> float | None:
        """One of its numbers, by the name of its column."""
        found: float | None = getattr(self.telemetry if name in TELEMETRY_FIELDS else self, name)
        return found


@dataclass(frozen=True, slots=True)
class Unavailable:
    field: str
    reason: str
    device: str | None = None
    code: int | None = None  # the library's own


# For a machine without devices: these libraries did answer, so it is no failure of theirs.
NONE_LISTED = {
    TORCH: Unavailable("torch's devices", "torch's build for XPU or ROCm finds no device"),
    SYCL: Unavailable("SYCL's devices", "SYCL lists no device (it needs a runtime for each)"),
}


@dataclass(frozen=True, slots=True)
class Worker:
    """A Dask worker or a Ray node. `uuids` are the GPUs that it sees, from `cuda:0` on."""

    name: str
    host: str
    uuids: tuple[str, ...] | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Machine:
    """Everything one look found. Times are seconds since the Unix epoch."""

    source: Source = Source()
    taken_at: float | None = None
    kernel: Kernel | None = None
    system: System | None = None
    setup: Setup | None = None
    span: Span | None = None
    trace: Trace | None = None
    hosts: tuple[Host, ...] = ()
    devices: tuple[Device, ...] = ()
    nics: tuple[Nic, ...] = ()
    properties: tuple[Property, ...] = ()
    links: tuple[Link, ...] = ()
    processes: tuple[Process, ...] = ()
    contexts: tuple[Context, ...] = ()
    streams: tuple[Stream, ...] = ()
    allocators: tuple[Allocator, ...] = ()
    allocator_stats: tuple[AllocatorStat, ...] = ()
    segments: tuple[Segment, ...] = ()
    live_arrays: tuple[LiveArrays, ...] = ()
    holders: tuple[Holder, ...] = ()
    shares: tuple[Share, ...] = ()
    libraries: tuple[Library, ...] = ()
    driver_files: tuple[Library, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    seeds: tuple[Seed, ...] = ()
    entry_points: tuple[EntryPoint, ...] = ()
    init_states: tuple[InitState, ...] = ()
    probes: tuple[Probe, ...] = ()
    samples: tuple[Sample, ...] = ()
    tallies: tuple[Tally, ...] = ()
    allocator_changes: tuple[AllocatorChange, ...] = ()
    lanes: tuple[Lane, ...] = ()
    cells: tuple[CellRun, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    unavailable: tuple[Unavailable, ...] = ()
    workers: tuple[Worker, ...] = ()
    members: tuple["Machine", ...] = ()  # a cluster's hosts, which hold its other records

    def cuda_initialized(self) -> bool:
        return bool(self.kernel and self.kernel.driver_initialized)

    def numbered(self) -> list[Device]:
        """The devices that CUDA shows, from `cuda:0` on."""
        visible = (
            device for device in self.devices if device.is_cuda and device.ordinal is not None
        )
        return sorted(visible, key=lambda device: device.ordinal or 0)

    def with_context(self) -> frozenset[str]:
        """The ids of the devices on which the kernel has a context, sound or broken."""
        return _with_context(self.contexts)

    def other_devices(self) -> list[Device]:
        """Those that CUDA does not drive."""
        return [device for device in self.devices if not device.is_cuda]

    def nvidia_only(self) -> "Machine":
        """For what reasons about CUDA's numbers and contexts."""
        if not (others := {device.id for device in self.other_devices()}):
            return self
        return replace(
            self,
            devices=tuple(device for device in self.devices if device.is_cuda),
            contexts=tuple(context for context in self.contexts if context.device not in others),
            allocators=tuple(pool for pool in self.allocators if pool.device not in others),
        )

    def labels(self) -> dict[str | None, str]:
        """What users call each device and NIC, by id."""
        ends: tuple[Device | Nic, ...] = (*self.devices, *self.nics)
        return {end.id: end.label for end in ends}

    def value(self, device: str, name: str) -> Value:
        """One property of one device."""
        return _values(self.properties).get((device, name))

    def reasons(self) -> Mapping[tuple[str | None, str], str]:
        """Why each unknown value is unknown, by device id and field."""
        return _reasons(self.unavailable)


@remember_last
def _values(properties: tuple[Property, ...]) -> dict[tuple[str, str], Value]:
    return {(fact.device, fact.name): fact.value for fact in reversed(properties)}


@remember_last
def _reasons(unavailable: tuple[Unavailable, ...]) -> dict[tuple[str | None, str], str]:
    return {(unknown.device, unknown.field): unknown.reason for unknown in unavailable}


@remember_last
def _with_context(contexts: tuple[Context, ...]) -> frozenset[str]:
    return frozenset(c.device for c in contexts if c.state in ("active", "failed"))
