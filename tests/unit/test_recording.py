"""What a recording's samples add up to."""

import re

import pandas as pd
import pytest

import devexplorer as dx
from devexplorer.analysis.profile.bottleneck import recorded_bottleneck
from devexplorer.analysis.profile.summary import summary
from devexplorer.api.snapshot import machine_of
from devexplorer.model.profile import Profile
from devexplorer.model.records import Device, Machine, Sample, Telemetry
from devexplorer.model.work import AllocatorChange, Span
from devexplorer.query.common.series import MAX_SAMPLES, Series
from tests.support.samples import with_profile

GIB = 2**30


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
    assert recorded_bottleneck(machine, "a").verdict == verdict


def test_a_brief_recording_claims_nothing_from_slow_counters():
    recording = dx.recording("streams")
    figures = recording.summary.loc["GPU0"]
    untraced = dx.recording(
        dx.Snapshot(with_profile(machine_of(recording.snapshot), lanes=(), gpu_times=()))
    )
    assert untraced.readings["GPU0"].verdict == "too short to tell"
    assert recording.readings["GPU0"].verdict == "waiting for input"
    slow_counters = figures.loc[["energy_joules", "mean_power_watts"]]
    assert slow_counters.value.isna().all()
    assert slow_counters.method.str.contains("short").all()
    assert figures.value["process_peak_memory_bytes"] > 0
    assert set(figures.method[figures.index.str.startswith("mean_")]) == set(slow_counters.method)


@pytest.mark.parametrize(
    ("sizes", "peak", "method"),
    [
        ((1, 2, 3, 9), 9, "^exact$"),
        ((1, 3, 3, 3), 3, "^exact$"),
        ((1, 2, 8, 8), None, "8.0 GiB$"),
        ((1, 2, 8, 4), 4, "^exact.*reset"),
    ],
)
def test_a_frameworks_peak_is_claimed_only_when_its_counter_proves_it(sizes, peak, method):
    change = AllocatorChange("a", "torch", *(size * GIB for size in sizes))
    machine = Machine(span=Span(0, 1, 0.05), profiles=(Profile(allocator_changes=(change,)),))
    figure = summary(machine, Device("a", "GPU0"))[1]
    name, value = "torch_peak_allocated_bytes", peak and peak * GIB
    assert figure[1:4] == (name, value, "this process")
    assert re.search(method, figure.method)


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
    assert largest <= MAX_SAMPLES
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
        "`with`": lambda: dx.record().samples,
        "'matmul'": lambda: dx.recording("matmull"),
        "Recording.save": lambda: dx.recording(dx.demo("dgx1-v100")),
        "--trace": lambda: dx.recording("spin").trace,
        "dx.record()": dx.recording("spin").__enter__,
        "max_records": lambda: dx.record(max_records=0),
    }
    for message, attempt in attempts.items():
        with pytest.raises(dx.DevExplorerError, match=re.escape(message)):
            attempt()


def test_the_memory_figure_outlines_the_peak_of_each_step():
    recording = dx.recording("peak")
    outline = recording.plot_memory().axes[0].lines[0].get_ydata()
    peak = pytest.approx(recording.peak.bytes.sum() / 2**30, rel=0.01)
    assert [total for total in outline if total > 13] == [peak] * 3
