"""`DEVEXPLORER_LOG` gets what went wrong, and the user's cell gets none of it."""

import re

import pytest


def test_it_has_failed_calls_timings_and_a_helpers_last_words(sim, start_kernel):
    path = sim.folder / "dx.log"
    sim.configure(faults=["segv nvmlDeviceGetPowerUsage 0"], DEVEXPLORER_LOG=path)
    kernel = start_kernel(sim)
    outputs = kernel.run("import logging; logging.basicConfig(level=1, force=True); dx.snapshot();")
    assert "took" not in outputs.stdout + outputs.stderr
    text = path.read_text()
    assert "nvmlDeviceGetFanSpeed(GPU0) failed" in text
    assert re.search(r"ReadInventory in the nvml helper took [\d.]+ ms", text)
    assert re.search(
        r"(Segmentation fault|access violation)(?s:.*)in nvmlDeviceGetPowerUsage", text
    )
    assert "WARNING nvmlDeviceGetPowerUsage" in text


def test_it_has_a_helpers_whole_traceback_and_stderr(sim, start_kernel):
    (sim.folder / "site").mkdir()
    (sim.folder / "site/pynvml.py").write_text(
        "import sys\nprint('last words', file=sys.stderr)\nraise ValueError('a broken copy')"
    )
    kernel = start_kernel(sim.configure(PYTHONPATH=sim.path_after(sim.folder / "site")))
    kernel.run("%env DEVEXPLORER_LOG=dx.log\n%load_ext devexplorer\n%cd /")
    assert "ValueError: a broken copy" in kernel.value("repr(dx.snapshot())")
    text = (sim.folder / "0/dx.log").read_text()
    assert "last words" in text
    assert re.search(r'Traceback(?s:.*)pynvml.py", line 3', text)


def test_a_failure_after_a_cell_keeps_its_message_and_logs_its_traceback(no_driver, start_kernel):
    kernel = start_kernel(no_driver.configure(DEVEXPLORER_LOG=no_driver.folder / "dx.log"))
    kernel.run("%load_ext devexplorer\nfrom devexplorer.query.kernel import initialization")
    outputs = kernel.run("initialization.current_states = lambda: int('seven')")
    assert "ValueError: invalid literal for int() with base 10: 'seven'" in outputs.stdout
    assert "in after_cell" in (no_driver.folder / "dx.log").read_text()


def test_it_is_a_standard_logger_that_writes_no_file_by_default(sim, start_kernel):
    kernel = start_kernel(sim)

    @kernel.run
    def _():
        import io
        import logging
        import os

        import devexplorer as dx

        before = set(os.listdir())
        logging.getLogger("devexplorer").addHandler(logging.StreamHandler(text := io.StringIO()))
        dx.snapshot()
        assert "reading this process took" in text.getvalue()
        assert set(os.listdir()) == before


@pytest.mark.parametrize(
    ("path", "said"),
    [("/no/such/folder/dx.log", "/no/such/folder/dx.log"), ("/dev/full", "")],
)
def test_a_file_that_cannot_be_written_costs_only_the_log(path, said, sim, start_kernel):
    kernel = start_kernel(sim.configure(DEVEXPLORER_LOG=path))
    assert said in kernel.run("%load_ext devexplorer").stderr
    outputs = kernel.run("print(len(dx.snapshot().devices))")
    assert (outputs.stdout, outputs.stderr) == ("1\n", "")


def test_another_librarys_logging_setup_does_not_silence_the_file(sim, start_kernel):
    kernel = start_kernel(sim.configure(DEVEXPLORER_LOG=sim.folder / "dx.log"))
    kernel.run("dx.snapshot()\nimport logging.config\nlogging.config.dictConfig({'version': 1})")
    before = (sim.folder / "dx.log").read_text().count("reading this process took")
    kernel.run("dx.snapshot();")
    assert (sim.folder / "dx.log").read_text().count("reading this process took") > before


def test_a_failed_call_is_logged_once_with_its_arguments(sim, start_kernel):
    kernel = start_kernel(sim.configure(faults=["999 cuDeviceGetAttribute 0"]))
    kernel.run("%env DEVEXPLORER_LOG=logs/dx.log")
    assert "No such file" in kernel.run("%load_ext devexplorer").stderr
    assert kernel.run("import os; os.mkdir('logs')\n%reload_ext devexplorer").stderr == ""
    kernel.run("dx.snapshot(); dx.snapshot();")
    text = (sim.folder / "0/logs/dx.log").read_text()
    assert text.count("ReadInventory in the nvml helper took") >= 2
    assert text.count("nvmlDeviceGetFanSpeed(GPU0) failed") == 1
    assert "cuDeviceGetAttribute(cuda:0, CU_DEVICE_ATTRIBUTE_WARP_SIZE" in text
