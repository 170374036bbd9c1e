"""How the software is set up: the doctor's facts. Part of the snapshot format, like `records`."""

from dataclasses import dataclass
from typing import Literal

Symptom = Literal["fork", "libraries", "shared memory"]

# What a framework was built for and with.
BUILD_FIELDS = (
    "backend",
    "cuda_version",
    "cudnn_version",
    "nccl_version",
    "hip_version",
    "miopen_version",
)


@dataclass(frozen=True, slots=True)
class Library:
    """One file of a CUDA library. The parts of a `family` must come from one release."""

    name: str
    family: str
    path: str
    origin: Literal["pip", "conda", "system"] = "system"
    version: str | None = None
    deleted: bool = False


@dataclass(frozen=True, slots=True)
class Framework:
    """An installed framework's build. `backend` is "cuda", "cpu", or another vendor's."""

    name: str
    version: str | None = None
    imported: bool = False
    backend: str | None = None
    cuda_version: str | None = None
    cudnn_version: str | None = None
    nccl_version: str | None = None
    architectures: tuple[str, ...] = ()
    configuration: str | None = None
    hip_version: str | None = None
    miopen_version: str | None = None


@dataclass(frozen=True, slots=True)
class Seed:
    """The seed of a default generator, as text since it may exceed 63 bits."""

    device: str
    framework: str
    seed: str


@dataclass(frozen=True, slots=True)
class EntryPoint:
    """Whether and how the driver offers a function. `version` is the CUDA version asked for."""

    name: str
    library: str
    status: Literal["found", "needs a newer driver", "absent"]
    via: str | None = None
    version: str | None = None
    feature: str | None = None
    required: bool = False

    @property
    def found(self) -> bool:
        return self.status == "found"


@dataclass(frozen=True, slots=True)
class InitState:
    """`cell` is where it became true, if the extension saw that, and `imports` were that cell's."""

    name: str
    value: bool
    cell: int | None = None
    imports: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class DeviceNode:
    """One of Intel's or AMD's files in /dev, and whether the kernel's own groups open it."""

    path: str
    vendor: str
    group: str
    is_open: bool


@dataclass(frozen=True, slots=True)
class Selector:
    """A variable that chooses Intel's or AMD's devices."""

    name: str
    value: str | None = None
    changed_late: bool = False


@dataclass(frozen=True, slots=True)
class System:
    """The operating system's side, read by a helper."""

    pci_gpus: int | None = None
    kernel_module: str | None = None
    device_nodes: bool | None = None
    nodes_refused: bool = False
    imex_channels: int | None = None
    wsl: bool = False
    container: bool = False
    nodes: tuple[DeviceNode, ...] = ()


@dataclass(frozen=True, slots=True)
class Setup:
    """The kernel's side. `symptom` classes its last error, whose text is not kept."""

    python: str | None = None
    terminal_python: str | None = None
    user: str | None = None
    home: str | None = None
    hosted_on: str | None = None
    scheduler: str | None = None
    startup_visible_devices: str | None = None
    startup_library_path: tuple[str, ...] = ()
    shadowing_libraries: tuple[str, ...] = ()
    shm_total_bytes: int | None = None
    shm_free_bytes: int | None = None
    page_cache_bytes: int | None = None
    symptom: Symptom | None = None
    selectors: tuple[Selector, ...] = ()
    has_sycl: bool = False

    @property
    def allocation(self) -> str | None:
        """The `CUDA_VISIBLE_DEVICES` that a scheduler gave this job."""
        return self.startup_visible_devices if self.scheduler else None


@dataclass(frozen=True, slots=True)
class Probe:
    """One deep check. If it did not pass, `step` is the call that stopped it."""

    device: str
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    step: str | None = None
    detail: str | None = None
    code: int | None = None
