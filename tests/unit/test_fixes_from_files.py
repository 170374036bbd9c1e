"""A saved snapshot is somebody's file: none of its text may run when a fix is followed."""

import ast
from dataclasses import replace

import pytest
from IPython.core.inputtransformer2 import TransformerManager

import devexplorer as dx
from devexplorer.model.failure import Group, ResultOwner, SegmentOwner, Step
from devexplorer.model.gpu_errors import GpuError, MisplacedTensor
from devexplorer.model.memory import Allocator
from devexplorer.model.records import Context, Device, Host, Machine
from devexplorer.model.setup import Framework, Selector, Setup
from devexplorer.model.vendors import AMD
from devexplorer.render.text.shell import as_script
from tests.unit.test_out_of_memory import GIB, GRAPHS, RESULTS, ROOMY, machine

HOSTS = (Host("h", cuda_version="11.4"),)
FIRST, SECOND = (Device(name, f"GPU{n}", ordinal=n) for n, name in enumerate("ab"))
RADEON = {"vendor": AMD, "backend": "rocm"}
STALE = replace(GRAPHS, form="array", arrays=1, iterations=1, use="stale")


def failed(symptom, **details):
    return Machine(hosts=HOSTS, errors=(GpuError(symptom, **details),))


# Each finding, and a machine that gives it with this text in its fix.
CASES = {
    "stray-context": lambda text: Machine(
        hosts=HOSTS,
        devices=(replace(FIRST, uuid=text), SECOND),
        contexts=(Context("a", "active"), Context("b", "active")),
        allocators=(Allocator("a", "torch", 5, 5),),
    ),
    "integrated-first": lambda text: Machine(
        hosts=HOSTS,
        devices=(
            replace(FIRST, unified_memory=True, places=("hip:0",), **RADEON),
            replace(SECOND, unified_memory=False, places=("hip:1",), **RADEON),
        ),
        setup=Setup(selectors=(Selector("HIP_VISIBLE_DEVICES", f"0,{text}"),)),
    ),
    "cpu-only-build": lambda text: Machine(
        hosts=HOSTS, devices=(FIRST,), frameworks=(Framework(text, backend="cpu"),)
    ),
    "visible-devices-invalid": lambda text: Machine(
        hosts=(Host("h", visible_devices="", selected_uuids=()),),
        devices=(Device("a", "GPU0", smi_index=0),),
        setup=Setup(scheduler=text),
    ),
    "mixed-libraries": lambda text: failed("mixed libraries", framework=text),
    "device-mismatch": lambda text: failed(
        "device mismatch", misplaced=(MisplacedTensor(text, "cpu", "cuda:0", "layer", 1),)
    ),
    "oom-leak of a list": lambda text: machine(
        2, 1, 78, result_owners=(replace(RESULTS, path=text),)
    ),
    "oom-leak of an odd name": lambda text: machine(
        2, 1, 78, result_owners=(replace(RESULTS, variable=text, path=text),)
    ),
    "oom-leak of a reference": lambda text: machine(
        2,
        1,
        78,
        result_owners=(RESULTS, ResultOwner("x", text, "other", "torch", GIB, GIB, 1, True)),
    ),
    "oom-leak of graphs": lambda text: machine(
        2, 1, 78, result_owners=(replace(GRAPHS, path=text),)
    ),
    "oom-leak of a stale graph": lambda text: machine(
        2, 1, 78, result_owners=(replace(STALE, variable=text, path=text),)
    ),
    "oom-leak of a variable": lambda text: machine(
        2, 1, 78, groups=(Group((text,), 70 * GIB, "other", (text,)),)
    ),
    "oom-fragmented": lambda text: machine(
        2, 1, 70, cached=8, segment_owners=(SegmentOwner(text, GIB, 8 * GIB),)
    ),
    "oom-leak of a module's graphs": lambda text: machine(
        2, 1, 78, result_owners=(replace(GRAPHS, path=text, expression=text),)
    ),
    "oom-too-large": lambda text: machine(
        2,
        1,
        78,
        roles={"activation": 78},
        step=Step("forward", 0.5, batch_size=1, checkpointable=text),
    ),
    "oom-model-too-large for foreach": lambda text: machine(
        1, 0.5, 78, roles=ROOMY, step=Step("optimizer", 0.9, text)
    ),
}


@pytest.mark.parametrize("text", ["ran()", "{ran()}", "x\nran()\n#", "ran();x", "$ ran;"])
@pytest.mark.parametrize("case", CASES)
def test_its_text_stays_text(case, text, tmp_path):
    state = CASES[case](text)
    findings = dx.doctor(dx.load(dx.Snapshot(state).save(tmp_path / "s.json")))
    (finding,) = (each for each in findings if each.code == case.split()[0])
    assert "ran" in finding.fix
    nodes = ast.walk(ast.parse(TransformerManager().transform_cell(finding.fix)))
    assert "ran" not in {node.id for node in nodes if isinstance(node, ast.Name)}
    assert not [line for line in finding.fix.splitlines() if line[0] in "%!" and "ran" in line]
    script = as_script(finding.steps, state)
    assert not [line for line in script.splitlines() if line.startswith("ran")]


@pytest.mark.parametrize(
    "path", ["a.b[-1]['c', 2]", "list(seen.values())[0].outs", "getattr(model, '0').outs"]
)
def test_a_way_to_a_variable_stays_code(path):
    state = machine(2, 1, 78, result_owners=(replace(GRAPHS, path=path),))
    assert f"\n[t.detach_() for t in {path} " in dx.doctor(dx.Snapshot(state))[0].fix
