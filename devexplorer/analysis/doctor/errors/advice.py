"""What each symptom means and how to fix it, when only the error message is known."""

from collections.abc import Callable
from typing import NamedTuple

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.errors import tailored
from devexplorer.analysis.doctor.finding import Finding, Severity
from devexplorer.analysis.doctor.installs import install
from devexplorer.analysis.doctor.out_of_memory import OUT_OF_MEMORY_CODES
from devexplorer.analysis.steps import Edit, Fix, Magic, Note, Restart, Run, Shell, Terminal
from devexplorer.model.gpu_errors import GpuError, Symptom
from devexplorer.model.records import Machine


class Advice(NamedTuple):
    """If the machine has a finding with a code in `explained_by`, that one is shown instead."""

    code: str
    summary: str
    why: str | Callable[[Machine, GpuError], str]
    fix: Fix | Callable[[Machine, GpuError], Fix]
    severity: Severity = "error"
    needs_restart: bool = True
    needs_admin: bool = False
    explained_by: tuple[str, ...] = ()

    def finding(self, machine: Machine, error: GpuError, observed: str) -> Finding:
        why = self.why(machine, error) if callable(self.why) else self.why
        fix = self.fix(machine, error) if callable(self.fix) else self.fix
        evidence = f"{observed.strip()} {why}".strip()
        needs = self.needs_restart, self.needs_admin
        return Finding(self.code, self.severity, self.summary, evidence, fix, *needs)


_NO_GPU = (
    *("no-driver", "stub-driver", "shadowed-driver", "driver-mismatch", "fabric-not-ready"),
    *("gpu-lost", "driver-fault", "driver-too-old", "wrong-vendor-build", "vendor-fault"),
    *("visible-devices-invalid", "visible-devices-late", "selector-invalid", "node-permission"),
)
_LOAD_ON_CPU = 'torch.load(path, map_location="cpu")'

ADVICE: dict[Symptom, Advice] = {
    "lost GPU": Advice(
        "gpu-lost",
        "A GPU has stopped responding",
        "The problem is in the GPU, its power supply or its firmware, not in your code.",
        tailored.reset,
        needs_admin=True,
    ),
    "ECC": Advice(
        "ecc-errors",
        "A GPU had an uncorrectable memory error",
        "Recent results may be wrong. If the error returns after a reset, replace the GPU.",
        tailored.reset,
        needs_admin=True,
    ),
    "NVLink": Advice(
        "nvlink-down",
        "An NVLink connection between GPUs has failed",
        "A link or switch is probably faulty, or the code accessed invalid memory on another GPU.",
        tailored.check_links,
        needs_admin=True,
    ),
    "stub": Advice(
        "stub-driver",
        "The CUDA toolkit's stub library was loaded instead of the NVIDIA driver",
        "The stub is only for building programs, and cannot run anything on a GPU.",
        fixes.without_folder("stubs"),
    ),
    "driver mismatch": Advice(
        "driver-mismatch",
        "The NVIDIA driver's libraries and its kernel module have different versions",
        "Usually the driver was upgraded without a reboot. In a container, a `compat` folder in"
        " `LD_LIBRARY_PATH` can also cause this.",
        lambda machine, _: fixes.reboot(machine),
        needs_admin=True,
    ),
    "compatibility library": Advice(
        "driver-mismatch",
        "`libcuda` is newer than the NVIDIA driver that is running",
        "Either the driver was upgraded without a reboot, or the container has a forward"
        " compatibility library, which works only on data center GPUs.",
        [
            Restart("Reboot. In a container, upgrade the host's driver instead, or try this:"),
            *fixes.without_folder("compat"),
        ],
    ),
    "no container runtime": Advice(
        "no-driver",
        "Docker is not set up to give GPUs to containers",
        "The NVIDIA Container Toolkit is not installed, or Docker is not configured to use it.",
        [
            Note("Install nvidia-container-toolkit on the host, then run:"),
            Terminal("sudo nvidia-ctk runtime configure --runtime=docker"),
            Restart("Restart Docker. This stops its containers:", "sudo systemctl restart docker"),
        ],
        needs_admin=True,
    ),
    "no driver": Advice(
        "no-driver",
        "No working NVIDIA driver was found",
        "Either the driver is not installed or loaded, or the machine or container has no GPU.",
        tailored.find_the_gpu,
        explained_by=_NO_GPU,
    ),
    "access revoked": Advice(
        "gpu-lost",
        "The process is not allowed to access the GPUs",
        "A running container loses its GPUs when the host reloads systemd. Under WSL, the driver"
        " or WSL itself may need an update.",
        [
            Restart("If you use a container, recreate it. If not, check these permissions:"),
            Shell("ls -l /dev/nvidia*"),
        ],
        needs_admin=True,
    ),
    "fabric": Advice(
        "fabric-not-ready",
        "The NVSwitch fabric is not ready, which blocks even single-GPU jobs",
        "NVIDIA Fabric Manager is stopped, is still starting, or differs in version from the"
        " driver.",
        [
            Restart(
                "Ask an administrator to run Fabric Manager at exactly the driver's version:",
                "sudo systemctl restart nvidia-fabricmanager"
                " && systemctl status nvidia-fabricmanager",
            )
        ],
        needs_admin=True,
    ),
    "old driver": Advice(
        "driver-too-old",
        "The NVIDIA driver is too old for the CUDA version that the program needs",
        tailored.why_too_old,
        tailored.older_build,
        explained_by=("no-driver", "stub-driver", "driver-mismatch"),
    ),
    "CPU build": Advice(
        "cpu-only-build",
        "The installed framework was built without CUDA",
        "This build cannot use a GPU, whatever the driver or settings. On a machine without an"
        ' NVIDIA GPU, such as a Mac, use the device `"cpu"` or `"mps"` instead of `"cuda"`.',
        lambda machine, error: install(machine, error.framework),
        explained_by=("wrong-vendor-build", "no-driver"),
    ),
    "no kernel image": Advice(
        "no-kernel-image",
        "The framework or one of its extensions was not built for this GPU",
        tailored.why_no_code,
        tailored.build_with_code,
    ),
    "mixed libraries": Advice(
        "mixed-libraries",
        "CUDA libraries from different releases were loaded together",
        "Usually a system CUDA toolkit or another package provides an older copy of a library"
        " than the framework needs.",
        tailored.own_libraries,
    ),
    "other toolkit": Advice(
        "mixed-libraries",
        "The CUDA compiler and torch have different CUDA versions",
        "Extensions are built with the `nvcc` in `CUDA_HOME`, or else with the one in `PATH`.",
        [
            Note("Install this CUDA toolkit version, set CUDA_HOME to its folder, and rebuild:"),
            Run("import torch; print(torch.version.cuda)"),
        ],
        needs_restart=False,
    ),
    "several CuPys": Advice(
        "mixed-libraries",
        "More than one CuPy package is installed",
        "The packages overwrite each other's files, so remove them all and install one again.",
        tailored.one_cupy,
    ),
    "foreign extension": Advice(
        "mixed-libraries",
        "An extension was built for a different version of torch or CUDA",
        "A compiled package, such as flash-attn or torchvision, works only with the torch version"
        " that it was built for.",
        [
            Note("Reinstall the package at the end of the traceback, built for these versions:"),
            Run("import torch; print(torch.__version__, torch.version.cuda)"),
        ],
    ),
    "missing library": Advice(
        "mixed-libraries",
        "A package needs a CUDA library that was not found",
        "The package was built for a different CUDA or cuDNN version than the installed one.",
        tailored.missing_library,
    ),
    "launcher": Advice(
        "bad-fork",
        "The launcher cannot start its processes, because CUDA was already initialized",
        tailored.who_initialized,
        [
            Restart("Save your work and restart the kernel. There is no other way to reset CUDA."),
            Edit(
                "Do not use CUDA before the launch. Create the model, the Accelerator and all CUDA"
                " tensors inside the training function. Outside it, do not call"
                " torch.cuda.is_available() or import libraries that start CUDA (bitsandbytes)."
            ),
        ],
    ),
    "bad fork": Advice(
        "bad-fork",
        "A forked worker process cannot use CUDA, because its parent already initialized CUDA",
        tailored.who_initialized,
        fixes.WORKERS,
        needs_restart=False,
    ),
    "shared memory": Advice(
        "small-shm",
        "Shared memory (`/dev/shm`) is too small for the worker processes",
        "This is host memory, not GPU memory. Docker gives a container only 64 MiB by default.",
        fixes.LARGER_SHM,
    ),
    "assert": Advice(
        "sticky-error",
        "An assertion failed on the GPU",
        tailored.why_sticky,
        tailored.launch_blocking,
    ),
    "bad access": Advice(
        "sticky-error", "Code crashed on the GPU", tailored.why_sticky, tailored.launch_blocking
    ),
    "watchdog": Advice(
        "sticky-error",
        "The display watchdog stopped a GPU operation that ran too long",
        "When a display is attached to a GPU, each operation may run for only a few seconds.",
        lambda machine, _: fixes.shorter_kernels(machine),
    ),
    "device mismatch": Advice(
        "device-mismatch",
        "An operation received tensors that are on different devices",
        tailored.why_mismatched,
        tailored.move_inputs,
        needs_restart=False,
    ),
    "saved elsewhere": Advice(
        "visible-devices-invalid",
        "The file was saved from a GPU that this process does not have",
        "By default, `torch.load` puts each tensor on the device that it was saved from.",
        [Edit("Load the file on the CPU, then move the tensors to your GPU:", _LOAD_ON_CPU)],
        needs_restart=False,
    ),
    "invalid ordinal": Advice(
        "visible-devices-invalid",
        "The code uses a GPU number that does not exist in this process",
        "CUDA numbers the visible GPUs from 0. With `CUDA_VISIBLE_DEVICES=1`, GPU 1 is `cuda:0`.",
        [Edit("Start at most one process per GPU, and use the CUDA numbers shown here:"), Magic()],
        needs_restart=False,
        explained_by=("visible-devices-late",),
    ),
    "out of memory": Advice(
        "out-of-memory",
        "Out of GPU memory: the error does not show the cause",
        tailored.why_undecided,
        tailored.see_memory,
        needs_restart=False,
        explained_by=OUT_OF_MEMORY_CODES,
    ),
    "partial optimizer state": Advice(
        "out-of-memory",
        "The optimizer's state is incomplete, probably because an earlier step ran out of memory",
        "An optimizer allocates its state in its first step. If that step fails halfway, every"
        " later step fails too.",
        [
            Edit(
                "Create a new optimizer, and a new scheduler if you use one. If a Trainer created"
                " the optimizer, create a new Trainer. The model keeps its weights."
            ),
            Note("If memory runs out again, the note under that error says what to change."),
        ],
        needs_restart=False,
    ),
    "old container toolkit": Advice(
        "driver-fault",
        "The NVIDIA Container Toolkit is too old for this driver",
        "Under WSL, old versions do not give the container all the files of driver 555 or later.",
        [Restart("Update Docker Desktop or the toolkit, then recreate the container.")],
        needs_admin=True,
    ),
    "no device": Advice(
        "no-driver",
        "The process cannot find a GPU",
        "If the machine has a GPU, then `CUDA_VISIBLE_DEVICES` hides it, the container or job was"
        " started without it, or the driver is not loaded.",
        tailored.find_the_gpu,
        explained_by=_NO_GPU,
    ),
    "not available": Advice(
        "no-driver",
        "torch cannot use a GPU on this machine",
        "There is no GPU or no driver, or this torch was built without CUDA.",
        [
            Edit("To continue without a GPU, load the file on the CPU:", _LOAD_ON_CPU),
            Note("To find the cause, run this on the machine that had the error:"),
            Magic("doctor"),
        ],
        explained_by=(*_NO_GPU, "cpu-only-build"),
    ),
    "busy": Advice(
        "device-busy",
        "The GPU is not accepting new processes",
        "Another process has exclusive use of the GPU, or the GPU is full or needs a reset.",
        [Note("Wait, or use another GPU. To see who is using each GPU:"), Shell("nvidia-smi")],
        needs_restart=False,
        explained_by=_NO_GPU,
    ),
    "not initialized": Advice(
        "bad-fork",
        "CUDA could not be initialized, most likely in a forked worker process",
        "A forked process cannot use CUDA if its parent already did. If your code does not fork,"
        " the driver is broken, or `cuInit` was never called.",
        fixes.WORKERS,
        needs_restart=False,
        explained_by=_NO_GPU,
    ),
    "unknown error": Advice(
        "gpu-lost",
        "CUDA lost its connection to the driver",
        "This happens after the computer wakes from sleep, or when a GPU fails."
        " `CUDA_VISIBLE_DEVICES` is rarely the cause, even if the message mentions it.",
        tailored.reload_driver,
        needs_admin=True,
        explained_by=(*_NO_GPU, "sticky-error"),
    ),
    "application Xid": Advice(
        "sticky-error",
        "A program crashed on the GPU",
        "This Xid error usually means an invalid memory access in the program, not a faulty GPU.",
        tailored.launch_blocking,
        "warning",
    ),
    "driver Xid": Advice(
        "driver-fault",
        "The NVIDIA driver logged an error",
        "A single error may be harmless. If it repeats, the driver or the GPU may be faulty.",
        tailored.read_log,
        "warning",
        needs_restart=False,
    ),
    "library failed": Advice(
        "out-of-memory",
        "Probably out of GPU memory: a CUDA library could not start",
        "The library needs free memory that the framework has not reserved. If the GPU is not"
        " full, the cause may be an earlier out-of-range index, or mismatched library versions.",
        tailored.see_memory,
        needs_restart=False,
        explained_by=(*OUT_OF_MEMORY_CODES, "sticky-error", "mixed-libraries"),
    ),
    "CPU fallback": Advice(
        "cpu-only-build",
        "JAX is running on the CPU, because it was installed without CUDA",
        "",
        lambda machine, error: install(machine, error.framework),
        "warning",
    ),
    "library skipped": Advice(
        "mixed-libraries",
        "TensorFlow is running on the CPU, because a CUDA library is missing",
        "You can ignore this if you do not use TensorFlow, or have no GPU.",
        lambda machine, error: install(machine, error.framework),
        "warning",
    ),
}

# Windows has no fork, device files, kernel modules or compatibility libraries.
_DRIVER_FAULT = Advice(
    "driver-fault",
    "The NVIDIA driver does not start",
    "This happens after an update without a reboot, or when the GPU is disabled or has failed.",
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
        why="Docker Desktop supports GPUs only with WSL 2.",
        fix=[Restart("Choose the WSL 2 engine in Docker Desktop, and update the NVIDIA driver.")],
    ),
}


def advice_for(machine: Machine, symptom: Symptom) -> Advice:
    return (ADVICE | _ON_WINDOWS if machine.is_windows() else ADVICE)[symptom]
