"""The fixes that a machine's facts and an error's text both lead to."""

from devexplorer.analysis.steps import Edit, Fix, Note, Restart, SetVariable, Terminal
from devexplorer.model.records import Machine

FABRIC_SUMMARY = "The NVSwitch fabric is not ready, which stops even one-GPU jobs"
FABRIC_MANAGER = (
    Restart(
        "For the administrator: Fabric Manager must run, at exactly the driver's version.",
        "sudo systemctl restart nvidia-fabricmanager && systemctl status nvidia-fabricmanager",
    ),
)
WINDOWS_DRIVER = (
    Note("If this lists an NVIDIA card, install its driver from nvidia.com."),
    Terminal("Get-CimInstance Win32_VideoController | Select-Object Name, Status"),
)
WINDOWS_WATCHDOG = (
    "On Windows, the display's watchdog can also end a kernel that holds the GPU for 2 s."
)
CONTAINER_TOOLKIT = (
    Note("On the host, install nvidia-container-toolkit, then:"),
    Terminal("sudo nvidia-ctk runtime configure --runtime=docker"),
    Restart("Restart Docker, which stops its running containers:", "sudo systemctl restart docker"),
)
OLD_TOOLKIT_SUMMARY = "The container toolkit is too old for this driver"
NEWER_TOOLKIT = (
    Restart("Update Docker Desktop, or NVIDIA's container toolkit, and recreate the container."),
)
LARGER_SHM = (
    Restart(
        "Start the container with --shm-size=8g. On Kubernetes, mount an emptyDir with medium:"
        " Memory at /dev/shm."
    ),
    Edit("Until then, load the data without workers:", "DataLoader(num_workers=0)"),
)
SPAWN = (
    Edit(
        "Start workers that need the GPU without fork. Their code must be in an importable module,"
        " not in the notebook:",
        'multiprocessing.get_context("spawn").Pool()',
    ),
    Edit("Or, for a DataLoader's workers:", 'DataLoader(multiprocessing_context="spawn")'),
)
BEFORE_LAUNCHING = (
    Restart("Save your work, and restart the kernel: CUDA cannot be uninitialized."),
    Edit(
        "Keep CUDA out of the cells before the launch. Make the model, the Accelerator and all"
        " CUDA tensors inside the training function. Until the launch, do not call"
        " torch.cuda.is_available(), and do not import libraries that initialize CUDA, such as"
        " bitsandbytes."
    ),
)
LAUNCHERS_FORK = Restart(
    "notebook_launcher always forks. To use it, restart, and keep CUDA out of the cells before it."
)
WORKERS = (
    Edit("In a DataLoader, let the dataset return CPU tensors, and move each batch in the loop."),
    *SPAWN,
    LAUNCHERS_FORK,
)
GFX_OVERRIDE = (
    Note("HSA_OVERRIDE_GFX_VERSION may make it run as a similar GPU; that is only a workaround."),
    Note("Install a build that lists its gfx target:"),
)
LOAD_WEIGHTS = (Edit("Load the weights again, on the GPU and without offloading them."),)


def reboot(machine: Machine) -> Fix:
    return [
        Restart(
            "Save your work first: a running kernel may work where a new one fails. Then reboot:",
            "Restart-Computer" if machine.is_windows() else "sudo reboot",
        )
    ]


def reload_driver(machine: Machine) -> Fix:
    if machine.is_windows():
        return reboot(machine)
    reload = "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm"
    return [Restart("End every program that uses the GPU, then:", reload)]


def shorter_kernels(machine: Machine) -> Fix:
    """For an error of the display's watchdog."""
    if not machine.is_windows():
        return [Restart("Restart. Use smaller batches, or a GPU that drives no display.")]
    key = r"HKLM:\SYSTEM\CurrentControlSet\Control\GraphicsDrivers"
    return [
        Restart(
            "Restart, and use smaller batches. Or an administrator can raise Windows' limit of 2 s,"
            " and reboot. Microsoft means that for testing: the screen freezes while a kernel"
            " runs."
        ),
        Terminal(f"Set-ItemProperty {key} TdrDelay 20 -Type DWord"),
    ]


def launch_blocking(*, is_hip: bool = False) -> Fix:
    name, value = ("AMD_SERIALIZE_KERNEL", "3") if is_hip else ("CUDA_LAUNCH_BLOCKING", "1")
    return [
        Restart("Save what is on the CPU, and print no GPU tensor. Restart, and run this first."),
        Note("The traceback then ends at the line that is at fault."),
        SetVariable(name, value),
    ]


def without_folder(name: str) -> Fix:
    """Takes each folder of this name, or of it and a version, off the loader's path."""
    pattern = f"/{name}(-[0-9.]+)?(/|$)"
    kept = f"$(echo \"$LD_LIBRARY_PATH\" | tr : '\\n' | grep -vE '{pattern}' | paste -sd: -)"
    return [
        Note(f"Take the {name} folder off the loader's path where Python or Jupyter is started:"),
        Terminal(f'export LD_LIBRARY_PATH="{kept}"'),
    ]
