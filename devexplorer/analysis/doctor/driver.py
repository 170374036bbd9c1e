"""The lowest layer: is there a driver, and does it start? Only the first error here is told."""

from collections.abc import Iterator

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.commands import set_library_path, system_log
from devexplorer.analysis.doctor.finding import Finding, Rule
from devexplorer.analysis.steps import (
    Fix,
    Magic,
    Note,
    Restart,
    Shell,
    Terminal,
)
from devexplorer.model.missing import Cause
from devexplorer.model.records import Machine
from devexplorer.model.setup import Library, Setup, System
from devexplorer.model.unavailable import CUDA, NVML

_NVML_NOT_LOADED, _NVML_NOT_FOUND, _NVML_MISMATCH = 9, 12, 18
_STUB, _NO_DEVICE, _FABRIC_NOT_READY, _MISMATCH, _COMPAT_REFUSED, _UNKNOWN = (
    34,
    100,
    802,
    803,
    804,
    999,
)
_SYMBOL_NOT_FOUND = 500
_DEMO = Magic("demo h100")
_HOSTED_FIXES: dict[str, Fix] = {
    "Colab": [
        Restart(
            "In the menu: Runtime > Change runtime type > a GPU. Your PC's own driver is not used."
        )
    ],
    "Kaggle": [Restart("In the menu: Settings > Accelerator > a GPU.")],
    "Binder": [Note("Binder has no GPUs. Try a demo instead:"), _DEMO],
}
_WSL_DRIVER = "/usr/lib/wsl/"


def _code(machine: Machine, library: str) -> int | None:
    failure = machine.failure_of(library)
    return failure.code if failure else None


def _reasons(machine: Machine) -> str:
    failures = filter(None, (machine.failure_of(library) for library in (NVML, CUDA)))
    return "".join(f"{failure.field}: {failure.reason}. " for failure in failures)


def _libcuda(machine: Machine) -> Library | None:
    return next((file for file in machine.driver_files if file.name == "libcuda"), None)


def _off_the_path(machine: Machine, file: Library) -> Fix:
    folder = file.path.rpartition("/")[0]
    kept = [
        entry
        for entry in (machine.setup or Setup()).startup_library_path
        if entry.rstrip("/") != folder
    ]
    return [
        Note(
            f"Take {folder!r} off the loader's path where Jupyter is started; in a cell it has no"
            " effect."
        ),
        set_library_path(kept),
    ]


def stub_driver(machine: Machine) -> Iterator[Finding]:
    file = _libcuda(machine)
    if _code(machine, CUDA) == _STUB or (file and "/stubs/" in file.path):
        yield Finding(
            "stub-driver",
            "error",
            "libcuda is the toolkit's stub, which is only for linking",
            f"{_reasons(machine)}The loader chose {file.path if file else 'a stub'}.",
            _off_the_path(machine, file) if file else fixes.without_folder("stubs"),
            needs_restart=True,
        )


def shadowed_driver(machine: Machine) -> Iterator[Finding]:
    file = _libcuda(machine)
    sees_none = all(d.ordinal is None for d in machine.devices)
    unrestricted = all(host.visible_devices is None for host in machine.hosts)
    is_linuxs = file is not None and _WSL_DRIVER not in file.path
    system = machine.system or System()  # a container is given WSL's driver under another path
    if system.wsl and not system.container and file and is_linuxs and sees_none and unrestricted:
        yield Finding(
            "shadowed-driver",
            "error",
            "A Linux driver hides WSL's own",
            f"The loader chose {file.path}, but under WSL only the driver in {_WSL_DRIVER}lib"
            " works.",
            [
                Note("Where Jupyter is started (or remove the Linux driver package):"),
                Terminal(f"export LD_LIBRARY_PATH={_WSL_DRIVER}lib:$LD_LIBRARY_PATH"),
            ],
            needs_restart=True,
        )


def driver_mismatch(machine: Machine) -> Iterator[Finding]:
    file, module = _libcuda(machine), (machine.system or System()).kernel_module
    cuda_refuses = _code(machine, CUDA) in (_MISMATCH, _COMPAT_REFUSED)
    replaced = [
        lib for lib in machine.libraries if lib.deleted and lib.family in ("driver", "NVML")
    ]
    if not (cuda_refuses or replaced or _code(machine, NVML) == _NVML_MISMATCH):
        return
    evidence = _reasons(machine) + (f"The kernel module is {module}. " if module else "")
    evidence += "".join(f"{lib.name} is {lib.path}. " for lib in machine.driver_files)
    evidence += "".join(f"{lib.path} was deleted while in use. " for lib in replaced)
    compat = file is not None and "compat" in file.path and cuda_refuses
    yield Finding(
        "driver-mismatch",
        "error" if _reasons(machine) else "warning",
        (
            "A compatibility libcuda does not fit this driver"
            if compat
            else "The driver was upgraded while the old one is still loaded"
        ),
        evidence.strip(),
        _off_the_path(machine, file) if file and compat else fixes.reboot(machine),
        needs_restart=True,
        needs_admin=not compat,
    )


def revoked_access(machine: Machine) -> Iterator[Finding]:
    system = machine.system or System()
    revoked = system.container and _code(machine, NVML) == _UNKNOWN
    if revoked or (system.nodes_refused and _reasons(machine)):
        in_container = "Recreate the container: a systemd reload on the host revokes its devices."
        yield Finding(
            "gpu-lost",
            "error",
            "Access to the GPUs is refused",
            _reasons(machine) + system.nodes_refused * "Opening /dev/nvidiactl is refused.",
            [Restart(in_container)]
            if system.container
            else [Note("Join the group that owns them:"), Shell("ls -l /dev/nvidia*")],
            needs_restart=True,
            needs_admin=True,
        )


def no_driver(machine: Machine) -> Iterator[Finding]:
    cuda, nvml = machine.failure_of(CUDA), _code(machine, NVML)
    if cuda is None or machine.devices or nvml not in (_NVML_NOT_FOUND, _NVML_NOT_LOADED, None):
        return
    if (nvml is None and machine.failure_of(NVML)) or cuda.code not in (None, _NO_DEVICE):
        return  # a hang or another failure, which has a rule of its own
    system, hosted_on = machine.system or System(), (machine.setup or Setup()).hosted_on
    admin = True
    fix: Fix
    if hosted_on in _HOSTED_FIXES:
        summary, admin = f"This {hosted_on} runtime has no GPU", False
        fix = _HOSTED_FIXES[hosted_on]
    elif machine.is_windows():
        summary, fix = "No NVIDIA driver can be found here", fixes.WINDOWS_DRIVER
    elif system.container and (system.wsl or system.kernel_module):
        summary = "This container was started without GPUs"
        fix = [Restart("Start it with --gpus all.")]
    elif system.wsl:
        summary = "WSL finds no driver"
        fix = [Note("Install NVIDIA's driver on Windows, not inside WSL.")]
    elif system.pci_gpus == 0:
        summary, admin = "This machine has no NVIDIA GPU", False
        fix = [Note("Run the kernel on a machine with one, or try a demo:"), _DEMO]
    elif system.pci_gpus is None and not system.kernel_module and not system.container:
        summary, admin = "No NVIDIA driver can be found here", False
        fix = [
            Note(
                "devexplorer reads GPUs on Linux and Windows. Elsewhere, open a saved snapshot or a"
                " demo:"
            ),
            _DEMO,
        ]
    elif system.container:
        summary = "The container's host has no NVIDIA driver loaded"
        fix = [Restart("Install it on the host, then start the container with --gpus all.")]
    elif system.kernel_module:
        summary = "The driver's libraries are not on the loader's path"
        fix = [Note("If this does not help, reinstall the driver."), Terminal("sudo ldconfig")]
    elif nvml == _NVML_NOT_LOADED:
        summary = "The driver's kernel module is not loaded"
        fix = [Terminal("sudo modprobe nvidia")]
    else:
        summary = "No NVIDIA driver is installed"
        fix = [Note("On Ubuntu; then reboot."), Terminal("sudo ubuntu-drivers install")]
    layers = {
        "NVIDIA GPUs on the PCI bus": system.pci_gpus,
        "Kernel module": system.kernel_module or "none",
        "Device nodes": {True: "present", False: "none", None: None}[system.device_nodes],
    }
    told = () if machine.is_windows() else layers.items()
    facts = "".join(f"{name}: {value}. " for name, value in told if value is not None)
    other_vendor = any(build.backend in ("rocm", "xpu") for build in machine.frameworks)
    evidence = (facts + _reasons(machine)).strip()
    yield Finding(
        "no-driver", "info" if other_vendor else "error", summary, evidence, fix, True, admin
    )


def fabric_not_ready(machine: Machine) -> Iterator[Finding]:
    states = {d.label: machine.value(d.id, "fabric_state") for d in machine.devices}
    unready = [
        f"{label}: {state}" for label, state in states.items() if state not in (None, "ready")
    ]
    refused = _code(machine, CUDA) == _FABRIC_NOT_READY
    if refused or unready:
        yield Finding(
            "fabric-not-ready",
            "error" if refused else "warning",
            fixes.FABRIC_SUMMARY,
            _reasons(machine) + (f"Fabric state: {', '.join(unready)}." if unready else ""),
            fixes.FABRIC_MANAGER,
            needs_restart=True,
            needs_admin=True,
        )


def broken_uvm(machine: Machine) -> Iterator[Finding]:
    if _code(machine, CUDA) == _UNKNOWN and machine.failure_of(NVML) is None:
        yield Finding(
            "gpu-lost",
            "error",
            "CUDA cannot start although the GPU answers, as happens after a suspend",
            f"{_reasons(machine)}NVML works, so CUDA_VISIBLE_DEVICES is not the cause.",
            fixes.reload_driver(machine),
            needs_restart=True,
            needs_admin=True,
        )


def old_container_toolkit(machine: Machine) -> Iterator[Finding]:
    system = machine.system or System()
    if _code(machine, CUDA) == _SYMBOL_NOT_FOUND and system.wsl and system.container:
        yield Finding(
            "driver-fault",
            "error",
            fixes.OLD_TOOLKIT_SUMMARY,
            f"{_reasons(machine)}In a container under WSL, that means a driver file is missing.",
            fixes.NEWER_TOOLKIT,
            needs_restart=True,
            needs_admin=True,
        )


def cuda_sees_nothing(machine: Machine) -> Iterator[Finding]:
    unrestricted = any(h.visible_devices is None and h.selected_uuids == () for h in machine.hosts)
    if unrestricted and machine.devices:
        sliced = [d.label for d in machine.devices if machine.value(d.id, "mig_enabled")]
        yield Finding(
            "driver-fault",
            "error",
            "NVML lists GPUs, but CUDA finds none",
            "CUDA_VISIBLE_DEVICES is not set, so it is not the cause."
            + (f" MIG is on for {', '.join(sliced)}, where CUDA needs a slice." if sliced else ""),
            fixes.reboot(machine)
            if machine.is_windows()
            else [
                Note("For the administrator: is a slice or /dev/nvidia-uvm missing?"),
                Shell("nvidia-smi -L; ls -l /dev/nvidia*"),
            ],
            needs_admin=True,
        )


def other_failure(machine: Machine) -> Iterator[Finding]:
    cuda = machine.failure_of(CUDA)
    stuck = [unknown.reason for unknown in machine.unavailable if unknown.cause.ended_helper]
    if (_reasons(machine) or stuck) and not any(no_driver(machine)):
        yield Finding(
            "driver-fault",
            "error" if cuda and (cuda.code or cuda.cause is Cause.CRASHED) else "warning",
            "CUDA has not started" if cuda else "Part of the driver does not answer",
            _reasons(machine).strip() or f"{stuck[0]}.",
            [
                Note("Ask again in a moment. If it stays, the system's log may say why:"),
                system_log(machine),
            ],
        )


RULES: tuple[Rule, ...] = (
    stub_driver,
    shadowed_driver,
    driver_mismatch,
    revoked_access,
    no_driver,
    fabric_not_ready,
    broken_uvm,
    old_container_toolkit,
    cuda_sees_nothing,
    other_failure,
)
