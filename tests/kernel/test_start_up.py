"""A kernel's first moments with the extension: completion, errors and lazy imports."""

import re

import pytest


def test_tab_completes_commands_and_their_words(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer")

    def completed(typed):
        reply = kernel.client.complete(typed, reply=True, timeout=60)["content"]
        return {typed[: reply["cursor_start"]] + match for match in reply["matches"]}

    only = {
        "%gpu doct": {"%gpu doctor"},
        "%devexplorer d": {f"%devexplorer {name}" for name in ("demo", "diff", "dock", "doctor")},
        "%gpu demo hgx-": {"%gpu demo hgx-h100"},
        "%gpu free --d": {"%gpu free --dry-run"},
        "%gpu doctor --": {"%gpu doctor --deep", "%gpu doctor --markdown"},
        "%gpu notes ": {"%gpu notes on", "%gpu notes off"},
        "%%gpu --t": {"%%gpu --trace"},
        "%%gpu_paste --": {"%%gpu_paste --output"},
    }
    assert {typed: completed(typed) for typed in only} == only
    kernel.run("h_before = dx.demo()\nh_before.save('h.json')")
    assert completed("%gpu diff h") >= {f"%gpu diff {w}" for w in ("h100", "h_before", "h.json")}
    assert "%%gpu\nh_before" in completed("%%gpu\nh_b")
    assert "doctor" in kernel.attempt("%gpu docter").stderr
    kernel.run("%reload_ext devexplorer\n%unload_ext devexplorer")
    assert "%gpu doctor" not in completed("%gpu doc")


def test_a_wrong_word_gets_an_error_about_that_word(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer")
    errors = {
        "diff h10 hgx-h100": "'h10'.*'h100'\\?",
        "diff gone.json h100": "gone.json",
        "cells dgx1-v100": "dgx1-v100.*%gpu cells h100",
        "open --help": "%gpu open FILE.*\n  FILE",
    }
    for words, error in errors.items():
        assert re.search(error, kernel.attempt(f"%gpu {words}").stderr)


def test_the_first_explorer_leaves_only_its_static_output_and_its_widget(sim, start_kernel):
    still, live = start_kernel(sim.configure(gpus=2)).run("%load_ext devexplorer\n%gpu").displays
    assert "GPU1    cuda:1" in still["text/plain"]
    assert "application/vnd.jupyter.widget-view+json" in live


@pytest.mark.parametrize(
    ("call", "struck"),
    [("devices", "pandas.core.frame"), ("plot_peers('link')", "matplotlib.rcsetup")],
)
def test_an_interrupt_leaves_no_library_half_imported(no_driver, start_kernel, call, struck):
    kernel = start_kernel(no_driver)
    kernel.run(
        "import signal, sys, devexplorer as dx\n"
        "class Interrupter:\n"
        "    def find_spec(self, name, *_):\n"
        f"        if name == {struck!r}:\n"
        "            sys.meta_path.remove(self)\n"
        "            signal.raise_signal(signal.SIGINT)\n"
        "sys.meta_path.insert(0, Interrupter())"
    )
    assert "KeyboardInterrupt" in kernel.attempt(f"dx.demo().{call}").error
    assert kernel.value(f"{struck.partition('.')[0]!r} in sys.modules")
    kernel.run(f"dx.demo().{call};")
