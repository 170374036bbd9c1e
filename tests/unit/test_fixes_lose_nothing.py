"""People run a fix without reading it, so no runnable step of any finding may lose their work."""

import ast
import re
from dataclasses import replace

import pytest
from IPython.core.inputtransformer2 import TransformerManager

from devexplorer.analysis.doctor import examine
from devexplorer.analysis.memory.remaining import what_remains
from devexplorer.analysis.profile import fixes as slow_fixes
from devexplorer.analysis.steps import as_cell
from devexplorer.api.snapshot import machine_of
from devexplorer.model.failure import Group
from devexplorer.model.gpu_errors import GpuError, MisplacedTensor
from devexplorer.model.memory import FFT_PLANS, Allocator, LiveArrays, Segment, Share
from devexplorer.model.records import Machine, Source, Worker
from devexplorer.render.text.shell import as_script
from tests.support import fleets
from tests.support.notebook import next_step
from tests.support.simulated import ROOT
from tests.unit import test_fixes, test_out_of_memory
from tests.unit.test_out_of_memory import GIB, GRAPHS

# Every function that a fix may call. Think twice before you add one.
HARMLESS_CALLS = {
    *("detach_", "detach", "tree_leaves", "getattr", "print", "device", "Device"),
    *("synchronize", "block_until_ready", "live_arrays", "gather", "default_client", "host"),
    *("_accelerator_setAllocatorSettings", "_set_allocator_settings", "clear_fft_plan_cache"),
    *("get_ipython", "run_line_magic", "system"),
}
HARMLESS_STATEMENTS = (
    r"os\.environ\['\w+'\] = .*|os\.environ\.pop\('\w+', None\)|torch\.compiler\.reset\(\)"
    r"|(?P<list>.+)\[:\] = \[t\.detach\(\) if t\.grad_fn else t for t in (?P=list)\]"
)
HARMFUL_COMMANDS = r"--all|kill|reboot|restart|gpu-reset|rmmod|\brm\b|%reset|%xdel"


def harms(cell):
    """What in this cell could delete, clear or rebind something."""
    for statement in ast.parse(TransformerManager().transform_cell(cell)).body:
        if re.fullmatch(HARMLESS_STATEMENTS, code := ast.unparse(statement)):
            continue
        if not isinstance(statement, ast.Expr | ast.Import) or re.search(HARMFUL_COMMANDS, code):
            yield code
        for node in ast.walk(statement):
            name = isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2]
            is_alias = isinstance(node, ast.alias) and node.asname
            if is_alias or isinstance(node, ast.NamedExpr) or (name and name not in HARMLESS_CALLS):
                yield code


def device_mismatches():
    for form in ("array", "weight", "layer", "fixed"):
        error = GpuError(
            "device mismatch", misplaced=(MisplacedTensor("x", "cpu", "cuda:0", form, 1),)
        )
        yield Machine(errors=(error,))


def clusters():
    for scheduler in ("Dask", "Ray"):
        yield replace(
            machine_of(fleets.fleet(8)),
            source=Source("cluster", reports=(scheduler,)),
            workers=(Worker("w", "h", problem="no answer"),),
        )


def next_steps_of_a_release():
    machine = Machine(
        live_arrays=(LiveArrays("g", 0, 70 * GIB),),
        shares=(Share("g", FFT_PLANS, "other", 9 * GIB),),
        segments=(Segment("g", "torch", 0, "private", (9 * GIB,)),),
        allocators=(Allocator("g", "jax", 0, 9 * GIB),),
    )
    group = Group(("model", "opt"), 60 * GIB, "parameter", ("model", "opt"), 20 * GIB, True)
    for owners in ([], [GRAPHS], [replace(GRAPHS, form="other")]):
        yield next_step("\n".join(what_remains(machine, owners, group, may_delete=True)))


OUT_OF_MEMORY = [state for state, *_ in test_out_of_memory.CASES.values()]
MACHINES = [*OUT_OF_MEMORY, *device_mismatches(), *clusters()]
FINDINGS = [*test_fixes.FINDINGS, *((m, finding) for m in MACHINES for finding in examine(m))]


def test_no_runnable_step_deletes_clears_or_rebinds():
    cells = {finding.fix for _, finding in FINDINGS} | set(next_steps_of_a_release())
    cells |= {as_cell(fix) for each in slow_fixes._FIXES.values() for fix in each.values()}
    assert [harm for cell in cells for harm in harms(cell)] == []


def test_no_command_for_a_shell_ends_a_process():
    scripts = {as_script(finding.steps, machine) for machine, finding in FINDINGS}
    commands = [line for script in scripts for line in script.splitlines() if line[0] != "#"]
    assert [line for line in commands if re.search(HARMFUL_COMMANDS, line, re.IGNORECASE)] == []


def test_those_findings_are_all_that_the_manual_lists():
    pages = "".join((ROOT / f"docs/{n}.md").read_text() for n in ("troubleshooting", "memory"))
    listed = set(re.findall(r"(?m)^\| `([a-z]+(?:-[a-z]+)*)` \|", pages))
    assert len(listed) > 40
    assert listed - {finding.code for _, finding in FINDINGS} == set()


@pytest.mark.parametrize(
    "cell",
    [
        "del result",
        "opt.state.clear()",
        "step = jax.jit(step)",
        "kept[:] = [t.cpu() for t in kept]",
        "w.data = w.data.cpu()",
        "for _pin in pins: pass",
        "import devexplorer as dx",
        "%gpu free --all",
        "!kill 651",
    ],
)
def test_the_check_itself_sees_harm(cell):
    assert list(harms(cell))
