"""The command line, as a process."""

import json
import re
import subprocess
import sys

import pytest

from devexplorer.analysis.steps import Magic
from devexplorer.model.records import Machine
from devexplorer.render.text.shell import as_script
from tests.support import simulated


def test_it_shows_this_machine(sim):
    result = sim.configure(gpus=2, nvlink="pairs").python("-m", "devexplorer")
    assert (result.returncode, result.stderr) == (0, "")
    assert "GPU1    cuda:1  Simulated GPU  0 B / 40.0 GiB" in result.stdout
    assert "GPU0   X     NV4" in result.stdout


def test_save_then_show_as_text_and_json(sim):
    assert sim.python("-m", "devexplorer", "save", "m.json").stdout == "Saved m.json (1 device).\n"
    assert "\nFile m.json" in sim.python("-m", "devexplorer", "m.json").stdout
    printed = sim.python("-m", "devexplorer", "--json", "m.json").stdout
    assert json.loads(printed) == json.loads((sim.folder / "m.json").read_text())


def test_no_gpu_is_no_error(no_driver):
    result = no_driver.configure(PYTHONIOENCODING="ascii").python("-m", "devexplorer")
    assert result.returncode == 0
    assert result.stdout.startswith("No GPU")
    assert re.search("--demo NAME.*h100", result.stdout)


@pytest.mark.linux
def test_the_doctors_fixes_are_written_for_a_shell(sim):
    result = sim.configure(gpus=2, CUDA_VISIBLE_DEVICES='"1"').python("-m", "devexplorer", "doctor")
    assert "    export CUDA_VISIBLE_DEVICES=1\n" in result.stdout
    assert "%env CUDA" not in result.stdout


@pytest.mark.linux
def test_the_shells_form_of_pick_sets_the_variable_only_on_success(sim):
    fix = as_script([Magic("pick")], Machine())

    def after_pasting():
        script = f"{fix}; echo ${{CUDA_VISIBLE_DEVICES-unset}}"
        return subprocess.check_output(["sh", "-c", script], env=sim.environment, text=True).strip()

    sim.configure(gpus=1)
    assert after_pasting() == simulated.uuid(0)
    sim.configure(gpus=0)
    assert after_pasting() == "unset"


@pytest.mark.linux
def test_the_doctor_waits_for_a_program_that_is_piped_into_it(sim):
    program = "import time; time.sleep(4); raise RuntimeError('CUDA error: misaligned address')"
    script = f'"$0" -c "{program}" 2>&1 | "$0" -m devexplorer doctor'
    result = subprocess.run(
        ["sh", "-c", script, sys.executable], env=sim.environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (1, "")
    assert "[sticky-error" in result.stdout
    assert "    export CUDA_LAUNCH_BLOCKING=1\n" in result.stdout


def test_a_pipe_that_nobody_writes_to_does_not_hang_the_doctor(sim):
    command = [sys.executable, "-m", "devexplorer", "doctor"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=sim.environment, text=True, **pipes) as process:
        assert "This machine" in process.stdout.read().splitlines()[1]
        assert re.search(
            r"[ `'\"]-[ `'\".]", process.stderr.read()
        )  # it suggests the file name "-"


def test_without_a_gpu_the_doctor_suggests_no_check_that_needs_one(no_driver):
    said = no_driver.python("-m", "devexplorer", "doctor").stdout
    assert "no-driver" in said
    assert ("--deep" in said, "measure" in said) == (False, False)
