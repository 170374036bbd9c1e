"""`dx.record()` and `%%gpu`."""

import json
import re
import threading

import pandas as pd
import pytest

import devexplorer as dx
from devexplorer.analysis.profile.load import read_recording
from devexplorer.analysis.profile.summary import summary
from devexplorer.model.records import Device, Machine, Sample, Telemetry
from devexplorer.model.work import AllocatorChange, Span
from devexplorer.query.common.series import MOST_SAMPLES, Series
from tests import simulated

GIB = 2**30


@pytest.fixture
def kernel(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpm=1))
    kernel.run("%load_ext devexplorer\nimport os, time")
    return kernel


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
        assert figures.method["card_peak_memory_bytes"] == "sampled every 50 ms"
        assert "average" in figures.method["peak_power_watts"]
        seconds = figures.value["wall_seconds"]
        assert 0.95 < figures.value["energy_joules"] / (101.5 * seconds) < 1.3
        assert len(r.samples[r.samples.device == "GPU1"]) > 0.7 * 20 * seconds
        assert "no GPM counters" in figures.method["mean_sm_active_percent"]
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


@pytest.mark.parametrize(
    ("loads", "thinned", "verdict"),
    [
        ([20] * 3, False, "too short to tell"),
        ([100] * 3, False, "busy"),
        ([0] * 60 + [100] * 40, True, "busy"),
        ([0, 100, 0] * 40, True, "waiting for input"),
    ],
)
def test_brief_and_thinned_work_is_judged_fairly(loads, thinned, verdict):
    series = Series()
    for step, load in enumerate(loads):
        series.add_reading(Sample(step / 5, "a", Telemetry(utilization_percent=load)))
    span = Span(0, len(loads) / 5, 0.2, thinned=thinned)
    machine = Machine(span=span, samples=series.samples(), tallies=series.tallies())
    assert read_recording(machine, "a").verdict == verdict


def test_a_brief_recording_claims_nothing_from_slow_counters():
    recording = dx.recording("streams")
    figures = recording.summary.loc["GPU0"]
    assert recording.readings["GPU0"].verdict == "too short to tell"
    assert set(figures.method[["energy_joules", "mean_power_watts"]]) == {
        "too short a time to tell"
    }
    assert figures.value["process_peak_memory_bytes"] > 0
    assert "GPM needs two readings" not in repr(recording)


def test_the_overview_shows_true_utilisation_or_says_why_not(sim):
    def look():
        from tests import views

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


@pytest.mark.parametrize(
    "body",
    [
        "x = 3\nx * 2",
        "x = 3\nx * 2;",
        "print('before')\ndef f():\n    1 / 0\nf()",
        "import asyncio\nawait asyncio.sleep(0, 'late')",
        "%%capture\nprint('hidden')",
        "%%timeit -q -n1 -r1\n5",
        "get_ipython().run_cell('1'); print('outer')",
        "raise SystemExit(3)",
        "  x = 1\n  x",
    ],
)
def test_a_cell_behaves_as_without_the_magic(body, kernel):
    plain, recorded = kernel.attempt(f"\n{body}"), kernel.attempt(f"%%gpu\n{body}")
    reports = [shown for shown in recorded.displays if "wall time" in shown["text/plain"]]
    assert reports == recorded.displays[-1:] != []
    assert (recorded.stdout, recorded.displays[:-1]) == (plain.stdout, plain.displays)
    assert (recorded.error or "").split("\n")[-1] == (plain.error or "").split("\n")[-1]
    assert "devexplorer" not in (recorded.error or "")
    assert (", failed" in reports[0]["text/plain"]) == bool(plain.error)


def test_an_interrupt_ends_the_cell_and_the_recording(kernel):
    threading.Timer(3, kernel.manager.interrupt_kernel).start()
    outputs = kernel.attempt("%%gpu -o r --hz 50\ntime.sleep(60)\nreached = True")
    assert "KeyboardInterrupt" in outputs.error
    assert "interrupted" in outputs.shown("text/plain")[-1]
    assert kernel.value("['reached' in dir(), len(r.samples) > 10, r is dx.recording()]") == [
        False,
        True,
        True,
    ]
    kernel.run("time.sleep(0.3); before = len(simulated.calls()); time.sleep(0.5)")
    assert kernel.value("len(simulated.calls()) - before") == 0


def test_the_magic_called_by_name_gives_the_result_and_raises_the_error(kernel):
    kernel.run("run = get_ipython().run_cell_magic\nanswer = run('gpu', '', 'y = 20\\ny + 22')")
    assert kernel.value("[answer, y]") == [42, 20]
    assert "ZeroDivisionError" in kernel.attempt("run('gpu', '', '1 / 0')").error


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--hz 0", "from 0.5 to 200 Hz"),
        ("--hz x", "invalid float"),
        ("--trase", "Write: %%gpu"),
        ("-o 1x", "not a variable"),
    ],
)
def test_a_bad_option_runs_nothing(line, message, kernel):
    outputs = kernel.attempt(f"%%gpu {line}\nprint('ran')")
    assert message in outputs.stderr
    assert (outputs.stdout, outputs.displays) == ("", [])


def test_without_a_gpu_the_cell_runs_and_the_report_says_why_it_is_empty(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer")
    outputs = kernel.run("%%gpu --trace -o r\n6 * 7")
    assert outputs.shown("text/plain")[0] == "42"
    assert "No GPU was found" in outputs.shown("text/html")[0]
    assert (
        kernel.value("[len(r.samples), len(r.summary), len(r.trace), len(r.plot().axes)]")
        == [0] * 4
    )
    kernel.run("%unload_ext devexplorer")
    assert "not found" in kernel.attempt("%%gpu\n1").stderr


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
        assert "some samples are missing" in repr(r)
        assert samples.temperature_celsius.isna().iloc[-1]
        assert samples.power_watts.iloc[-1] == 100.5
        assert r.summary.value["GPU0", "energy_joules"] > 500


def test_a_process_that_the_driver_does_not_list_is_unknown_not_zero(sim):
    @sim.run
    def _():
        from tests.simulated import user

        user.use_device()
        user.fake_cupy()
        simulated.set_processes((0, 4_000_000, 2**30))
        with dx.record() as r:
            kept = __import__("cupy").ndarray(4096)
        assert r.samples.process_memory_bytes.isna().all()
        figures = r.summary.loc["GPU0"]
        assert "does not list this process" in figures.method["process_peak_memory_bytes"]
        assert figures.value["cupy_net_allocated_bytes"] == kept.nbytes


@pytest.mark.parametrize(
    ("sizes", "peak", "method"),
    [
        ((1, 2, 3, 9), 9, "exact"),
        ((1, 3, 3, 3), 3, "exact"),
        ((1, 2, 8, 8), None, "not above its earlier peak of 8.0 GiB"),
        ((1, 2, 8, 4), 4, "exact since the cell reset the counter"),
    ],
)
def test_a_frameworks_peak_is_claimed_only_when_its_counter_proves_it(sizes, peak, method):
    change = AllocatorChange("a", "torch", *(size * GIB for size in sizes))
    machine = Machine(span=Span(0, 1, 0.05), allocator_changes=(change,))
    figure = summary(machine, Device("a", "GPU0"))[1]
    assert figure[1:] == ("torch_peak_allocated_bytes", peak and peak * GIB, "this process", method)


def test_hours_stay_bounded_and_keep_their_peaks_and_means():
    series, count, largest = Series(), 2 * 3600 * 20, 0
    odd = {
        1234: {"memory_used_bytes": 40 * GIB},
        50_001: {"power_watts": 700.0},
        77_777: {"sm_clock_mhz": 300, "throttle_reasons": ("thermal slowdown",)},
    }
    for step in range(count):
        usual = {
            "memory_used_bytes": GIB + step * 7919 % 1000,
            "sm_clock_mhz": 1900,
            "throttle_reasons": (),
        }
        usual |= {"power_watts": 100.0 + step % 13, "utilization_percent": 100 * (step % 4 == 0)}
        series.add_reading(Sample(step / 20, "a", Telemetry(**usual | odd.get(step, {}))))
        if step % 5000 == 0:
            largest = max(largest, len(series.samples()))
    kept = {round(sample.time * 20) for sample in series.samples()}
    assert series.thinned
    assert largest <= MOST_SAMPLES
    assert {0, *odd, count - 1} <= kept
    means = {tally.measure: tally.total / tally.count for tally in series.tallies()}
    assert (means["utilization_percent"], means["throttled"]) == (25, 1 / count)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("spin", "a few SMs busy"),
        ("matmul", "tensor-bound"),
        ("copy", "memory-bound"),
        ("training", "waiting for input"),
    ],
)
def test_the_bundled_recordings_read_right_and_survive_saving(name, verdict, tmp_path):
    recording = dx.recording(name)
    assert recording.readings["GPU0"].verdict == verdict
    again = dx.recording(recording.save(tmp_path / "r.json"))
    pd.testing.assert_frame_equal(again.summary, recording.summary)
    for view in (repr(again), again._repr_html_(), again.plot().get_suptitle()):
        assert f"Demo {name} (recorded)" in view


def test_misuse_names_the_cause():
    attempts = {
        "has not ended": lambda: dx.record().samples,
        "Did you mean 'matmul'": lambda: dx.recording("matmull"),
        "holds no recording": lambda: dx.recording(dx.demo("dgx1-v100")),
        "has no trace": lambda: dx.recording("spin").trace,
        "runs only once": dx.recording("spin").__enter__,
        "most records": lambda: dx.record(max_records=0),
    }
    for message, attempt in attempts.items():
        with pytest.raises(dx.DevExplorerError, match=re.escape(message)):
            attempt()
