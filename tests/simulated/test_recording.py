"""`dx.record()`."""

import json

import pytest

import devexplorer as dx
from tests.support import simulated


@pytest.mark.linux
def test_a_spike_inside_one_c_call_shows_and_the_kernel_is_left_alone(sim):
    @sim.configure(gpus=2).run
    def _():
        import ctypes
        import os

        me, table = os.getpid(), os.environ["SIM_PROCESSES"]
        simulated.set_processes((1, 1, 2**30))
        rows = [f"1 1 {2**30}\\n1 {me} {size * 2**30}" for size in (4, 1)]
        steps = (f"sleep 0.4; printf '{row}' > new; mv new {table}" for row in rows)
        with dx.record() as r:
            ctypes.PyDLL(None).system(f"{'; '.join(steps)}; sleep 2".encode())  # holds the GIL
        figures = r.summary.loc["GPU1"]
        sizes = figures.value.filter(like="memory_bytes") / 2**30
        assert sizes.to_dict() == {
            "process_peak_memory_bytes": 4,
            "process_net_memory_bytes": 1,
            "card_peak_memory_bytes": 5,
            "card_net_memory_bytes": 1,
        }
        assert list(figures.scope[sizes.index]) == ["this process"] * 2 + ["whole card"] * 2
        assert figures.method["card_peak_memory_bytes"].endswith("50 ms")
        assert "average" in figures.method["peak_power_watts"]
        seconds = figures.value["wall_seconds"]
        assert 0.95 < figures.value["energy_joules"] / (101.5 * seconds) < 1.3
        assert len(r.samples[r.samples.device == "GPU1"]) > 0.7 * 20 * seconds
        assert "GPM" in figures.method["mean_sm_active_percent"]
        assert "GPU0" not in repr(r)
        assert me not in {call.pid for call in simulated.calls()}


@pytest.mark.parametrize(
    ("gpm", "loads"),
    [
        (
            1,
            {
                "a few SMs busy": (100, 1, 0, 0),
                "tensor-bound": (100, 86, 83, 22),
                "memory-bound": (100, 99, 2, 88),
                "SMs busy": (100, 95, 0, 10),
                "waiting for input": (20, 18, 15, 4),
                "idle": (0,),
            },
        ),
        (0, {"busy": (100, 86, 83, 22), "waiting for input": (20,), "idle": (0,)}),
    ],
)
def test_loads_are_told_apart_only_as_far_as_the_counters_allow(gpm, loads, sim):
    @sim.configure(gpm=gpm, LOADS=json.dumps(loads)).run
    def _():
        import json
        import os
        import time

        for verdict, load in json.loads(os.environ["LOADS"]).items():
            simulated.set_load(*load)
            with dx.record() as r:
                time.sleep(1.3)
            assert r.readings["GPU0"].verdict == verdict, r.readings
            assert r.samples.sm_active_percent.count() <= 5 * r.samples.seconds.max() + 2


def test_setting_up_before_the_work_is_not_waiting_for_input(sim):
    @sim.configure(gpm=1).run
    def _():
        import time

        simulated.set_load(0)
        with dx.record() as r:
            time.sleep(2)
            simulated.set_load(100, 86, 83, 22, throttle=4)
            time.sleep(1.2)
        assert r.readings["GPU0"].verdict == "tensor-bound"
        assert 0.8 < r.summary.value["GPU0", "throttled_seconds"] < 1.8
        legends = [axes.get_legend() for axes in r.plot().axes]
        assert "throttled: power cap" in [text.get_text() for text in legends[-1].get_texts()]


def test_the_overview_shows_true_utilisation_or_says_why_not(sim):
    def look():
        from tests.support import views

        simulated.set_load(100, 99, 2, 88)
        assert dx.snapshot().devices.sm_active_percent.isna().all()
        explorer = dx.explore()
        page = views.tab(explorer, "Overview")
        wanted = "memory-bound" if __import__("os").environ["SIM_GPM"] == "1" else "no GPM"
        print(views.wait_for(lambda: wanted in views.markup(page) and views.markup(page)))

    assert "SMs active 99% · occupancy 12% · tensor cores 2% · DRAM 88%" in sim.configure(
        gpm=1
    ).run(look)
    assert "-bound" not in sim.configure(gpm=0).run(look)


def test_a_recording_outlives_a_call_that_kills_its_helper(sim):
    @sim.run
    def _():
        import time

        with dx.record() as r:
            time.sleep(2.3)
            simulated.set_faults("segv nvmlDeviceGetTemperature -1")
            time.sleep(3)
        samples = r.samples
        assert samples.seconds.min() < 0.1
        assert r._machine.reasons()[None, "samples"] in repr(r)
        assert samples.temperature_celsius.isna().iloc[-1]
        assert samples.power_watts.iloc[-1] == 100.5
        assert r.summary.value["GPU0", "energy_joules"] > 500


def test_a_process_that_the_driver_does_not_list_is_unknown_not_zero(sim):
    @sim.run
    def _():
        from tests.support.simulated import user

        user.use_device()
        user.fake_cupy()
        simulated.set_processes((0, 4_000_000, 2**30))
        with dx.record() as r:
            kept = __import__("cupy").ndarray(4096)
        assert r.samples.process_memory_bytes.isna().all()
        figures = r.summary.loc["GPU0"]
        assert "does not list this process" in figures.method["process_peak_memory_bytes"]
        assert figures.value["cupy_net_allocated_bytes"] == kept.nbytes


@pytest.mark.linux
def test_the_counters_say_whose_work_and_memory_they_include(sim):
    @sim.configure(gpm=1).run
    def _():
        import os
        import subprocess
        import time

        from tests.support.simulated import user

        def recorded(*others):
            simulated.set_processes((0, os.getpid(), 2**20), *others)
            with dx.record() as r:
                time.sleep(1.2)
            return r

        user.use_device()
        simulated.set_load(100, 90, 80, 20)
        shared = recorded((0, os.getppid(), 2**30))
        assert shared.readings["GPU0"].verdict == "tensor-bound"
        assert f"(PID {os.getppid()})" in repr(shared)
        assert [finding.code for finding in shared.findings] == ["shared-gpu"]
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
            family = recorded((0, child.pid, 2**31))
        assert family.summary.value["GPU0", "children_peak_memory_bytes"] == 2**31
        assert ("another process" in repr(family), family.findings) == (False, [])
        simulated.set_faults("3 nvmlDeviceGetProcessUtilization -1")
        unsure = recorded((0, os.getppid(), 2**30))
        assert ("may include the work of" in repr(unsure), unsure.findings) == (True, [])
        simulated.set_load(10, 5)
        assert "launch overhead" in (starved := recorded()).readings["GPU0"].evidence
        assert "%%gpu --lines" in starved._repr_html_()


def test_idle_gpus_get_one_plot_between_them(sim):
    @sim.configure(gpus=4, gpm=1).run
    def _():
        simulated.set_load(0)
        with dx.record() as r:
            pass
        assert len(r.plot().axes) == 4
        assert "3 GPUs" in repr(r)


def test_only_an_error_counts_as_a_failure(sim):
    @sim.configure(fast=1).run
    def _():
        import asyncio
        import contextlib

        for error, ending in [
            (SystemExit(), "finished"),
            (SystemExit(0), "finished"),
            (SystemExit(False), "finished"),
            (GeneratorExit(), "finished"),
            (KeyboardInterrupt(), "interrupted"),
            (asyncio.CancelledError(), "interrupted"),
            (SystemExit(1), "failed"),
            (SystemExit(""), "failed"),  # Python prints any code but an integer, and exits with 1
            (SystemExit(0.0), "failed"),
            (ValueError(0), "failed"),
        ]:
            with contextlib.suppress(type(error)):
                with dx.record() as r:
                    raise error
                raise AssertionError(f"{error!r} was swallowed")
            assert r._machine.span.ending == ending, repr(error)


@pytest.mark.linux
def test_a_trace_that_ends_with_a_successful_exit_waits_for_its_queued_work(sim):
    @sim.run
    def _():
        import contextlib
        import sys

        from tests.support.simulated import user

        user.use_device()
        with contextlib.suppress(SystemExit), dx.record(trace=True) as r:
            user.Queue().launch(0.5)
            sys.exit(0)
        assert len(r.trace) == 1
