"""The sentence that opens each view: the devices and numbers that it names."""

import re
from dataclasses import replace

import pytest

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Kernel
from devexplorer.model.setup import InitState
from devexplorer.render.html.templating import fill
from devexplorer.render.views import answers, measurement
from tests.support import fleets
from tests.support.samples import SAMPLES
from tests.support.views import answer, markup, tab


def demo(name, **changes):
    machine = machine_of(dx.demo(name))
    return replace(machine, **{key: edit(getattr(machine, key)) for key, edit in changes.items()})


def each(**fields):
    return lambda records: tuple(replace(record, **fields) for record in records)


@pytest.mark.parametrize(
    ("name", "title", "values"),
    [
        ("pcie-mig", "Overview", r"cuda:0 .*GPU2.* 1 of 3 .*GPU1 \(cuda:2\)"),
        ("dgx1-v100", "Overview", "3 of 8 .*GPU4.*GPU5.*GPU7"),
        ("hgx-h100", "Overview", "All 8 .*in use"),
        ("h100", "Overview", "cuda:0 .*GPU0.*this process and 1"),
        ("max-1550", "Overview", "xpu:0 .*XPU0/0.* 2 of 8 .*XPU3/0"),
        ("hgx-h100", "Properties", r"8 × NVIDIA H100.*79\.6 GiB.*9\.0"),
        ("pcie-mig", "Properties", r"2 × NVIDIA A40, 2 × NVIDIA A100-PCIE-40GB\.$"),
        ("hgx-h100", "Peers", "Every .*NVLink"),
        ("dgx1-v100", "Peers", "16 of 28 .*NVLink"),
        ("pcie-mig", "Peers", "1 of 6 .*PCIe"),
        ("h100", "Peers", "one GPU"),
        ("h100", "Streams", "1 of 4 .*busy: compute"),
        ("h100-x4", "Processes", "This process and 2 .*GPU0, GPU1, GPU2.*demo"),
        ("max-1550", "Processes", "unknown"),
    ],
)
def test_each_tab_opens_with_its_answer(name, title, values):
    explorer = dx.explore(dx.demo(name))
    shown = markup(tab(explorer, title))
    explorer.close()
    assert shown.startswith('<p class="dx-answer')
    assert re.search(values, answer(shown))


def test_a_gpu_whose_use_is_unknown_is_not_called_free():
    answer = answers.overview(machine_of(dx.parse(SAMPLES["pair-list.txt"])))
    assert answer.endswith("not known which are free.")


def test_memory_in_use_by_an_unlisted_process_makes_a_gpu_busy():
    assert "3 of 8" in answers.overview(demo("dgx1-v100", processes=lambda _: ()))


def test_a_link_type_does_not_imply_access():
    said = answers.peers(demo("hgx-h100", links=each(access=None)))
    assert re.search("NVLink.*not known", said)
    assert "host memory" in answers.peers(demo("hgx-h100", links=each(access=False)))


def test_access_between_tiles_needs_no_link_types():
    assert re.match(r"Every .*directly\.$", answers.peers(demo("max-1550", links=each(kind=None))))


def test_a_corrupt_copy_outranks_what_the_driver_advertises():
    machine = demo("h100-x4", transfers=lambda t: (*t[:-1], replace(t[-1], outcome="corrupt")))
    assert answers.peers(machine).startswith(f"1 of {len(machine.transfers)} ")
    assert measurement.ends(machine, machine.transfers[-1]) in answers.peers(machine)
    assert "44.0 GB/s" in measurement.answer(demo("h100"))


def test_a_stream_that_was_not_queried_is_not_called_idle():
    assert "4 of 4" in answers.streams(demo("h100", streams=each(state="not queried")))
    assert not re.search(r"\d", answers.streams(demo("h100", streams=each(state="idle"))))


def test_a_cluster_counts_its_gpus_its_hosts_and_those_that_differ():
    cluster = fleets.fleet(9)
    assert re.findall(r"\d+", answer(cluster._repr_html_())) == ["9", "72", "0", "4"]
    assert repr(cluster).splitlines()[0] == answer(cluster._repr_html_())


def test_a_diff_counts_its_differences_or_compares_two_durations():
    table = dx.diff(dx.demo("dgx1-v100"), dx.demo("hgx-h100"))
    assert f" {len(table)} of " in answer(table._repr_html_())
    timed = dx.diff(dx.recording("training"), dx.recording("slow-input"))
    assert re.search(r"4\.02 s.*6\.84 s", repr(timed).splitlines()[0])


def test_an_answer_is_text_and_not_markup():
    hostile = dx.Snapshot(demo("h100", devices=each(name="`<img src=x>`\x1b[2J")))
    assert "<img src=x" not in hostile._repr_html_()
    assert "\x1b" not in repr(hostile)


def test_a_report_speaks_only_for_what_it_lists():
    loaded = answers.overview(machine_of(dx.parse(SAMPLES["rocm-table.txt"])))
    assert loaded.startswith("The report lists")
    assert "known to be free" in loaded  # it has each GPU's load, but not its memory in bytes


def test_unknown_initialization_is_not_called_uninitialized():
    machine = demo("h100", init_states=lambda _: (InitState("library mapped", True),))
    openings = {
        answer(
            fill(
                "initialization", replace(machine, kernel=Kernel(1, 0, True, state)), unreadable=[]
            )
        )
        for state in (True, False, None)
    }
    assert len(openings) == 3
