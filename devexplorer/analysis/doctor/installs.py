"""Chooses a framework build that supports the driver and GPUs, and gives the install steps."""

import re
from typing import NamedTuple

from devexplorer.analysis.doctor.commands import quoted
from devexplorer.analysis.hardware_facts import capability_of, driver_cuda_version
from devexplorer.analysis.steps import Fix, Note, Pip
from devexplorer.analysis.support import JETSONS, numbers
from devexplorer.model.records import Machine
from devexplorer.model.vendors import AMD, INTEL

LEAST_DRIVERS = {11: 450, 12: 525, 13: 580}
NOT_NVCC = "The version that `nvcc` prints does not matter."
_BLACKWELL, _TURING, _FIRST_FOR_BLACKWELL = (10, 0), (7, 5), (12, 8)


class _Index(NamedTuple):
    """A PyTorch package index: its CUDA, its range of compute capabilities, its last release."""

    name: str
    cuda: int
    oldest: tuple[int, ...]
    newest: tuple[int, ...]
    last_release: str | None = None


_INDEXES = (  # best first
    _Index("cu130", 13, _TURING, (12, 9)),
    _Index("cu126", 12, (5, 0), (9, 0), "2.14"),
    _Index("cu128", 12, _TURING, (12, 9), "2.11"),
    _Index("cu118", 11, (3, 7), (9, 0), "2.7.1"),
)
_VENDOR_INDEXES = {AMD: "rocm7.0", INTEL: "xpu"}
_REQUIREMENTS = {
    "jax": "jax[cuda{}]",
    "tensorflow": "tensorflow[and-cuda]",
    "numba": "numba-cuda[cu{}]",
}


def driver_cuda(machine: Machine) -> tuple[int, ...]:
    """The newest CUDA that the driver supports, from a report or an error. () if unknown."""
    in_errors = (numbers(error.driver_cuda_version) for error in machine.errors)
    return next(filter(None, (*map(driver_cuda_version, machine.hosts), *in_errors)), ())


def capabilities(machine: Machine) -> list[tuple[int, ...]]:
    in_errors = (numbers(error.capability) for error in machine.errors)
    return list(filter(None, (*map(capability_of, machine.devices), *in_errors)))


def pip(machine: Machine, arguments: str) -> Pip:
    """A pip step that names the machine's Python, unless its path is redacted or unsafe."""
    python = machine.setup and machine.setup.python
    if not python or not python.isprintable() or re.search("[{}$]|^~", python):
        return Pip(arguments)
    word = quoted(machine, python)
    # On Windows, a cell's ! goes to cmd, which does not know PowerShell's quotes.
    return Pip(arguments, None if machine.is_windows() and word != python else word)


def other_vendor(machine: Machine) -> str | None:
    """The vendor of the machine's GPUs, if the machine is known to have no NVIDIA GPU."""
    if machine.nvidia_only().devices or (machine.system and machine.system.pci_gpus):
        return None
    vendors = {device.vendor for device in machine.devices if device.kind != "cpu"}
    return next((vendor for vendor in _VENDOR_INDEXES if vendor in vendors), None)


def install_for_vendor(machine: Machine, vendor: str) -> Pip:
    return _torch_from(machine, _VENDOR_INDEXES[vendor])


def install(machine: Machine, name: str | None) -> Fix:
    """Installs a build that supports the driver and every GPU, as far as they are known."""
    driver, gpus = driver_cuda(machine), capabilities(machine)
    if vendor := other_vendor(machine):
        own = Note(f"This machine has {vendor} GPUs, so install a build for {vendor}.")
        return [own, install_for_vendor(machine, vendor)] if name == "torch" else [own]
    if machine.is_windows() and name in ("jax", "tensorflow"):
        return [Note(f"{name} has no CUDA build for Windows. Run it under WSL instead.")]
    if JETSONS.intersection(gpus):
        return [Note("On a Jetson, install NVIDIA's build for your JetPack release.")]
    major = min(driver[0], 13) if driver else 12
    if gpus and min(gpus) < _TURING:
        major = min(major, 12)
    if name == "torch":
        return _torch(machine, driver, gpus)
    if name == "cupy" and major >= 11:
        every = " ".join(f"cupy-cuda{each}x" for each in LEAST_DRIVERS)
        return [pip(machine, f"uninstall -y {every}"), pip(machine, f"install cupy-cuda{major}x")]
    if major < 12:
        return [Note(f"This driver is too old for any current build of {name or 'a framework'}.")]
    if requirement := _REQUIREMENTS.get(name or ""):
        return [pip(machine, f'install --upgrade "{requirement.format(major)}"')]
    return [Note(f"Install a build for CUDA {major} that supports this GPU.")]


def _torch(machine: Machine, driver: tuple[int, ...], gpus: list[tuple[int, ...]]) -> Fix:
    may_be_blackwell = not driver or driver >= _FIRST_FOR_BLACKWELL
    assumed = gpus or [_TURING, _BLACKWELL if may_be_blackwell else _TURING]
    fitting = (
        index
        for index in _INDEXES
        if index.cuda <= (driver or (12,))[0]
        and index.oldest <= min(assumed)
        and max(assumed) <= index.newest
    )
    if (index := next(fitting, None)) is None:
        return [Note("No torch wheel supports this driver and these GPUs. Build it from source.")]
    notes = [f"Install torch's {index.name} build. Add torchvision and torchaudio if you use them."]
    if driver:
        notes.append(f"That build works with any CUDA {index.cuda} driver, or a later one.")
    if last := index.last_release:
        notes.append(f"The newest torch for {index.name} is {last}, so a later one is downgraded.")
    if index.name == "cu128":
        notes.append(f"With driver {LEAST_DRIVERS[13]} or later, use cu130 for a newer torch.")
    if not gpus and index.oldest == _TURING:
        notes.append("For a GPU from before 2018, such as a V100 or GTX 1080, use cu126 instead.")
    return [*map(Note, notes), _torch_from(machine, index.name)]


def _torch_from(machine: Machine, index: str) -> Pip:
    address = f"https://download.pytorch.org/whl/{index}"
    return pip(machine, f"install --force-reinstall torch --index-url {address}")
