"""The parts of `advice.py` that depend on the error's details, or on the machine."""

import re

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.commands import list_processes, system_log
from devexplorer.analysis.doctor.errors.memory import is_nearly_full
from devexplorer.analysis.doctor.finding import earlier_launches, since
from devexplorer.analysis.doctor.installs import (
    capabilities,
    driver_cuda,
    install,
    install_for_vendor,
    other_vendor,
    pip,
)
from devexplorer.analysis.steps import (
    Edit,
    Fix,
    FixStep,
    Magic,
    Note,
    Restart,
    SetVariable,
    Shell,
    Terminal,
)
from devexplorer.analysis.support import dotted, has_code_for
from devexplorer.model.gpu_errors import GpuError
from devexplorer.model.records import Machine
from devexplorer.model.states import DRIVER_INITIALIZED
from devexplorer.model.units import size
from devexplorer.model.vendors import AMD

_CUDA_IN_NAME = re.compile(r"(?:cudart|cublas|cublaslt|nvrtc|nvjitlink|cupti)(?:\.so\.|64_)(9|1\d)")


def read_log(machine: Machine, _error: GpuError) -> Fix:
    return [Note("For the administrator, to see how often and on which card:"), system_log(machine)]


def _log(machine: Machine, error: GpuError) -> Terminal:
    return system_log(machine, "amdgpu") if error.vendor == AMD else system_log(machine)


def reset(machine: Machine, error: GpuError) -> Fix:
    return [
        Restart("For the administrator: read the log, then reset the card or restart the machine."),
        Note("If it repeats, check the card's power, cooling and seating."),
        _log(machine, error),
    ]


def check_links(machine: Machine, _error: GpuError) -> Fix:
    return [
        Note("For the administrator, before a reset:"),
        Shell("nvidia-smi nvlink -s"),
        system_log(machine),
    ]


def reboot(machine: Machine, _error: GpuError) -> Fix:
    return fixes.reboot(machine)


def reload_driver(machine: Machine, error: GpuError) -> Fix:
    if error.vendor == AMD:
        return [Restart("Restart, or else reboot. The log may say why:"), _log(machine, error)]
    further = "" if machine.is_windows() else "If that does not help, reboot. "
    return [
        *fixes.reload_driver(machine),
        Note(f"{further}The log may say why:"),
        system_log(machine),
    ]


def shorter_kernels(machine: Machine, _error: GpuError) -> Fix:
    return fixes.shorter_kernels(machine)


def find_the_gpu(machine: Machine, error: GpuError) -> Fix:
    if error.vendor == AMD:
        first = "Start a container with --device /dev/kfd --device /dev/dri."
    elif (vendor := other_vendor(machine)) and error.framework == "torch":
        return [Note(f"This machine's GPUs are {vendor}'s."), install_for_vendor(machine, vendor)]
    elif machine.is_windows():
        first = "If nvidia-smi fails too, install NVIDIA's driver."
    else:
        first = "On Colab or Kaggle, choose a GPU runtime. Start a container with --gpus all."
    return [
        Note(first),
        Note("Otherwise, run this on that machine to find the layer that is missing:"),
        Magic("doctor"),
    ]


def why_too_old(machine: Machine, _error: GpuError) -> str:
    if driver := driver_cuda(machine):
        offered = dotted(driver)
        return f"The driver offers CUDA {offered}. The version that nvcc prints does not matter."
    return "The same message appears where there is no driver at all."


def older_build(machine: Machine, error: GpuError) -> Fix:
    if driver_cuda(machine) and error.framework:
        return [Note("Upgrade the driver, or else:"), *install(machine, error.framework)]
    return [
        Note(
            "Upgrade the driver, or use a build or an image for the CUDA version that this shows:"
        ),
        Shell("nvidia-smi"),
    ]


def cuda_build(machine: Machine, error: GpuError) -> Fix:
    return install(machine, error.framework)


def _has_code(machine: Machine, error: GpuError) -> bool:
    """Whether the framework itself is known to fit every GPU in use."""
    builds = [build for build in machine.frameworks if build.name == error.framework]
    cards = machine.numbered()
    return bool(builds and cards) and all(has_code_for(builds[0], card) for card in cards)


def why_no_code(machine: Machine, error: GpuError) -> str:
    if _has_code(machine, error):
        return f"{error.framework} itself has code for it, so an extension is what lacks it."
    if error.capability:
        return f"The GPU has compute capability {error.capability}."
    return "The GPU is newer or older than all that the framework, or an extension, was built for."


def build_with_code(machine: Machine, error: GpuError) -> Fix:
    if error.vendor == AMD:
        return [*fixes.GFX_OVERRIDE, install_for_vendor(machine, AMD)]
    cards = sorted(set(capabilities(machine)))
    if _has_code(machine, error):
        return [
            Note("Run this, then build the package that the traceback ends in from its source:"),
            SetVariable("TORCH_CUDA_ARCH_LIST", ";".join(map(dotted, cards))),
        ]
    if cards:
        return install(machine, error.framework)
    return [
        Note("This names the GPU, the build, and the wheel that fits, on that machine:"),
        Magic("doctor"),
    ]


def own_libraries(machine: Machine, error: GpuError) -> Fix:
    steps: list[FixStep] = [Note("Let the framework load the copies that came with it.")]
    if machine.is_windows():
        steps.append(Restart("Take the CUDA toolkit's and cuDNN's folders off PATH, then restart."))
    else:
        steps += fixes.without_folder("cuda")
    if error.framework:
        steps.append(
            Note(f"If it still fails, reinstall {error.framework} in a fresh environment.")
        )
    return steps


def one_cupy(machine: Machine, _error: GpuError) -> Fix:
    return [pip(machine, "uninstall -y cupy"), *install(machine, "cupy")]


def missing_library(machine: Machine, error: GpuError) -> Fix:
    needed = _CUDA_IN_NAME.search((error.library or "").lower())
    wanted = f"It wants CUDA {needed[1]}. " if needed else ""
    return [
        Note(
            f"{wanted}Install the package that the traceback ends in for the CUDA that you have,"
            " or the CUDA that it wants. The nvidia- packages here show what you have:"
        ),
        pip(machine, "list"),
    ]


def who_initialized(machine: Machine, _error: GpuError) -> str:
    if when := since(machine, DRIVER_INITIALIZED):
        return f"CUDA has been initialized in this kernel{when}."
    return "Even torch.cuda.is_available(), or importing some libraries, initializes it."


def why_sticky(machine: Machine, error: GpuError) -> str:
    cause = (
        "a label or an index out of range"
        if error.symptom == "assert"
        else "a bad index or pointer, or a bug in a library"
    )
    return (
        f"The usual cause is {cause}, perhaps before the line that raised."
        f"{earlier_launches(machine)} Every later CUDA call in that process fails too."
        + f" {fixes.WINDOWS_WATCHDOG}"
        * (machine.is_windows() and error.symptom != "assert")
    )


def launch_blocking(_machine: Machine, error: GpuError) -> Fix:
    return fixes.launch_blocking(is_hip=error.vendor == AMD)


def why_mismatched(machine: Machine, error: GpuError) -> str:
    if "meta" in error.places:
        return "A tensor on meta has no data: its weights were offloaded, or never loaded."
    if machine.source.kind == "live" and error.framework == "torch":
        return "No variable on the failing line is the odd one, so the line or its callee makes it."
    return "The usual cause is an input, or a tensor made within forward(), that was never moved."


def move_inputs(_machine: Machine, error: GpuError) -> Fix:
    if "meta" in error.places:
        return fixes.LOAD_WEIGHTS
    return {
        "jax": [Edit("Put the arguments on one device first:", "jax.device_put(x, y.sharding)")],
        "cupy": [
            Edit("Work under `with x.device:`, or copy it to the current one:", "cupy.asarray(x)")
        ],
    }.get(
        error.framework or "",
        [
            Edit(
                "Move each input to the model's device:",
                "x = x.to(next(model.parameters()).device)",
            ),
            Edit("Make new tensors there too:", "torch.zeros(n, device=x.device)"),
        ],
    )


def why_undecided(_machine: Machine, error: GpuError) -> str:
    figures = error.figures
    asked = f"It asked for {size(figures.requested_bytes)}" if figures else ""
    if not figures or not figures.requested_bytes:
        return "It gives no figures. If this was the GPU's first use, others have filled the card."
    if figures.free_bytes is None or is_nearly_full(figures):
        return f"{asked}, and does not say what held the memory."
    return (
        f"{asked}, though {size(figures.free_bytes)} was free. On Windows and WSL, that happens"
        " when the host's memory runs out."
    )


def see_memory(_machine: Machine, error: GpuError) -> Fix:
    return [
        Edit("If no other process holds much of the card, use a smaller batch:"),
        list_processes(error.vendor),
    ]
