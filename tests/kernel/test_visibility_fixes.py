"""The doctor's fixes about CUDA_VISIBLE_DEVICES, run as they are printed."""

import pytest

from tests.support.simulated import uuid

INVALID = "visible-devices-invalid"
MIG = {"gpus": 3, "mig": 1}
BOTH_SLICES = f"{uuid(1, mig=1)},{uuid(1, mig=0)}"


def findings(kernel):
    """Each finding's evidence and fix, by code. The kernel is left without the name `dx`."""
    kernel.run("globals().pop('dx', None);")
    found = "__import__('devexplorer').doctor()"
    return kernel.value(f"{{f.code: (f.evidence, f.fix) for f in {found}}}")


def numbered(kernel):
    devices = "__import__('devexplorer').snapshot().devices"
    return kernel.value(f"{devices}.ordinal.dropna().sort_values().index.tolist()")


def follow(kernel, value, keyword, labels):
    kernel.run(f"import os\nos.environ['CUDA_VISIBLE_DEVICES'] = {value!r}")
    evidence, fix = findings(kernel)[INVALID]
    assert keyword in evidence, value
    kernel.run(fix)
    assert INVALID not in findings(kernel), value
    assert numbered(kernel) == labels, value


def test_a_misspelled_value_is_corrected_to_the_gpu_that_was_meant(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=3))
    for case in (
        ("cuda:1", "UUID", ["GPU1"]),
        ("cuda:2,cuda:1", "'cuda:2'", ["GPU2", "GPU1"]),
        ("GPU2", "UUID", ["GPU2"]),
        ("\u201c1\u201d", "%env", ["GPU1"]),
        ("[1, 2]", "%env", ["GPU1", "GPU2"]),
        (uuid(2)[4:], "`GPU-`", ["GPU2"]),
        ("all", "match", ["GPU0", "GPU1", "GPU2"]),
        ("7\n{1/0}", "%env", ["GPU0"]),
    ):
        follow(kernel, *case)


def test_slices_that_cuda_cannot_list_together(sim, start_kernel):
    old = start_kernel(sim.configure(cuda=12040, **MIG))
    follow(old, BOTH_SLICES, "570", ["GPU1/1"])
    follow(old, "0,1,2", "570", ["GPU0", "GPU2"])
    new = start_kernel(sim.configure(cuda=12080, one_gi=1))
    follow(new, f"2,{BOTH_SLICES}", "instance", ["GPU2", "GPU1/1"])


def test_the_order_is_fixed_and_then_a_device_is_looked_up(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2, fast=1))
    kernel.run(findings(kernel)["index-mismatch"][1])
    assert "index-mismatch" not in findings(kernel)
    kernel.run("%env CUDA_VISIBLE_DEVICES=1")
    (row,) = kernel.run(findings(kernel)["index-mismatch"][1]).shown("text/plain")
    assert "Name: GPU1" in row


@pytest.mark.parametrize("allocation", ["1", "1,{1/0}\n$HOME"])
def test_a_schedulers_value_is_restored_exactly(allocation, sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2, SLURM_JOB_ID=7, CUDA_VISIBLE_DEVICES=allocation))
    kernel.run("import os\ndel os.environ['CUDA_VISIBLE_DEVICES']")
    kernel.run(findings(kernel)["outside-allocation"][1])
    assert kernel.value("os.environ['CUDA_VISIBLE_DEVICES']") == allocation
    assert "outside-allocation" not in findings(kernel)


def test_a_late_value_works_after_a_restart(sim, start_kernel):
    start_cuda = "from tests.support.simulated import user\nuser.use_device()"
    kernel = start_kernel(sim.configure(gpus=2))
    kernel.run(f"{start_cuda}\n%env CUDA_VISIBLE_DEVICES=cuda:1")
    restarted = start_kernel(sim)
    restarted.run(f"{findings(kernel)['visible-devices-late'][1]}\n{start_cuda}")
    assert not [code for code in findings(restarted) if code.startswith("visible-devices")]
    assert numbered(restarted) == ["GPU1"]
