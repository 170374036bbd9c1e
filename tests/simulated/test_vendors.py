"""Intel's and AMD's devices, through doubles of torch and dpctl."""

import inspect
import json
import re
from pathlib import Path

import pytest

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.model.missing import Cause
from devexplorer.model.unavailable import no_devices_field
from devexplorer.query.nvml.system import read_system
from tests.support import doubles
from tests.support.doubles import BUILDS


@pytest.mark.usefixtures("needs_torch")
@pytest.mark.parametrize(("build", "name"), [("xpu", "xpu"), ("rocm", "cuda")])
def test_the_double_has_only_what_the_installed_torch_has(build, name, no_driver):
    import torch

    @doubles.install(no_driver, torch=build).run
    def described():
        import inspect
        import json

        import torch

        backend = torch._backend.BUILT
        members = {k: v for k, v in vars(getattr(torch, backend)).items() if not k.startswith("__")}
        signatures = {
            k: list(inspect.signature(v).parameters) if inspect.isfunction(v) else None
            for k, v in members.items()
        }
        stream = getattr(torch, backend).Stream()
        tensor = [n for n in dir(torch.Tensor) if not n.startswith("_")]
        properties = list(vars(getattr(torch, backend).get_device_properties(0)))
        print(json.dumps([signatures, properties, list(vars(stream)), stream.device_type, tensor]))

    signatures, properties, (handle,), device_type, tensor = json.loads(described)
    real = getattr(torch, name)
    for member, parameters in signatures.items():
        found = getattr(real, member)
        assert parameters is None or parameters == list(inspect.signature(found).parameters), member
    assert set(tensor) <= set(dir(torch.Tensor))
    assert int(getattr(torch._C._autograd.DeviceType, name.upper())) == device_type
    # A CPU build lacks the native classes, but declares them.
    declared = (Path(torch.__file__).parent / "_C/__init__.pyi").read_text()
    for kind, names in (("DeviceProperties", properties), ("StreamBase", [handle])):
        body = re.search(rf"class _{name.capitalize()}{kind}\b.*?\n\n(?=\S)", declared, re.DOTALL)[
            0
        ]
        assert set(names) <= set(re.findall(r"^    (\w+):", body, re.MULTILINE))


@pytest.mark.parametrize(("build", "prefix", "word"), BUILDS)
def test_until_the_kernel_starts_the_backend_a_helper_is_asked(build, prefix, word, no_driver):
    @doubles.install(no_driver, torch=build, gpus=3).configure(PREFIX=prefix, WORD=word).run
    def _():
        import os
        from pathlib import Path

        import torch

        from tests.support import views

        prefix, word = os.environ["PREFIX"], os.environ["WORD"]
        views.open_every_view()
        snapshot = dx.snapshot()
        assert snapshot.devices.ordinal.to_dict() == {f"{prefix}{n}": n for n in range(3)}
        assert snapshot.peers("access").iloc[0, 1:].tolist() == [True, False]
        assert (
            dx.device(torch.device(f"{word}:2")).name == dx.device(f"{word}:2").name == f"{prefix}2"
        )
        assert snapshot.frameworks.architectures[0] in ("pvc", "gfx90a, gfx942")
        assert not [finding for finding in dx.doctor() if finding.severity != "info"]
        assert "libcuda" not in repr(snapshot)
        assert str(os.getpid()) not in Path("started").read_text().split()

        os.environ["ZE_AFFINITY_MASK"] = os.environ["HIP_VISIBLE_DEVICES"] = "2"
        assert dx.snapshot().devices.uuid.str[-1].tolist() == ["2"]


@pytest.mark.parametrize(("build", "prefix", "word"), BUILDS)
def test_segments_and_addresses(build, prefix, word, no_driver):
    @doubles.install(no_driver, torch=build).configure(PREFIX=prefix, WORD=word).run
    def _():
        import os

        import pytest
        import torch

        label, place = os.environ["PREFIX"] + "1", os.environ["WORD"] + ":1"
        assert dx.locate(4096).kind == "pageable"
        kept = torch.Tensor(2**30, place)
        torch.Tensor(2**29, place)
        address = kept.untyped_storage().data_ptr()
        assert dx.locate(kept).address == address
        inside = dx.locate(address + 8)
        assert (inside.kind, inside.device) == ("device", label)
        with pytest.raises(dx.DevExplorerError, match=f"{address + 2**30:#x}"):
            dx.locate(address + 2**30)
        assert dx.release(dry_run=True).cache_bytes == 2**29
        assert dx.snapshot().contexts.driver_initialized.all()
        assert dx.device(1).name == label


@pytest.mark.usefixtures("needs_torch")
def test_an_address_with_its_top_bit_set(no_driver):
    @no_driver.run
    def _():
        import torch

        address = 0xFF00000000200000
        wrap = torch._C._construct_storage_from_data_pointer
        storage = wrap(address - 2**64, torch.device("cpu"), 4096)
        assert dx.locate(torch.empty(0, dtype=torch.uint8).set_(storage)).address == address


@pytest.mark.parametrize(("build", "waits"), [("xpu", [1]), ("rocm", [])])
def test_synchronize_on_an_unused_device_makes_no_context(build, waits, no_driver):
    @doubles.install(no_driver, torch=build).run
    def waited():
        import torch

        getattr(torch, torch._backend.BUILT).init()
        dx.actions.synchronize(1)
        print(torch._backend.state.waits)

    assert json.loads(waited) == waits


def test_a_gpu_holds_what_its_tiles_hold(no_driver):
    @doubles.install(no_driver, torch="xpu", dpctl=True).run
    def _():
        import pytest
        import torch

        kept = [torch.Tensor(2**30, "xpu:0"), torch.Tensor(2**29, "xpu:1")]  # noqa: F841
        assert dx.holders("XPU0").device.tolist() == ["XPU0/0", "XPU0/1"]
        assert dx.holders("XPU0/1").device.tolist() == ["XPU0/1"]
        with pytest.raises(dx.DevExplorerError, match="XPU0/0, XPU0/1"):
            dx.actions.set_device("XPU0")


def test_a_slow_torch_is_waited_for_once(no_driver):
    @doubles.install(no_driver, torch="xpu", dpctl=True, start_seconds=5).run
    def _():
        import time

        from devexplorer.query.machine import vendors

        assert dx.device("xpu:0", dx.snapshot(wait_seconds=0)).name == "XPU0/0"
        vendors._FRESH_SECONDS["torch"] = 0
        start = time.monotonic()
        assert dx.device("xpu:0", dx.snapshot(wait_seconds=30)).name == "XPU0/0"
        assert time.monotonic() - start < 4


def test_a_missing_device_names_the_library_that_gave_no_answer(sim):
    snapshot = doubles.install(sim, torch="xpu", crash=True).snapshot()
    with pytest.raises(dx.DevExplorerError, match="torch"):
        dx.device("xpu:0", snapshot)


@pytest.mark.parametrize(
    ("installed", "library", "names_nvidia"),
    [
        ({"torch": "rocm", "gpus": 0}, "torch", False),
        ({"dpctl": True, "sycl_runtime": False}, "SYCL", True),
    ],
)
def test_an_empty_machine_names_who_looked(installed, library, names_nvidia, no_driver):
    snapshot = doubles.install(no_driver, **installed).snapshot()
    said, failure = repr(snapshot), machine_of(snapshot).failure_of(no_devices_field(library))
    assert failure.cause is Cause.NONE_LISTED
    assert failure.reason in said
    assert ("NVIDIA" in said) == (names_nvidia or bool(read_system().pci_gpus))


def test_rocm_obeys_cudas_variable_too(no_driver):
    variables = {"CUDA_VISIBLE_DEVICES": "", "HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    snapshot = doubles.install(no_driver, torch="rocm", gpus=0).configure(**variables).snapshot()
    findings = {finding.code: finding.summary for finding in dx.doctor(snapshot)}
    assert "CUDA_VISIBLE_DEVICES" in findings["selector-invalid"]
    assert "gfx-override" in findings
    assert "vendor-fault" not in findings


def test_a_selector_set_after_sycl_started_is_late_and_hides_nothing(no_driver):
    @doubles.install(no_driver, torch="xpu").run
    def _():
        import mmap
        import os
        from pathlib import Path

        import torch  # noqa: F401

        mapped, as_code = [], mmap.PROT_READ | mmap.PROT_EXEC
        for name in ("libsycl.so.9", "libur_adapter_level_zero.so.0"):
            Path(name).write_text("as if loaded")
            with open(name, "r+b") as file:
                mapped.append(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, as_code))
        assert len(dx.snapshot().devices) == 2
        os.environ["ZE_AFFINITY_MASK"] = "1"
        assert len(dx.snapshot().devices) == 2
        assert "selector-late" in [finding.code for finding in dx.doctor()]


def test_each_builds_own_details(no_driver):
    snapshot = doubles.install(no_driver, torch="rocm", targets=["gfx90a"]).snapshot()
    assert list(snapshot.devices.loc["GPU0", ["vendor", "backend", "compute_capability"]]) == [
        "AMD",
        "rocm",
        "gfx942",
    ]
    assert list(snapshot.frameworks.loc[0, ["hip_version", "miopen_version"]]) == ["7.0.5", "3.5.0"]
    assert snapshot.properties.set_index("name").text["clock_rate"].iloc[0] == "2,100 MHz"
    assert dx.doctor(snapshot)[0].code == "no-kernel-image"


@pytest.mark.parametrize(("free", "reason"), [("refused", "RuntimeError"), ("wrong", "reserved")])
def test_free_memory_that_cannot_be_trusted_is_unknown(free, reason, no_driver):
    @doubles.install(no_driver, torch="xpu", free=free).run
    def said():
        import torch

        kept = torch.Tensor(2**30, "xpu:0")  # noqa: F841
        snapshot = dx.snapshot()
        assert snapshot.devices.memory_used_bytes.isna()["XPU0"]
        print(
            snapshot.unavailable.set_index(["device", "field"]).reason["XPU0", "memory_used_bytes"]
        )

    assert reason in said


def test_a_runtime_that_crashes_costs_only_its_devices(sim):
    snapshot = doubles.install(sim, torch="xpu", crash=True).snapshot()
    assert list(snapshot.devices.index) == ["GPU0"]
    failure = machine_of(snapshot).failure_of("torch")
    assert failure.cause is Cause.CRASHED
    assert failure.reason in repr(snapshot)
    assert "vendor-fault" in [finding.code for finding in dx.doctor(snapshot)]


def test_a_mixed_machine_has_each_device_once(sim):
    snapshot = doubles.install(sim, torch="xpu", dpctl=True).snapshot()
    devices = snapshot.devices
    assert devices.kind.to_dict() == {
        "GPU0": "gpu",
        "XPU0": "gpu",
        "XPU0/0": "tile",
        "XPU0/1": "tile",
        "CPU0": "cpu",
    }
    assert list(devices.loc["XPU0/1", ["backend", "parent", "ordinal"]]) == [
        "level_zero",
        "XPU0",
        1,
    ]
    values = snapshot.properties.query("device == 'XPU0/1'").set_index(["source", "name"]).value
    assert (
        values["SYCL", "gpu_subslice_count"],
        values["torch.xpu", "has_subgroup_2d_block_io"],
    ) == (56, True)
    assert snapshot.peers("access").loc["XPU0/0", "XPU0/1"]
    names = ("cuda:0", "xpu:0", "opencl:gpu:1", "opencl:cpu:0")
    assert [dx.device(name, snapshot).name for name in names] == [
        "GPU0",
        "XPU0/0",
        "XPU0/1",
        "CPU0",
    ]
    assert {"XPU0", "CPU0"} <= set(dx.diff(snapshot, dx.demo("h100")).query("b == 'absent'").device)
    assert "xpu:1" in snapshot.save(sim.folder / "x.html").read_text()


def test_amd_beside_nvidia_gives_way(sim):
    @doubles.install(sim, torch="rocm").run
    def _():
        import pytest
        import torch

        assert list(dx.snapshot().devices.index) == ["GPU0", "AMD0", "AMD1"]
        assert dx.device(torch.device("cuda:0")).name == "AMD0"
        assert dx.pick() == [dx.device("GPU0").uuid]
        with pytest.raises(dx.DevExplorerError, match="GPU0, AMD0"):
            dx.device("cuda:0")
        with pytest.raises(dx.DevExplorerError, match=r"AMD1.*NVIDIA"):
            dx.measure("AMD1")
