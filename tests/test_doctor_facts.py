"""The doctor's facts, collected from real processes on the simulated driver."""

import json

import pytest

import devexplorer as dx
from devexplorer.query.common.libraries import mapped_libraries
from devexplorer.query.nvml.system import read_system
from tests import simulated


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def broken_torch(sim):
    """A CUDA 13 build of torch for Hopper, whose import fails."""
    files = {
        "torch/__init__.py": "raise ImportError('undefined symbol: __nvJitLinkComplete_13_0')",
        "torch/version.py": (
            "__version__ = '2.11.0+cu130'\ncuda: Optional[str] = '13.0'\nhip = None"
        ),
        "torch/include/ATen/cuda/CUDAConfig.h": (
            '#define NVCC_FLAGS_EXTRA "arch=compute_90,code=sm_90"'
        ),
        "torch-2.11.0.dist-info/METADATA": "Requires-Dist: nvidia-cudnn-cu13==9.19.0.56; linux",
        "nvidia/cu13/lib/libnvJitLink.so.13": "",
    }
    write(sim.folder / "site-packages", files)
    write(sim.folder, {"cuda/libnvJitLink.so.13": ""})
    sim.environment["PYTHONPATH"] += f":{sim.folder / 'site-packages'}"
    sim.environment["LD_LIBRARY_PATH"] += f":{sim.folder / 'cuda'}"
    return sim


def test_builds_are_read_without_importing_them(broken_torch, start_kernel):
    kernel = start_kernel(broken_torch.configure(cuda=12040))
    assert "undefined symbol" in kernel.attempt("import torch").error
    errors = kernel.value("[f.code for f in dx.doctor() if f.severity != 'info']")
    assert errors[:3] == ["driver-too-old", "no-kernel-image", "mixed-libraries"]
    build = kernel.value(
        "dx.snapshot().frameworks.set_index('name').loc['torch'].dropna().to_dict()"
    )
    assert build == {
        "version": "2.11.0+cu130",
        "imported": False,
        "backend": "cuda",
        "cuda_version": "13.0",
        "cudnn_version": "9.19.0.56",
        "architectures": "sm_90",
    }


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"faults": ["34 cuInit -1"]}, "stub-driver"),
        ({"faults": ["18 nvmlInit* -1", "803 cuInit -1"]}, "driver-mismatch"),
        ({"faults": ["802 cuInit -1"], "nvlink": "switch"}, "fabric-not-ready"),
        ({"faults": ["999 cuInit -1"]}, "gpu-lost"),
        ({"faults": ["9 nvmlInit* -1", "100 cuInit -1"]}, "no-driver"),
        ({"CUDA_VISIBLE_DEVICES": '"0"'}, "visible-devices-invalid"),
    ],
)
def test_the_command_line_names_the_cause_and_exits_1(sim, settings, code):
    result = sim.configure(**settings).python("-m", "devexplorer", "doctor", "--json")
    assert (result.returncode, json.loads(result.stdout)[0]["code"]) == (1, code)


def test_no_driver_and_a_healthy_file(no_driver):
    result = no_driver.python("-m", "devexplorer", "doctor", "--markdown")
    assert (result.returncode, "`no-driver`" in result.stdout) == (1, True)
    dx.demo("h100").save(no_driver.folder / "m.json")
    assert no_driver.python("-m", "devexplorer", "doctor", "m.json").returncode == 0
    assert no_driver.python("-m", "devexplorer", "doctor", "m.json", "--deep").returncode == 2


def test_the_cell_that_made_forking_unsafe_is_named(sim, start_kernel):
    write(
        sim.folder, {"eager.py": "import ctypes, colorsys; ctypes.CDLL('libcuda.so.1').cuInit(0)"}
    )
    kernel = start_kernel(sim.configure(gpus=2))
    kernel.run(f"%load_ext devexplorer\nimport os, sys; sys.path.append({str(sim.folder)!r})")
    kernel.run("import ctypes; driver = ctypes.CDLL('libcuda.so.1'); before = set(sys.modules)")
    kernel.run("import eager")
    assert set(kernel.value("list(set(sys.modules) - before)")) <= {"eager", "colorsys"}
    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = '1'")
    report = kernel.run("%gpu doctor").shown("text/plain")[0]
    assert report.index("visible-devices-late") < report.index("fork-unsafe")
    assert "Fork unsafe since cell 4, which imported eager" in report
    cells = kernel.value("dx.snapshot().initialization.set_index('name').cell.dropna().to_dict()")
    assert cells == {"library mapped": 3, "driver initialised": 4}
    assert "Too late" in (refusal := kernel.attempt("%gpu pick").stderr)
    assert "since cell 4, which imported eager" in refusal

    @kernel.run
    def _():
        import os

        if (child := os.fork()) == 0:
            os._exit(7 * ("bad-fork" in [finding.code for finding in dx.doctor()]))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert "bad-fork" not in [finding.code for finding in dx.doctor()]


@pytest.mark.usefixtures("needs_torch")
def test_torchs_back_ends_are_separate_states(sim):
    @sim.run
    def _():
        import torch

        torch.xpu._initialized = True
        snapshot = dx.snapshot()
        states = snapshot.initialization.set_index("name").value
        assert states[["torch.cuda", "torch.xpu", "torch.mtia"]].tolist() == [False, True, False]
        build = snapshot.frameworks.set_index("name").loc["torch"]
        assert (build.version, build.imported) == (torch.__version__, True)


def test_entry_points_and_resolve(sim):
    @sim.configure(cuda=12020, faults=["missing cuMemRelease -1"]).run
    def _():
        import pytest

        table = dx.snapshot().entry_points.set_index("name")
        assert set(table.status[table.required]) == {"found"}
        expected = {
            "cuMemCreate": ["virtual memory", "found"],
            "cuMulticastCreate": ["multicast", "absent"],
            "cuGreenCtxCreate": ["green contexts", "needs a newer driver"],
            "nvmlGpmSampleGet": ["performance counters", "found"],
        }
        assert {name: list(table.loc[name, ["feature", "status"]]) for name in expected} == expected
        assert dx.resolve("cuMemAlloc").via == "cuGetProcAddress"
        assert dx.resolve("cuMemAlloc", "13.0").via == "cuGetProcAddress, driver's version"
        assert (
            dx.resolve("cuMemRelease", 12000).via == dx.resolve("nvmlDeviceGetUUID").via == "dlsym"
        )
        assert dx.resolve("cuLater", 13000).status == "needs a newer driver"
        assert dx.resolve("nvmlNothing").status == "absent"
        for arguments in (("cu Init",), (None,), ("cuInit", 12.4), ("cuInit", "new")):
            with pytest.raises(dx.DevExplorerError, match="is not a"):
                dx.resolve(*arguments)


@pytest.mark.parametrize(
    ("settings", "failures"),
    [
        ({"imex": 1}, {}),
        ({}, {"fabric handle": "cuMemCreate"}),
        ({"imex": 1, "corrupt": 1}, {"allocation and copy": "comparing"}),
        ({"imex": 1, "faults": ["segv cuMemAlloc -1"]}, {"allocation and copy": "cuMemAlloc"}),
        ({"faults": ["46 cuDevicePrimaryCtxRetain -1"]}, {"context": "cuDevicePrimaryCtxRetain"}),
        (
            {"imex": 1, "faults": ["801 cuMemImportFromShareableHandle -1"]},
            dict.fromkeys(
                ["file-descriptor handle", "fabric handle"], "cuMemImportFromShareableHandle"
            ),
        ),
    ],
)
def test_deep_checks_name_the_step_that_failed(sim, settings, failures):
    @sim.configure(gpus=2, CUDA_VISIBLE_DEVICES="1", **settings).run
    def _():
        import os

        dx.doctor(deep=True).snapshot.save("deep.json")
        assert os.getpid() not in {call.pid for call in simulated.calls()}

    checks = dx.load(sim.folder / "deep.json").checks.query("check != 'NVRTC'")
    failed = checks[checks.outcome == "failed"]
    assert dict(zip(failed.check, failed.step, strict=True)) == failures
    assert set(checks.device) == {"GPU1"}


def test_libraries_have_a_version_and_an_origin(tmp_path):
    site, conda = tmp_path / "env/lib/site-packages", tmp_path / "env"
    write(conda, {"conda-meta/history": ""})
    write(
        site,
        {
            "nvidia_cudnn_cu13-9.19.0.56.dist-info/RECORD": (
                "nvidia/cudnn/lib/libcudnn_ops.so.9,sha,1"
            )
        },
    )
    paths = [
        f"{site}/nvidia/cudnn/lib/libcudnn_ops.so.9",
        f"{site}/torch/lib/libcudart-d0da41ae.so.11.0",
        f"{conda}/lib/libmagma.so.2.8.0",
        "/usr/lib/libcuda.so.580.1 (deleted)",
        "/usr/lib/libcudaish.so.1",
    ]
    write(tmp_path, {"maps": "".join(f"7f00-7f01 r-xp 0 08:01 5    {path}\n" for path in paths)})
    found = [
        (lib.family, lib.version, lib.origin, lib.deleted)
        for lib in mapped_libraries(tmp_path / "maps")
    ]
    assert found == [
        ("cuDNN", "9.19.0.56", "pip", False),
        ("driver", "580.1", "system", True),
        ("MAGMA", "2.8.0", "conda", False),
        ("runtime", "11.0", "pip", False),
    ]


def test_the_systems_facts(tmp_path):
    files = {
        "proc/driver/nvidia/version": (
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release"
        ),
        "proc/sys/kernel/osrelease": "5.15-microsoft-standard-WSL2",
        "dev/nvidiactl": "",
    }
    for slot, kind in enumerate(("0x030200", "0x040300")):  # a GPU and its sound device
        files |= {
            f"sys/bus/pci/devices/{slot}/vendor": "0x10de\n",
            f"sys/bus/pci/devices/{slot}/class": kind,
        }
    write(tmp_path, files)
    system = read_system(tmp_path)
    assert (system.pci_gpus, system.kernel_module, system.wsl) == (1, "580.178.04", True)
    assert (system.device_nodes, system.nodes_refused, system.imex_channels) == (True, False, 0)


def test_a_driver_that_breaks_or_hangs_later_is_noticed(sim):
    @sim.run
    def _():
        assert "gpu-lost" not in [finding.code for finding in dx.doctor()]
        simulated.set_faults("999 cuInit -1")
        assert dx.doctor()[0].code == "gpu-lost"
        simulated.set_faults("hang cuInit -1")
        assert [f.code for f in dx.doctor() if f.severity != "info"] == ["driver-fault"]


def test_a_slow_driver_is_heard_when_asked_again(sim):
    @sim.configure(faults=["slow cuInit -1"]).run
    def _():
        def codes():
            return [finding.code for finding in dx.doctor()]

        assert "driver-fault" in codes()
        assert dx.snapshot(wait_seconds=30).devices.ordinal.notna().all()
        assert "driver-fault" not in codes() + codes()


def test_a_deep_check_that_fails_alike_on_each_gpu_is_one_finding(sim):
    @sim.configure(gpus=3).run
    def _():
        found = [f for f in dx.doctor(deep=True) if f.code == "no-fabric-handles"]
        assert [f.summary.partition(" cannot")[0] for f in found] == ["GPU0, GPU1, GPU2"]
