"""A driver that hangs, crashes or lies costs a cell in a table, and no more."""

import re
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.model.missing import Cause
from tests.support import doubles, simulated
from tests.support.simulated import uuid

PROMISED_SECONDS = 25 if simulated.ON_WINDOWS else 5  # its wait is longer, and Wine starts slowly


def look(sim, *faults, **settings):
    snapshot = sim.configure(gpus=4, faults=faults, **settings).snapshot()
    assert sim.seconds < PROMISED_SECONDS
    assert list(snapshot.devices.index) == ["GPU0", "GPU1", "GPU2", "GPU3"]
    snapshot._repr_html_()
    return snapshot


def unknown(snapshot, field, device=None):
    (found,) = (
        u for u in machine_of(snapshot).unavailable if (u.field, u.device) == (field, device)
    )
    return found


def cause(snapshot, field, device=None):
    return unknown(snapshot, field, device).cause


def known(snapshot, column):
    return list(snapshot.devices[column].notna())


@pytest.mark.parametrize("pattern", ["nvmlDevice*", "nvmlDeviceGet[!H]*"])
def test_a_lost_gpu_keeps_its_row(sim, pattern):
    snapshot = look(sim, f"15 {pattern} 1", CUDA_VISIBLE_DEVICES="0,2,3")
    assert known(snapshot, "temperature_celsius") == [True, False, True, True]
    assert cause(snapshot, "device", "GPU1") is Cause.GPU_LOST
    assert snapshot.devices.hidden["GPU1"] is pd.NA
    assert snapshot.peers("link").loc["GPU0"].tolist()[:4] == ["X", pd.NA, "NODE", "NODE"]


@pytest.mark.parametrize(
    ("action", "expected"), [("hang", Cause.HUNG), ("deaf", Cause.HUNG), ("segv", Cause.CRASHED)]
)
def test_one_bad_call_costs_one_value(sim, action, expected):
    snapshot = look(sim, f"{action} nvmlDeviceGetPowerUsage 1")
    assert known(snapshot, "power_watts") == [True, False, True, True]
    assert all(known(snapshot, "temperature_celsius"))
    assert cause(snapshot, "power_watts", "GPU1") is expected
    assert "nvmlDeviceGetPowerUsage" in unknown(snapshot, "power_watts", "GPU1").reason


@pytest.mark.parametrize("action", ["hang", "segv"])
def test_a_gpu_on_which_every_call_is_bad(sim, action):
    snapshot = look(sim, f"{action} nvmlDeviceGet[!H]* 2")
    assert known(snapshot, "power_watts") == [True, True, False, True]
    assert snapshot.devices.uuid["GPU2"] == uuid(2)  # from CUDA
    skipped = unknown(snapshot, "power_watts", "GPU2")
    assert skipped.cause.ended_helper
    assert "PowerUsage" not in skipped.reason  # it names the earlier call that failed


def test_a_call_that_hangs_on_every_gpu(sim):
    snapshot = look(sim, "hang nvmlDeviceGetTemperature -1")
    assert all(known(snapshot, "power_watts"))
    assert cause(snapshot, "temperature_celsius", "GPU3") is Cause.HUNG


@pytest.mark.parametrize(
    ("first", "second", "limits"),
    [
        # A GPU that is skipped whole gives its last hang as every reason.
        ("hang nvmlDeviceGetPowerUsage 1", "hang nvmlDeviceGetTemperature 1", {"0.5"}),
        ("hang nvmlDeviceGetPowerUsage 1", "hang nvmlDeviceGetPowerUsage 2", {"1.5", "0.5"}),
        ("hang nvmlDeviceGetPowerUsage 1", "hang nvmlDeviceGetTemperature 2", {"1.5"}),
        ("segv nvmlDeviceGetPowerUsage 1", "hang nvmlDeviceGetPowerUsage 2", {"1.5"}),
        ("hang *GetHandleByIndex_v2 1", "hang *GetHandleByIndex_v2 2", {"8"}),
    ],
    ids=["same gpu", "same call", "unrelated", "after a crash", "waking a gpu"],
)
def test_a_hang_shortens_the_wait_only_for_its_gpu_and_its_call(sim, first, second, limits):
    @sim.configure(gpus=4, faults=[first, second]).run
    def reasons():
        print(*dx.snapshot(wait_seconds=30).unavailable.reason)

    assert set(re.findall(r"([0-9.]+) s\b", reasons)) == limits


def test_two_gpus_that_cannot_be_opened_spare_the_rest(sim):
    faults = (f"segv nvmlDeviceGetHandleByIndex_v2 {gpu}" for gpu in (0, 1))
    snapshot = look(sim, *faults, CUDA_VISIBLE_DEVICES="2,3")
    assert known(snapshot, "power_watts") == [False, False, True, True]


@pytest.mark.parametrize(("action", "expected"), [("hang", Cause.HUNG), ("segv", Cause.CRASHED)])
def test_a_bad_cuda_call(sim, action, expected):
    snapshot = look(sim, f"{action} cuDeviceGetAttribute 3")
    assert list(snapshot.devices.ordinal) == [0, 1, 2, 3]
    warp_sizes = snapshot.properties.query("name == 'WARP_SIZE'").value
    assert list(warp_sizes.notna()) == [True, True, True, False]
    assert cause(snapshot, "WARP_SIZE", "GPU3") is expected


@pytest.mark.linux
def test_a_name_that_is_not_utf8(sim):
    snapshot = look(sim, name="Bad \udcf8 name")
    assert snapshot.devices["name"]["GPU0"] == "Simulated GPU"  # from CUDA
    assert "UTF-8" in unknown(snapshot, "name", "GPU0").reason
    assert look(sim, CUDA_VISIBLE_DEVICES="1").devices["name"]["GPU0"] == "Bad \ufffd name"


@pytest.mark.linux
def test_html_and_escapes_stay_text(sim):
    @sim.configure(gpus=2, name="<img src=x onerror=alert(1)>\x1b[2J$\\oops$").run
    def _():
        import subprocess
        import sys

        from tests.support import views

        code = f"import ctypes; ctypes.CDLL({simulated.LIBCUDA!r}); print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        other = subprocess.Popen(['"><script>', "-c", code], executable=sys.executable, **pipes)
        other.stdout.readline()
        simulated.set_processes((0, other.pid, 2**30))
        snapshot, explorer = dx.snapshot(), dx.explore()
        other.communicate(b"\n")
        for markup in (snapshot._repr_html_(), views.markup(explorer)):
            assert "&lt;img src=x" in markup
            assert "&lt;script&gt;" in markup
            assert "<img src=x" not in markup
            assert "<script" not in markup
        assert "\x1b" not in repr(snapshot)
        assert r"\x1b[2J" in repr(snapshot)


def test_memory_unsupported(sim):
    snapshot = look(sim, "3 nvmlDeviceGetMemoryInfo* 0")
    assert known(snapshot, "memory_used_bytes") == [False, True, True, True]
    assert snapshot.devices.memory_total_bytes["GPU0"] == 40480 * 2**20  # from CUDA
    assert cause(snapshot, "memory_used_bytes", "GPU0") is Cause.NOT_SUPPORTED


def test_no_permission(sim):
    snapshot = look(sim, "4 *RunningProcesses* 1")
    assert cause(snapshot, "processes", "GPU1") is Cause.NO_PERMISSION
    assert (
        snapshot.memory.set_index(["device", "part"])["bytes"]["GPU1", "other processes"] is pd.NA
    )


def test_per_process_memory_of_all_ones(sim):
    (sim.folder / "processes").write_text(f"0 1 {2**64 - 1}\n")
    snapshot = look(sim)
    assert snapshot.processes.memory_bytes.tolist() == [pd.NA]
    assert cause(snapshot, "processes 1 memory_bytes", "GPU0") is Cause.NOT_SUPPORTED
    parts = snapshot.memory.query("device == 'GPU0'").set_index("part")["bytes"]
    assert parts["other processes"] is pd.NA
    assert parts.sum() == 40960 * 2**20


def test_missing_functions(sim):
    missing = ("nvmlDeviceGetMemoryInfo_v2", "*ClocksEventReasons", "cuDeviceGetP2PAttribute")
    snapshot = look(sim, *(f"missing {name} -1" for name in missing), nvlink="pairs", throttle=4)
    row = snapshot.devices.loc["GPU0"]
    assert (row.memory_used_bytes, row.throttle_reasons) == (480 * 2**20, "power cap")
    assert cause(snapshot, "memory_reserved_bytes", "GPU0") is Cause.NOT_SUPPORTED
    assert cause(snapshot, "serial_number", "GPU0") is Cause.NO_FUNCTION
    assert snapshot.peers("atomics").loc["GPU0", "GPU1"]  # from NVML


def test_a_cuda_12_driver(sim):
    snapshot = look(sim, cuda=12020)
    assert "CUDA 12.2" in repr(snapshot)
    assert list(snapshot.devices.ordinal) == [0, 1, 2, 3]
    assert cause(snapshot, "GPU_PCI_DEVICE_ID", "GPU0") is Cause.NOT_SUPPORTED


@pytest.mark.parametrize(
    ("action", "expected", "code"),
    [("18", Cause.OTHER, 18), ("segv", Cause.CRASHED, None), ("hang", Cause.STARTING, None)],
)
def test_nvml_dead_while_cuda_works(sim, action, expected, code):
    snapshot = look(sim, f"{action} nvmlInit* -1", fast=2)
    assert list(snapshot.devices.uuid) == [uuid(n) for n in range(4)]
    assert list(snapshot.devices.ordinal) == [1, 2, 0, 3]
    assert snapshot.peers("access").loc["GPU0", "GPU1"]
    failure = unknown(snapshot, "NVML")
    assert (failure.cause, failure.code) == (expected, code)
    assert unknown(snapshot, "temperature_celsius", "GPU0").reason == failure.reason


@pytest.mark.parametrize(
    ("action", "expected", "code"),
    [("999", Cause.OTHER, 999), ("segv", Cause.CRASHED, None), ("hang", Cause.STARTING, None)],
)
def test_cuda_dead_while_nvml_works(sim, action, expected, code):
    snapshot = look(sim, f"{action} cuInit -1")
    assert all(known(snapshot, "power_watts"))
    assert not any(known(snapshot, "ordinal") + known(snapshot, "hidden"))
    failure = unknown(snapshot, "CUDA")
    assert (failure.cause, failure.code) == (expected, code)
    assert unknown(snapshot, "ordinal", "GPU0").reason == failure.reason


def test_a_gpu_lost_while_live_shows_no_stale_values(sim):
    @sim.configure(gpus=2).run
    def _():
        import re

        from tests.support import views

        explorer = dx.explore()
        simulated.set_faults("15 nvmlDevice* 1", "segv nvmlDeviceGetPowerUsage 0")
        views.wait_for(lambda: re.search(r"GPU1 \(cuda:1\)[^<]* lost", views.markup(explorer)))
        devices = explorer.snapshot().devices
        assert list(devices.temperature_celsius.notna()) == [True, False]
        assert devices.power_watts.isna().all()


@pytest.mark.parametrize("call", ["State", "RemotePciInfo*"])
def test_an_unreadable_nvlink_is_unknown_until_it_can_be_read(sim, call):
    @sim.configure(gpus=2, nvlink="pairs", faults=[f"999 nvmlDeviceGetNvLink{call} -1"]).run
    def _():
        snapshot = dx.snapshot()
        assert snapshot.peers("link").isna().loc["GPU0", "GPU1"]
        assert "link to GPU1" in set(snapshot.unavailable.field)
        simulated.set_faults()
        assert dx.snapshot().peers("link").loc["GPU0", "GPU1"] == "NV4"


def test_a_link_to_a_switch_needs_no_far_address(sim):
    snapshot = look(sim, "999 nvmlDeviceGetNvLinkRemotePciInfo* -1", nvlink="switch")
    assert snapshot.peers("link").loc["GPU0", "GPU1"].startswith("NV")


def test_slices_that_cannot_be_listed_have_a_reason(sim):
    snapshot = sim.configure(mig=0, faults=["segv *MigDeviceHandleByIndex 0"]).snapshot()
    assert cause(snapshot, "mig_slices", "GPU0") is Cause.CRASHED
    assert "mig_slices" in repr(snapshot)
    assert "mig_slices" not in set(sim.configure(faults=[]).snapshot().unavailable.field)


def test_a_skipped_call_is_tried_again_later(sim):
    @sim.configure(faults=["segv cuDeviceGetAttribute 0", "segv nvmlDeviceGetPowerUsage 0"]).run
    def _():
        import time

        def unknown():
            return {"WARP_SIZE", "power_watts"} & set(dx.snapshot().unavailable.field)

        assert len(unknown()) == 2
        simulated.set_faults()
        assert len(unknown()) == 2
        clock = time.monotonic
        time.monotonic = lambda: clock() + 301
        assert not unknown()


def test_without_nvml_no_label_passes_for_nvidia_smis(sim):
    sim.configure(gpus=4, faults=["18 nvmlInit* -1"], CUDA_VISIBLE_DEVICES="2,3")
    assert list(sim.snapshot().devices.index) == [uuid(2)[:12], uuid(3)[:12]]


def test_an_intel_gpu_does_not_cut_the_wait_for_a_slow_driver(sim):
    @doubles.install(sim, dpctl=True).configure(faults=["slow nvmlInit* -1", "slow cuInit -1"]).run
    def _():
        devices = dx.snapshot(wait_seconds=0).devices
        assert "XPU0" in devices.index
        assert devices.uuid["GPU0"] == simulated.uuid(0)  # SYCL lists it too, but without one


def test_a_gpu_that_is_slow_to_wake_is_not_lost(sim):
    @sim.configure(gpus=2, faults=["slow nvmlDeviceGetHandleByIndex_v2 1"]).run
    def _():
        assert dx.snapshot(wait_seconds=30).devices.power_watts.notna().all()
        assert "gpu-lost" not in [finding.code for finding in dx.doctor()]


def test_an_nvlink_whose_far_address_is_not_text(sim):
    assert look(sim, nvlink="switch", garbled=1).peers("link").loc["GPU0", "GPU1"] == "NV18"


def test_every_throttle_reason_has_a_name(sim):
    reasons = look(sim, throttle=0x604).devices.throttle_reasons
    assert reasons["GPU0"] == "power cap, board limit, reliability"


@pytest.mark.linux
def test_the_flaws_of_older_nvml_bindings(sim):
    (site := sim.folder / "site").mkdir()
    source = Path(find_spec("pynvml").origin).read_text()
    source = source.replace("raise NVMLLibraryMismatchError(", "raise; (")
    (site / "pynvml.py").write_text(
        source.replace("NVML_GPU_FABRIC_UUID_LEN = 16", "NVML_GPU_FABRIC_UUID_LEN = 80")
        + "\ndel NVMLLibraryMismatchError\n"
    )
    path = sim.path_after(site)
    snapshot = look(sim, nvlink="switch", name="Bad \udcf8 name", PYTHONPATH=path)
    assert set(snapshot.properties.query("name == 'fabric_state'").value) == {"ready"}
    assert "UTF-8" in unknown(snapshot, "name", "GPU0").reason
