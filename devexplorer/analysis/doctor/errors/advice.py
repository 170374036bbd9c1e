"""What each symptom means, and its fix, where nothing but the error is known."""

from collections.abc import Callable
from typing import NamedTuple

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.errors import tailored
from devexplorer.analysis.doctor.finding import Severity
from devexplorer.analysis.doctor.out_of_memory import OUT_OF_MEMORY_CODES
from devexplorer.analysis.steps import (
    Edit,
    Fix,
    Magic,
    Note,
    Restart,
    Run,
    Shell,
)
from devexplorer.model.gpu_errors import GpuError, Symptom
from devexplorer.model.records import Machine


class Advice(NamedTuple):
    """`explained_by` are other codes whose finding, from the machine's facts, is the real cause."""

    code: str
    summary: str
    why: str | Callable[[Machine, GpuError], str]
    fix: Fix | Callable[[Machine, GpuError], Fix]
    severity: Severity = "error"
    needs_restart: bool = True
    needs_admin: bool = False
    explained_by: tuple[str, ...] = ()


_NO_GPU = (
    *("no-driver", "stub-driver", "shadowed-driver", "driver-mismatch", "fabric-not-ready"),
    *("gpu-lost", "driver-fault", "driver-too-old", "wrong-vendor-build"),
    *("visible-devices-invalid", "visible-devices-late", "selector-invalid", "node-permission"),
    "vendor-fault",
)

ADVICE: dict[Symptom, Advice] = {
    "lost GPU": Advice(
        "gpu-lost",
        "A GPU has stopped answering",
        "The fault is in the card, its power or its firmware, and not in your code.",
        tailored.reset,
        needs_admin=True,
    ),
    "ECC": Advice(
        "ecc-errors",
        "A GPU has had a memory fault that it could not correct",
        "Distrust recent results. If it comes back after a reset, the card needs replacing.",
        tailored.reset,
        needs_admin=True,
    ),
    "NVLink": Advice(
        "nvlink-down",
        "An NVLink has failed",
        "Suspect the link or a switch, though a bad access to a peer's memory can do it too.",
        tailored.check_links,
        needs_admin=True,
    ),
    "stub": Advice(
        "stub-driver",
        "The toolkit's stub was loaded in place of the driver",
        "The stub is only for linking.",
        fixes.without_folder("stubs"),
    ),
    "driver mismatch": Advice(
        "driver-mismatch",
        "The driver's libraries and its kernel module are of different versions",
        "Usually the driver was upgraded while the old one is still loaded. In a container, a"
        " compat folder on LD_LIBRARY_PATH does the same.",
        tailored.reboot,
        needs_admin=True,
    ),
    "compatibility library": Advice(
        "driver-mismatch",
        "libcuda is newer than the driver that is loaded",
        "Either the driver was upgraded without a reboot, or a container brought a compatibility"
        " libcuda, which only data-centre GPUs accept.",
        [
            Restart("Outside a container, reboot. Inside one, upgrade the host's driver, or else:"),
            *fixes.without_folder("compat"),
        ],
    ),
    "no container runtime": Advice(
        "no-driver",
        "Docker is not set up to give containers a GPU",
        "NVIDIA's container toolkit is missing, or Docker has not been told of it.",
        fixes.CONTAINER_TOOLKIT,
        needs_admin=True,
    ),
    "no driver": Advice(
        "no-driver",
        "No NVIDIA driver can be reached",
        "There is no GPU, the driver is not installed or loaded, or the container or hosted"
        " runtime was given no GPU.",
        tailored.find_the_gpu,
        explained_by=_NO_GPU,
    ),
    "access revoked": Advice(
        "gpu-lost",
        "Access to the GPUs is refused",
        "In a container that had them before, a systemd reload on the host has revoked them."
        " Under WSL, the driver or WSL itself may need an update.",
        [
            Restart("Recreate the container. Outside one, see who may open the devices:"),
            Shell("ls -l /dev/nvidia*"),
        ],
        needs_admin=True,
    ),
    "fabric": Advice(
        "fabric-not-ready",
        fixes.FABRIC_SUMMARY,
        "Fabric Manager is not running, has not finished, or is not of the driver's version.",
        fixes.FABRIC_MANAGER,
        needs_admin=True,
    ),
    "old driver": Advice(
        "driver-too-old",
        "The driver is too old for this build",
        tailored.why_too_old,
        tailored.older_build,
        explained_by=("no-driver", "stub-driver", "driver-mismatch"),
    ),
    "CPU build": Advice(
        "cpu-only-build",
        "The framework was built without CUDA",
        "No driver or setting can make this build use a GPU. Without an NVIDIA GPU, as on a Mac,"
        ' ask for "cpu" or "mps" instead of "cuda".',
        tailored.cuda_build,
        explained_by=("wrong-vendor-build", "no-driver"),
    ),
    "no kernel image": Advice(
        "no-kernel-image",
        "The build has no code for this GPU",
        tailored.why_no_code,
        tailored.build_with_code,
    ),
    "mixed libraries": Advice(
        "mixed-libraries",
        "CUDA's libraries come from different releases",
        "Usually a toolkit on the loader's path, or another package, supplies an older copy than"
        " the one that the framework was built with.",
        tailored.own_libraries,
    ),
    "other toolkit": Advice(
        "mixed-libraries",
        "The compiler is of another CUDA than torch",
        "An extension is built with the nvcc in CUDA_HOME, or else with the one on PATH.",
        [
            Note(
                "Install the toolkit of this version, set CUDA_HOME to its folder, and build again:"
            ),
            Run("import torch; print(torch.version.cuda)"),
        ],
        needs_restart=False,
    ),
    "several CuPys": Advice(
        "mixed-libraries",
        "Several builds of CuPy are installed over each other",
        "They share one folder, so removing only one leaves the other broken.",
        tailored.one_cupy,
    ),
    "foreign extension": Advice(
        "mixed-libraries",
        "An extension was built for another torch or CUDA",
        "A compiled package, such as flash-attn or torchvision, fits only the torch that it was"
        " built with.",
        [
            Note("Reinstall the package that the traceback ends in, in a build for this torch:"),
            Run("import torch; print(torch.__version__, torch.version.cuda)"),
        ],
    ),
    "missing library": Advice(
        "mixed-libraries",
        "A CUDA library that a package needs is missing",
        "The package was built for another CUDA or cuDNN than the one that is installed.",
        tailored.missing_library,
    ),
    "launcher": Advice(
        "bad-fork",
        "The launcher cannot start its processes, since CUDA was initialized before the launch",
        tailored.who_initialized,
        fixes.BEFORE_LAUNCHING,
    ),
    "bad fork": Advice(
        "bad-fork",
        "A forked worker cannot use CUDA, since its parent had initialized it",
        tailored.who_initialized,
        fixes.WORKERS,
        needs_restart=False,
    ),
    "shared memory": Advice(
        "small-shm",
        "/dev/shm is too small for the workers",
        "That is host memory, not the GPU's. Docker gives a container 64 MiB of it by default.",
        fixes.LARGER_SHM,
    ),
    "assert": Advice(
        "sticky-error",
        "A kernel failed an assertion on the GPU",
        tailored.why_sticky,
        tailored.launch_blocking,
    ),
    "bad access": Advice(
        "sticky-error",
        "A kernel crashed on the GPU",
        tailored.why_sticky,
        tailored.launch_blocking,
    ),
    "watchdog": Advice(
        "sticky-error",
        "The display's watchdog ended a kernel that ran too long",
        "A GPU that drives a screen allows each kernel only a few seconds.",
        tailored.shorter_kernels,
    ),
    "device mismatch": Advice(
        "device-mismatch",
        "One operation was given tensors on different devices",
        tailored.why_mismatched,
        tailored.move_inputs,
        needs_restart=False,
    ),
    "saved elsewhere": Advice(
        "visible-devices-invalid",
        "The file was saved from a GPU that this process does not have",
        "torch.load puts each tensor back on the device that it came from.",
        [Edit("Load it on the host, then move it:", 'torch.load(path, map_location="cpu")')],
        needs_restart=False,
    ),
    "invalid ordinal": Advice(
        "visible-devices-invalid",
        "The code asks for a GPU that the process does not have",
        "CUDA numbers only the devices that it sees, from 0: under CUDA_VISIBLE_DEVICES=1, that"
        " card is cuda:0.",
        [
            Edit("Start no more workers than there are GPUs, and use the numbers that this shows:"),
            Magic(),
        ],
        needs_restart=False,
        explained_by=("visible-devices-late",),
    ),
    "out of memory": Advice(
        "out-of-memory",
        "Out of GPU memory: the cause is not certain",
        tailored.why_undecided,
        tailored.see_memory,
        needs_restart=False,
        explained_by=OUT_OF_MEMORY_CODES,
    ),
    "partial optimizer state": Advice(
        "out-of-memory",
        "The optimizer's state is incomplete, probably since an earlier step ran out of memory",
        "The optimizer makes its state in its first step. If that step fails halfway, one parameter"
        " has only a part of its state, and every later step fails on it.",
        [
            Edit(
                "Make a new optimizer, and a new scheduler if you use one. If a Trainer made the"
                " optimizer, make a new Trainer. The model keeps its weights."
            ),
            Note("If it runs out of memory again, the note under that error says what to change."),
        ],
        needs_restart=False,
    ),
    "old container toolkit": Advice(
        "driver-fault",
        fixes.OLD_TOOLKIT_SUMMARY,
        "Under WSL, it does not pass on all the files of driver 555 and later.",
        fixes.NEWER_TOOLKIT,
        needs_admin=True,
    ),
    "no device": Advice(
        "no-driver",
        "The process sees no GPU",
        "If the machine has one, then CUDA_VISIBLE_DEVICES hides it, the container or the job was"
        " given none, or the driver is not loaded.",
        tailored.find_the_gpu,
        explained_by=_NO_GPU,
    ),
    "not available": Advice(
        "no-driver",
        "torch cannot use a GPU here",
        "There is no GPU or no driver, or this build of torch does not fit them.",
        [
            Edit("To go on without one:", 'torch.load(path, map_location="cpu")'),
            Note("To find the cause, run this on that machine:"),
            Magic("doctor"),
        ],
        explained_by=(*_NO_GPU, "cpu-only-build"),
    ),
    "busy": Advice(
        "device-busy",
        "The GPU accepts no new process",
        "It is in exclusive mode and taken, it is full, or it waits for a reset.",
        [
            Note("See its compute mode and who has it, then use another GPU or wait:"),
            Shell("nvidia-smi"),
        ],
        needs_restart=False,
        explained_by=_NO_GPU,
    ),
    "not initialized": Advice(
        "bad-fork",
        "CUDA could not be initialized, most likely in a forked worker",
        "A child of fork cannot use CUDA once its parent has. If nothing forks, the driver is at"
        " fault, or cuInit was never called.",
        fixes.WORKERS,
        needs_restart=False,
        explained_by=_NO_GPU,
    ),
    "unknown error": Advice(
        "gpu-lost",
        "CUDA has lost touch with the driver",
        "This happens after a suspend, or when a card fails. CUDA_VISIBLE_DEVICES is seldom the"
        " cause, whatever the message says.",
        tailored.reload_driver,
        needs_admin=True,
        explained_by=(*_NO_GPU, "sticky-error"),
    ),
    "application Xid": Advice(
        "sticky-error",
        "A program's kernel crashed on the GPU",
        "This Xid usually means a bad memory access in the program, and not a bad card.",
        tailored.launch_blocking,
        "warning",
    ),
    "driver Xid": Advice(
        "driver-fault",
        "The driver has logged a fault",
        "Once may be chance. If it repeats, suspect the driver or the card.",
        tailored.read_log,
        "warning",
        needs_restart=False,
    ),
    "library failed": Advice(
        "out-of-memory",
        "Probably out of GPU memory: a library could not start",
        "It needs memory outside the framework's pool. On a card with room, suspect an earlier"
        " bad index, or libraries of different releases.",
        tailored.see_memory,
        needs_restart=False,
        explained_by=(*OUT_OF_MEMORY_CODES, "sticky-error", "mixed-libraries"),
    ),
    "CPU fallback": Advice(
        "cpu-only-build",
        "JAX was installed without CUDA, and runs on the CPU",
        "",
        tailored.cuda_build,
        "warning",
    ),
    "library skipped": Advice(
        "mixed-libraries",
        "TensorFlow lacks a CUDA library, and runs on the CPU",
        "That is harmless if you do not use TensorFlow, or have no GPU.",
        tailored.cuda_build,
        "warning",
    ),
}

# Windows has no fork, device nodes, kernel modules or compatibility libraries.
_DRIVER_FAULT = Advice(
    "driver-fault",
    "The driver does not start",
    "That happens after an update without a reboot, or when the card is disabled or has failed.",
    tailored.reload_driver,
    needs_admin=True,
    explained_by=_NO_GPU,
)
_ON_WINDOWS: dict[Symptom, Advice] = {
    "stub": _DRIVER_FAULT,
    "driver mismatch": _DRIVER_FAULT,
    "compatibility library": _DRIVER_FAULT,
    "access revoked": _DRIVER_FAULT,
    "fabric": _DRIVER_FAULT,
    "not initialized": _DRIVER_FAULT,
    "no container runtime": ADVICE["no container runtime"]._replace(
        why="Docker Desktop offers a GPU only through WSL 2.",
        fix=[
            Restart(
                "In Docker Desktop's settings, choose the WSL 2 engine. Update NVIDIA's driver too."
            )
        ],
    ),
}


def advice_for(machine: Machine, symptom: Symptom) -> Advice:
    return (ADVICE | _ON_WINDOWS if machine.is_windows() else ADVICE)[symptom]
