"""Every fix is a valid cell, and on the command line a valid script, for its own platform."""

import ast
import builtins
import os
import re
import subprocess
from dataclasses import replace
from typing import get_args

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import devexplorer as dx
from devexplorer.analysis.doctor import examine, fixes
from devexplorer.analysis.doctor.commands import set_library_path
from devexplorer.analysis.doctor.errors.advice import ADVICE
from devexplorer.analysis.doctor.installs import install
from devexplorer.analysis.steps import as_cell
from devexplorer.model.gpu_errors import GpuError, Symptom
from devexplorer.model.records import Device, Host, Machine, Source
from devexplorer.model.setup import Setup
from devexplorer.model.vendors import AMD, INTEL, NVIDIA
from devexplorer.render.text.shell import as_script
from tests.support.error_texts import ERRORS
from tests.support.machines import HEALTHY
from tests.unit.test_doctor import ALL_CASES


def pasted(symptom, platform=None, **details):
    error = GpuError(symptom, "words", line=1, **details)
    return Machine(Source("report"), hosts=(Host("", platform=platform),), errors=(error,))


BUILDS = [(None, NVIDIA), ("torch", AMD), ("torch", INTEL), ("jax", NVIDIA), ("cupy", NVIDIA)]
MACHINES = [
    *(replace(HEALTHY, **case[3]) for case in ALL_CASES),
    *(dx.parse(text)._machine for texts in ERRORS.values() for text in texts),
    *(
        pasted(symptom, platform, framework=framework, vendor=vendor)
        for symptom in get_args(Symptom)
        for platform in (None, "Windows")
        for framework, vendor in BUILDS
    ),
]
FINDINGS = [(machine, finding) for machine in MACHINES for finding in examine(machine)]


def test_every_symptom_has_advice():
    assert list(ADVICE) == list(get_args(Symptom))


def test_each_fix_is_a_cell_that_defines_its_names():
    for fix in {finding.fix for _, finding in FINDINGS}:
        nodes = list(ast.walk(ast.parse(TransformerManager().transform_cell(fix))))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        known = {"get_ipython", *vars(builtins)}
        known |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
        known |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        assert {name.id for name in names} <= known, fix
        assert "!sudo" not in fix


def test_each_fix_is_a_script_on_the_command_line():
    scripts = {as_script(f.steps, m) for m, f in FINDINGS if not m.hosts or not m.hosts[0].platform}
    commands = {line for s in scripts for line in s.splitlines() if not line.startswith("#")}
    assert subprocess.run(["bash", "-n"], input="\n".join(scripts), text=True).returncode == 0
    programs = {os.path.basename(command.split()[0].rstrip(";")) for command in commands}
    assert programs <= {
        *(
            "sudo",
            "export",
            "unset",
            "ls",
            "sync",
            "nvidia-smi",
            "rocm-smi",
            "xpu-smi",
            "devexplorer",
            "python",
        ),
        *(program for program in programs if program.startswith(("gpu=$(", "python3"))),
    }


def test_a_windows_error_gets_nothing_of_linux():
    for machine, finding in FINDINGS:
        if machine.is_windows():
            script = as_script(finding.steps, machine)
            assert not any(word in script for word in ("sudo", "export ", "LD_LIBRARY")), script
    machine = pasted("assert", "Windows")
    assert as_script(examine(machine)[0].steps, machine).endswith("$env:CUDA_LAUNCH_BLOCKING = '1'")


@pytest.mark.parametrize(
    ("cuda", "capabilities", "index", "last_release"),
    [
        ("13.0", ["9.0"], "cu130", None),
        ("13.0", ["7.0", "9.0"], "cu126", "2.14"),
        ("12.4", ["8.9"], "cu126", "2.14"),
        ("12.4", [], "cu126", "2.14"),
        ("12.8", ["12.0"], "cu128", "2.11"),
        ("12.8", [], "cu128", "2.11"),
        (None, ["12.0"], "cu128", "2.11"),
        ("11.4", ["8.0"], "cu118", "2.7.1"),
        ("13.0", ["6.1", "12.0"], None, None),
    ],
)
def test_the_wheel_fits_the_driver_and_every_gpu(cuda, capabilities, index, last_release):
    gpus = tuple(Device(each, each, compute_capability=each) for each in capabilities)
    fix = as_cell(install(Machine(hosts=(Host("", cuda_version=cuda),), devices=gpus), "torch"))
    assert re.findall(r"/whl/(\w+)$", fix) == ([index] if index else [])
    assert re.findall(r"\b2(?:\.\d+)+", fix) == ([last_release] if last_release else [])
    assert ("source" in fix) == (index is None)


@pytest.mark.parametrize(
    "python", ["/env/{x}/python", "/env/$HOME/python", "/env\n!rm/python", "~/env/python"]
)
def test_a_path_that_a_cell_would_expand_is_not_put_in_one(python):
    assert "\n%pip install" in as_cell(install(replace(HEALTHY, setup=Setup(python)), "torch"))


@pytest.mark.parametrize(
    ("name", "dropped"),
    [("stubs", "/cuda/lib64/stubs"), ("cuda", "/usr/local/cuda-12.4/lib64:/opt/cuda/lib")],
)
def test_the_command_for_the_library_path_keeps_the_other_folders(name, dropped):
    script = as_script(fixes.without_folder(name), Machine())
    variables = os.environ | {"LD_LIBRARY_PATH": f"/a b:{dropped}:/envs/cuda12/lib"}
    shown = subprocess.check_output(
        ["sh", "-c", f'{script}\necho "$LD_LIBRARY_PATH"'], env=variables
    )
    assert shown == b"/a b:/envs/cuda12/lib\n"


def test_a_redacted_library_path_leads_to_the_home_folder():
    script = as_script([set_library_path(["/a b", "~/my lib", "~/lib"])], Machine())
    command = ["bash", "-c", f'{script}\necho "$LD_LIBRARY_PATH"']
    shown = subprocess.check_output(command, env=os.environ | {"HOME": "/me"})
    assert shown == b"/a b:/me/my lib:/me/lib\n"
