"""A kernel's first moments with the extension: completion, first numbers and lazy imports."""

import pytest


def test_tab_completes_commands_and_their_words(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer")

    def completed(typed):
        reply = kernel.client.complete(typed, reply=True, timeout=60)["content"]
        return {typed[: reply["cursor_start"]] + match for match in reply["matches"]}

    assert "%gpu doctor" in completed("%gpu doc")
    assert "%gpu demo hgx-h100" in completed("%gpu demo hgx-")
    assert "%gpu free --dry-run" in completed("%gpu free --dr")
    assert "doctor" in kernel.attempt("%gpu docter").stderr


def test_the_first_numbers_come_before_the_explorer_and_only_once(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2))
    first, *explorer = kernel.run("%load_ext devexplorer\n%gpu").displays
    assert [line[:4] for line in first["text/plain"].splitlines()[1:]] == ["GPU0", "GPU1"]
    assert "GiB" in first["text/plain"]
    assert any("application/vnd.jupyter.widget-view+json" in shown for shown in explorer)
    assert len(kernel.run("%gpu").displays) == len(explorer)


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
