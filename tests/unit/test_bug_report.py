"""The doctor's findings as Markdown, for strangers to read."""

import re
from dataclasses import replace

import pytest

import devexplorer as dx
from devexplorer.model.failure import ErrorFigures, MemoryFailure, OtherProcess
from devexplorer.model.records import Process, Worker
from devexplorer.model.setup import Setup
from tests.support.machines import GIB, HEALTHY, SECOND, TORCH, change, cudnn, examine, visible
from tests.support.samples import DATA
from tests.support.simulated import uuid


def test_the_bug_report_holds_nothing_private(tmp_path):
    setup = Setup("/data/jdoe/env/bin/python", user="jdoe", home="/data/jdoe")
    changes = {
        **visible("7 # --api-key=s3cr3t <b>"),
        **cudnn(
            ("/nfs/home/staff/other/lib", "9.1.0"),
            ("/scratch/jdoe/lib", "9.2.0"),
            ("/mnt/c/Users/First Last/lib", "9.3.0"),
        ),
        "setup": setup,
        "frameworks": (replace(TORCH, backend="cpu"),),
        "processes": (Process("GPU0", 5, user="jdoe", command="train --token hunter2"),),
    }
    report = examine(changes, tmp_path).to_markdown()
    assert "~/env/bin/python" in report
    assert "/scratch/USER/lib" in report
    assert not re.search("jdoe|Last|other/|s3cr3t|hunter2|box", report)
    assert all(line.startswith("    ") for line in report.splitlines() if "<b>" in line)


def test_it_names_no_host_gpu_or_worker_and_keeps_our_words(tmp_path):
    older = replace(HEALTHY, **change("hosts", name="vault-07.corp.example", driver_version="535"))
    value = {"visible_devices": f"{uuid(1)},7", "selected_uuids": (uuid(1),)}
    misspelled = replace(HEALTHY, **change("hosts", name="gpu1", **value), **SECOND)
    worker = Worker("tcp://10.1.2.3:4000", "gpu1", problem="10.9.8.7 refused vault-07")
    report = examine({"members": (older, misspelled), "workers": (worker,)}, tmp_path)
    markdown = report.to_markdown()
    private = rf"vault|corp|gpu1|10\.1\.2|10\.9\.8|{uuid(1)[4:12]}"
    assert len(set(re.findall(private, repr(report)))) == 6
    assert not re.search(private, markdown)
    assert "worker1: an address refused host" in markdown
    assert re.search(r"cuda:0.*nvidia-smi.*GPU1", markdown)  # not redacted as the host gpu1


@pytest.mark.parametrize("is_own_user", [False, True])
def test_it_names_neither_the_owner_nor_the_notebook_of_another_process(is_own_user, tmp_path):
    other = OtherProcess(5, 70 * GIB, is_own_user, "grace", "merger.ipynb")
    figures = ErrorFigures("torch", requested_bytes=4 * GIB, allocated_bytes=8 * GIB)
    failure = MemoryFailure(
        "GPU0", figures, 80 * GIB, GIB, others_bytes=70 * GIB, other_process=other
    )
    findings = examine({"memory_failure": failure}, tmp_path)
    assert "merger" in repr(findings)
    assert "PID 5" in findings.to_markdown()
    assert not re.search("grace|merger", findings.to_markdown())


def test_it_says_when_main_checks_could_not_run():
    findings = dx.doctor(dx.parse(f"GPU 0: Tesla T4 (UUID: {uuid(0)})"))
    title, _, body = findings.to_markdown().partition("\n")
    assert title != dx.doctor(dx.Snapshot(HEALTHY)).to_markdown().splitlines()[0]
    assert findings.unchecked
    assert all(check.name in body and check.command in body for check in findings.unchecked)


@pytest.mark.parametrize("name", ["pair-topo", "pair-device-query", "pair-pytorch"])
def test_what_a_report_does_not_include_is_left_out(name):
    markdown = dx.doctor(dx.load(DATA / "reports" / f"{name}.txt")).to_markdown()
    assert "    GPU0" in markdown
    assert "None" not in markdown
