"""A healthy machine for the doctor, and the changes that break it."""

from dataclasses import replace

import devexplorer as dx
from devexplorer.model.memory import Allocator
from devexplorer.model.records import Context, Device, Host, Kernel, Machine, Property, Telemetry
from devexplorer.model.setup import Framework, InitState, Library, Selector, Setup, System
from devexplorer.model.unavailable import Unavailable
from tests.support.simulated import uuid

GIB = 2**30
PIP = "/env/site-packages/nvidia/lib"
TORCH = Framework("torch", "2.11", True, "cuda", "13.0", "9.19.0", architectures=("sm_80", "sm_90"))
JAX = Framework("jax", "0.10", True, "cuda", "13")
LOAD = Telemetry(80 * GIB, 0, 70 * GIB, 10 * GIB, 100, throttle_reasons=())
GPUS = tuple(
    Device(
        f"GPU{n}",
        f"GPU{n}",
        uuid=uuid(n),
        smi_index=n,
        ordinal=n,
        compute_capability="9.0",
        telemetry=LOAD,
    )
    for n in range(2)
)
HEALTHY = Machine(
    kernel=Kernel(1, 0),
    system=System(2, "580.1", True, imex_channels=0),
    setup=Setup("/env/bin/python", shm_total_bytes=8 * GIB),
    hosts=(Host("box", "580.1", "13.0", selected_uuids=(uuid(0), uuid(1))),),
    devices=GPUS,
    frameworks=(TORCH,),
    driver_files=(Library("libcuda", "driver", "/usr/lib/libcuda.so.580.1"),),
)
STARTED = {"kernel": Kernel(1, 0, True, True)}
NO_CUDA = {"devices": tuple(replace(gpu, ordinal=None) for gpu in GPUS)}


def failing(**codes):
    return {
        "unavailable": tuple(Unavailable(name, "it failed", code=n) for name, n in codes.items())
    }


def change(part, **fields):
    old = getattr(HEALTHY, part)
    if isinstance(old, tuple):
        return {part: (replace(old[0], **fields), *old[1:])}
    return {part: replace(old, **fields)}


def properties(**values):
    return {
        "properties": tuple(Property("GPU0", "", name, "NVML", v) for name, v in values.items())
    }


def hosts(*drivers):
    named = zip("abc", drivers, strict=False)
    return {
        "members": tuple(
            replace(HEALTHY, **change("hosts", name=n, driver_version=d)) for n, d in named
        )
    }


ROCM = Framework("torch", "2.11", True, "rocm", architectures=("gfx942", "gfx1100"))
XPU = Framework("torch", "2.11", True, "xpu", architectures=("pvc", "dg2"))
RADEON = Device(
    "GPU0",
    "GPU0",
    vendor="AMD",
    backend="rocm",
    ordinal=0,
    compute_capability="gfx1100",
    unified_memory=False,
    places=("hip:0",),
)
ARC = Device("XPU0", "XPU0", vendor="Intel", backend="level_zero", ordinal=0, places=("xpu:0",))


def other(build, *devices, nodes=(), **variables):
    """A machine without NVIDIA GPUs."""
    return {
        "frameworks": (build,),
        "devices": devices,
        "system": System(0, nodes=tuple(nodes)),
        "hosts": (Host("box"),),
        **change("setup", selectors=tuple(Selector(*pair) for pair in variables.items())),
        **failing(CUDA=None, NVML=12),
    }


def load(**values):
    return change("devices", telemetry=replace(LOAD, **values))


def pcie(generation, width):
    return properties(
        pcie_generation=generation, pcie_max_generation=5, pcie_width=width, pcie_max_width=16
    )


def visible(value, *gpus):
    return change("hosts", visible_devices=value, selected_uuids=tuple(map(uuid, gpus)))


def cudnn(*parts):
    return {
        "libraries": tuple(
            Library("libcudnn", "cuDNN", f"{d}/libcudnn.so", version=v) for d, v in parts
        )
    }


def pools(*rows):
    return {"allocators": tuple(Allocator(gpu, name, GIB, size * GIB) for gpu, name, size in rows)}


def states(*names):
    return {"init_states": tuple(InitState(name, True, 3, ("bitsandbytes",)) for name in names)}


ACTIVE = {"contexts": (Context("GPU0", "active"), Context("GPU1", "active"))}
SWAPPED = {
    "devices": (replace(GPUS[0], ordinal=1), replace(GPUS[1], ordinal=0)),
    **visible(None, 1, 0),
}
SECOND = {"devices": (replace(GPUS[0], ordinal=None), replace(GPUS[1], ordinal=0))}
WSL = change("system", wsl=True)
SHADOW = {
    "startup_library_path": ("/cuda/lib",),
    "shadowing_libraries": ("/cuda/lib/libcudnn.so.9",),
}
SLURM = change("setup", scheduler="Slurm", startup_visible_devices="1")
EXCLUSIVE = properties(compute_mode="exclusive process")


def examine(changes, tmp_path):
    """Runs the doctor on the changed machine, after saving and loading it."""
    return dx.doctor(dx.load(dx.Snapshot(replace(HEALTHY, **changes)).save(tmp_path / "x.json")))


def check_case(code, severity, expected, broken, twin, tmp_path):
    """`broken` gets this finding first, with `expected` in it. Its healthy `twin` does not."""
    findings = examine(broken, tmp_path)
    first, *rest = findings
    assert (first.code, first.severity) == (code, severity)
    assert expected in f"{first.summary} {first.evidence} {first.fix}"
    assert [finding.code for finding in rest if finding.severity != "info"] == []
    assert code in repr(findings) + findings._repr_html_() + findings.to_markdown()
    for finding in examine(twin, tmp_path):
        assert finding.severity == "info"
        assert (finding.code, finding.severity) != (code, severity)
