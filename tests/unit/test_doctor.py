"""Each finding has a machine that provokes it, and a healthy twin that stays quiet."""

import re
from dataclasses import replace

import pytest

import devexplorer as dx
from devexplorer.model.memory import Allocator
from devexplorer.model.records import (
    Context,
    Device,
    Host,
    Kernel,
    Machine,
    Process,
    Property,
    Telemetry,
    Worker,
)
from devexplorer.model.setup import (
    DeviceNode,
    Framework,
    InitState,
    Library,
    Probe,
    Selector,
    Setup,
    System,
)
from devexplorer.model.unavailable import Unavailable
from devexplorer.model.work import Transfer
from tests.support.simulated import ROOT, uuid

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


def facts(**values):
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
    """A machine without NVIDIA's GPUs."""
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
    return facts(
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
EXCLUSIVE = facts(compute_mode="exclusive process")

# The code, its severity, words that it must say, what provokes it, and the healthy twin.
CASES = [
    ("driver-fault", "error", "CUDA finds none", {**NO_CUDA, **visible(None)}, {}),
    (
        "outside-allocation",
        "warning",
        "DEVICES=1",
        {**SLURM, **visible("0,1", 0, 1)},
        {**SLURM, **SECOND, **visible("1", 1)},
    ),
    ("visible-devices-invalid", "error", "DEVICES=1", {**SLURM, **NO_CUDA, **visible("5")}, {}),
    ("visible-devices-invalid", "warning", "DEVICES=0,1", visible("0 1", 0), visible("0, 1", 0, 1)),
    (
        "no-driver",
        "error",
        "ubuntu-drivers",
        {"devices": (), "system": System(1), **failing(NVML=12, CUDA=None)},
        {},
    ),
    (
        "no-driver",
        "error",
        "--gpus all",
        {"devices": (), **change("system", container=True), **failing(NVML=12, CUDA=None)},
        change("system", container=True),
    ),
    (
        "no-driver",
        "error",
        "Change runtime type",
        {"devices": (), **change("setup", hosted_on="Colab"), **failing(NVML=12, CUDA=None)},
        change("setup", hosted_on="Colab"),
    ),
    ("driver-mismatch", "error", "sudo reboot", {"devices": (), **failing(NVML=18, CUDA=803)}, {}),
    (
        "driver-mismatch",
        "error",
        "/cuda/compat",
        {**NO_CUDA, **failing(CUDA=804), **change("driver_files", path="/cuda/compat/libcuda.so")},
        change("driver_files", path="/cuda/compat/libcuda.so"),
    ),
    (
        "stub-driver",
        "error",
        "export LD_LIBRARY_PATH=",
        {**NO_CUDA, **failing(CUDA=34), **change("driver_files", path="/cuda/stubs/libcuda.so")},
        {},
    ),
    (
        "shadowed-driver",
        "error",
        "/usr/lib/wsl/lib",
        {**NO_CUDA, **WSL},
        {**WSL, **change("driver_files", path="/usr/lib/wsl/lib/libcuda.so.1")},
    ),
    (
        "fabric-not-ready",
        "error",
        "fabricmanager",
        {**NO_CUDA, **failing(CUDA=802), **facts(fabric_state="in progress")},
        facts(fabric_state="ready"),
    ),
    ("gpu-lost", "error", "Xid 79", {"unavailable": (Unavailable("device", "lost", "GPU1"),)}, {}),
    ("gpu-lost", "error", "nvidia_uvm", {**NO_CUDA, **failing(CUDA=999)}, {}),
    (
        "gpu-lost",
        "error",
        "Recreate the container",
        {**failing(NVML=999), **change("system", nodes_refused=True, container=True)},
        {},
    ),
    (
        "driver-fault",
        "error",
        "dmesg",
        {**NO_CUDA, **failing(CUDA=304)},
        {"unavailable": (Unavailable("fan_speed_percent", "not supported", "GPU0"),)},
    ),
    (
        "driver-too-old",
        "error",
        "whl/cu126",
        change("hosts", cuda_version="12.4"),
        change("frameworks", cuda_version="13.2"),
    ),
    (
        "cpu-only-build",
        "error",
        "/env/bin/python -m pip",
        change("frameworks", backend="cpu", cuda_version=None),
        {"frameworks": (TORCH, Framework("jax", backend="cpu"))},
    ),
    (
        "no-kernel-image",
        "warning",
        "whl/cu126",
        change("devices", compute_capability="7.0"),
        change("devices", compute_capability="8.9"),
    ),
    (
        "no-kernel-image",
        "error",
        "sm_100",
        change("frameworks", architectures=("sm_100", "sm_80a")),
        change("frameworks", architectures=("compute_80",)),
    ),
    (
        "mixed-libraries",
        "warning",
        "/cuda/lib chose it",
        {**cudnn((PIP, "9.19.0.56"), ("/cuda/lib", "9.1.0")), **change("setup", **SHADOW)},
        {**cudnn((PIP, "9.19.0.56")), **change("setup", **SHADOW)},
    ),
    (
        "mixed-libraries",
        "warning",
        "older than the 9.19.0",
        cudnn(("/usr/lib", "9.1.0")),
        cudnn((PIP, "9.20.0"), ("/usr/lib", "8.9.7")),
    ),
    (
        "mixed-libraries",
        "error",
        "import failed",
        change("setup", symptom="libraries", **SHADOW),
        change("setup", **SHADOW),
    ),
    ("duplicate-libraries", "info", "/cuda/lib", change("setup", **SHADOW), {}),
    (
        "other-python",
        "info",
        "%pip",
        {"frameworks": (), **change("setup", terminal_python="/usr/bin/python")},
        change("setup", terminal_python="/usr/bin/python"),
    ),
    (
        "visible-devices-invalid",
        "error",
        "%env CUDA_VISIBLE_DEVICES=1",
        {**NO_CUDA, **visible('"1"')},
        visible("0,1 # both, really", 0, 1),
    ),
    (
        "visible-devices-invalid",
        "warning",
        "'7' names no device",
        visible("0,7,1", 0),
        visible("0,-1", 0),
    ),
    (
        "visible-devices-late",
        "error",
        "since cell 3",
        {**STARTED, **visible("1", 1), **states("driver initialised")},
        {**STARTED, **visible("0,1", 0, 1)},
    ),
    ("index-mismatch", "warning", "PCI_BUS_ID", SWAPPED, {**SECOND, **visible("1", 1)}),
    (
        "index-mismatch",
        "warning",
        "cuda:0 is nvidia-smi's GPU1",
        {**SECOND, **visible("0", 1)},
        {**SWAPPED, **visible("1,0", 1, 0)},
    ),
    (
        "fork-unsafe",
        "info",
        "Fork unsafe since cell 3, which imported bitsandbytes",
        states("driver initialised"),
        states("library mapped"),
    ),
    (
        "fork-unsafe",
        "warning",
        "spawn",
        {**states("driver initialised"), **change("setup", symptom="fork")},
        states("driver initialised"),
    ),
    ("bad-fork", "error", "spawn", states("bad fork"), {}),
    (
        "stray-context",
        "warning",
        uuid(1),
        {**ACTIVE, **pools(("GPU1", "torch", 9))},
        {**ACTIVE, **pools(("GPU0", "torch", 9), ("GPU1", "torch", 9))},
    ),
    (
        "sticky-error",
        "error",
        "CUDA_LAUNCH_BLOCKING",
        {"contexts": (Context("GPU0", "failed"),)},
        ACTIVE,
    ),
    (
        "preallocated",
        "warning",
        "PREALLOCATE=false",
        {
            "contexts": ACTIVE["contexts"][:1],
            "frameworks": (TORCH, JAX),
            **pools(("GPU0", "jax", 60)),
        },
        {"contexts": ACTIVE["contexts"][:1], "frameworks": (JAX,), **pools(("GPU0", "jax", 60))},
    ),
    (
        "memory-spill",
        "warning",
        "90.0 GiB",
        pools(("GPU0", "torch", 90)),
        pools(("GPU0", "torch", 79)),
    ),
    ("small-shm", "warning", "--shm-size", change("setup", shm_total_bytes=2**26), {}),
    (
        "device-busy",
        "warning",
        "PID 9",
        {**EXCLUSIVE, "processes": (Process("GPU0", 9, origin="this machine"),)},
        {**EXCLUSIVE, "processes": (Process("GPU0", 1, origin="this kernel"),)},
    ),
    (
        "throttled",
        "warning",
        "airflow",
        load(throttle_reasons=("thermal slowdown",)),
        load(throttle_reasons=("power cap",)),
    ),
    (
        "pcie-degraded",
        "warning",
        "Gen1 x16 under load",
        pcie(1, 16),
        {**pcie(1, 16), **load(utilization_percent=0)},
    ),
    (
        "pcie-degraded",
        "warning",
        "Gen5 x4",
        {**pcie(5, 4), **load(utilization_percent=0)},
        pcie(5, 16),
    ),
    (
        "ecc-errors",
        "error",
        "--gpu-reset -i 0",
        facts(ecc_uncorrected_errors=2),
        facts(ecc_corrected_errors=5, ecc_lifetime_uncorrected_errors=1),
    ),
    ("unified-memory", "info", "frees nothing", change("devices", unified_memory=True), {}),
    (
        "no-fabric-handles",
        "info",
        "no IMEX channel",
        {"probes": (Probe("GPU0", "fabric handle", "failed", "cuMemCreate"),)},
        {"probes": (Probe("GPU0", "fabric handle", "passed"),)},
    ),
    (
        "copy-fault",
        "error",
        "NCCL_P2P_DISABLE",
        {"transfers": (Transfer("peer access on", "corrupt", "GPU0", "GPU1", True),)},
        {"transfers": (Transfer("peer access on", "unsupported", "GPU0", "GPU1", False),)},
    ),
    (
        "silent-worker",
        "warning",
        "tcp://w: no answer",
        {"members": (HEALTHY,), "workers": (Worker("tcp://w", "box", problem="no answer"),)},
        {"members": (HEALTHY,), "workers": (Worker("tcp://w", "box"),)},
    ),
    (
        "odd-host",
        "warning",
        "c has 535.1",
        hosts("580.1", "580.1", "535.1"),
        hosts("580.1", "580.1"),
    ),
    (
        "node-permission",
        "error",
        "usermod -aG render",
        other(ROCM, nodes=[DeviceNode("/dev/kfd", "AMD", "render", False)]),
        other(ROCM, RADEON, nodes=[DeviceNode("/dev/kfd", "AMD", "render", True)]),
    ),
    (
        "no-kernel-image",
        "error",
        "only a workaround",
        other(ROCM, replace(RADEON, compute_capability="gfx1031")),
        other(ROCM, RADEON),
    ),
    (
        "no-kernel-image",
        "warning",
        "That is bmg",
        {**other(XPU, ARC), "properties": (Property("XPU0", "", "device_id", "", 0xE20B),)},
        {**other(XPU, ARC), "properties": (Property("XPU0", "", "device_id", "", 0x56A0),)},
    ),
    (
        "selector-invalid",
        "error",
        "Quotes are part",
        other(XPU, ZE_AFFINITY_MASK='"0"'),
        other(XPU, ARC, ZE_AFFINITY_MASK="0.1,1"),
    ),
    (
        "selector-invalid",
        "error",
        "level_zero:gpu",
        other(XPU, ONEAPI_DEVICE_SELECTOR="gpu"),
        other(XPU, ARC, ONEAPI_DEVICE_SELECTOR="level_zero:0,1;!opencl:*"),
    ),
    (
        "selector-invalid",
        "error",
        "No AMD GPU is seen",
        other(ROCM, HIP_VISIBLE_DEVICES="4"),
        other(ROCM, RADEON, HIP_VISIBLE_DEVICES="0"),
    ),
    (
        "selector-late",
        "error",
        "Restart",
        {
            **other(XPU, ARC),
            **change("setup", selectors=(Selector("ZE_AFFINITY_MASK", "1", True),)),
        },
        other(XPU, ARC, ZE_AFFINITY_MASK="1"),
    ),
    (
        "gfx-override",
        "info",
        "workaround",
        {**other(ROCM, RADEON, HSA_OVERRIDE_GFX_VERSION="11.0.0"), "unavailable": ()},
        other(ROCM, RADEON),
    ),
    ("vendor-fault", "error", "--device /dev/kfd", other(ROCM), other(ROCM, RADEON)),
    ("wrong-vendor-build", "warning", "whl/xpu", other(TORCH, ARC), other(XPU, ARC)),
    (
        "integrated-first",
        "warning",
        "HIP_VISIBLE_DEVICES=1",
        other(
            ROCM,
            replace(RADEON, unified_memory=True),
            replace(RADEON, id="GPU1", label="GPU1", ordinal=1),
        ),
        other(ROCM, RADEON),
    ),
    (
        "integrated-first",
        "warning",
        "HIP_VISIBLE_DEVICES=0",
        other(
            ROCM,
            replace(RADEON, unified_memory=True),
            replace(RADEON, id="GPU1", label="GPU1", ordinal=1),
            HIP_VISIBLE_DEVICES="1,0",
        ),
        other(ROCM, RADEON, HIP_VISIBLE_DEVICES="0"),
    ),
    (
        "selector-invalid",
        "warning",
        "under this CUDA_VISIBLE_DEVICES",
        other(ROCM, CUDA_VISIBLE_DEVICES=""),
        other(ROCM, RADEON, CUDA_VISIBLE_DEVICES="'", HIP_VISIBLE_DEVICES="0"),
    ),
    (
        "deep-check-failed",
        "error",
        "cuMemAlloc",
        {"probes": (Probe("GPU0", "allocation and copy", "failed", "cuMemAlloc"),)},
        {"probes": (Probe("GPU0", "NVRTC", "skipped"),)},
    ),
]


def examine(changes, tmp_path):
    """Through a file, as a colleague would send it."""
    return dx.doctor(dx.load(dx.Snapshot(replace(HEALTHY, **changes)).save(tmp_path / "x.json")))


@pytest.mark.parametrize(
    ("code", "severity", "words", "sick", "twin"), CASES, ids=[c[0] for c in CASES]
)
def test_a_finding_and_its_healthy_twin(code, severity, words, sick, twin, tmp_path):
    findings = examine(sick, tmp_path)
    first, *rest = findings
    assert (first.code, first.severity) == (code, severity)
    assert words in f"{first.summary} {first.evidence} {first.fix}"
    assert [finding.code for finding in rest if finding.severity != "info"] == []
    assert code in repr(findings) + findings._repr_html_() + findings.to_markdown()
    for finding in examine(twin, tmp_path):
        assert finding.severity == "info"
        assert (finding.code, finding.severity) != (code, severity)


def test_dpctl_alone_is_no_reason_to_expect_an_intel_gpu(tmp_path):
    def with_dpctl(*selector):
        return change("setup", has_sycl=True, selectors=(Selector(*selector),))

    cpu = Device("CPU0", "CPU0", vendor="Intel", backend="opencl", kind="cpu")
    nvidia = with_dpctl("ZE_AFFINITY_MASK", "0")
    cpu_only = {**other(TORCH, cpu), **with_dpctl("ONEAPI_DEVICE_SELECTOR", "opencl:cpu")}
    intel = {**nvidia, "system": System(1, nodes=(DeviceNode("/dev/dri/x", "Intel", "r", True),))}
    found = [
        "selector-invalid" in [finding.code for finding in examine(changes, tmp_path)]
        for changes in (nvidia, cpu_only, intel)
    ]
    assert found == [False, False, True]


def test_every_code_is_tested_and_documented():
    source = "".join(path.read_text() for path in ROOT.glob("devexplorer/analysis/doctor/*.py"))
    codes = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    assert codes == {case[0] for case in CASES}
    assert codes == set(
        re.findall(
            r"^\| `([a-z]+(?:-[a-z]+)*)` \| [ewi]", (ROOT / "docs/doctor.md").read_text(), re.M
        )
    )


def test_the_first_broken_layer_hides_its_consequences(tmp_path):
    consequences = {**change("frameworks", backend="cpu"), **visible("9"), **NO_CUDA}
    findings = examine({**consequences, **failing(CUDA=803, NVML=18)}, tmp_path)
    assert [finding.code for finding in findings] == ["driver-mismatch"]


def test_the_bug_report_holds_nothing_private(tmp_path):
    setup = Setup("/data/jdoe/env/bin/python", user="jdoe", home="/data/jdoe")
    changes = {
        **visible("7 # --api-key=s3cr3t <b>"),
        **cudnn(
            ("/nfs/home/staff/other/lib", "9.1.0"),
            ("/scratch/jdoe/lib", "9.2.0"),
            ("/mnt/c/Users/First Last/lib", "9.3.0"),
        ),
        "setup": setup,
        "frameworks": (replace(TORCH, backend="cpu"),),
        "processes": (Process("GPU0", 5, user="jdoe", command="train --token hunter2"),),
    }
    report = examine(changes, tmp_path).to_markdown()
    assert "~/env/bin/python" in report
    assert "/scratch/USER/lib" in report
    assert not re.search("jdoe|Last|other/|s3cr3t|hunter2|box", report)
    assert all(line.startswith("    ") for line in report.splitlines() if "<b>" in line)


def test_the_fix_for_a_late_value_does_not_repeat_its_quotes(tmp_path):
    assert "= '1'" in examine({**STARTED, **visible('"1"')}, tmp_path)[0].fix
