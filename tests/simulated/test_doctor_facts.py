"""The doctor's data, collected from real processes on the simulated driver."""

import json

import pytest

import devexplorer as dx
from tests.support import simulated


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
        import re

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
            with pytest.raises(dx.DevExplorerError, match=re.escape(repr(arguments[-1]))):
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
        assert ["GPU0, GPU1, GPU2" in f.summary for f in found] == [True]
