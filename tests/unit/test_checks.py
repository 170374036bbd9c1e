"""A machine without findings is shown as healthy only if the main checks ran."""

from dataclasses import replace

import devexplorer as dx
from devexplorer.model.missing import Cause
from devexplorer.model.unavailable import Unavailable
from tests.support.machines import HEALTHY, NO_CUDA, change
from tests.support.simulated import ROOT

REPORTS = ROOT / "tests/data/reports"


def names(checks):
    return [check.name for check in checks]


def is_green(findings):
    return (
        "dx-good" in findings._repr_html_().partition('class="dx-header"')[2].partition("</div>")[0]
    )


def test_a_machine_whose_main_checks_ran_is_green():
    findings = dx.doctor(dx.Snapshot(HEALTHY))
    assert (list(findings), is_green(findings)) == ([], True)
    assert names(findings.checked)[:4] == ["driver", "GPU status", "CUDA", "frameworks"]
    assert not any(check.is_main for check in findings.unchecked)
    assert all(check.command in repr(findings) for check in findings.unchecked)
    assert repr(findings).splitlines()[0] == "No problems found."


def test_a_list_of_names_proves_nothing():
    findings = dx.doctor(dx.load(REPORTS / "h100-list.txt"))
    assert (list(findings), findings.checked, is_green(findings)) == ([], [], False)
    count = f"{len(findings.unchecked)} checks"
    assert count in repr(findings).splitlines()[0]
    assert "nvidia-smi -q" in repr(findings).splitlines()[0]
    assert count in findings._repr_html_().partition("<details open")[0]


def test_the_first_line_counts_the_findings_and_the_second_names_the_source():
    answer, source, *_ = repr(dx.doctor(dx.demo("h100-x4"))).splitlines()
    assert ("1 warning" in answer, "Demo h100-x4" in source) == (True, True)


def test_each_command_lets_the_checks_run_that_it_is_suggested_for():
    outputs = {
        "nvidia-smi": "pair-table.txt",
        "python -m torch.utils.collect_env": "pair-pytorch.txt",
    }
    before = dx.doctor(dx.load(REPORTS / "pair-list.txt")).unchecked
    for command, file in outputs.items():
        offered = {check for check in before if check.command == command}
        after = dx.doctor(dx.load(REPORTS / "pair-list.txt", REPORTS / file))
        assert offered
        assert offered <= set(after.checked)
    assert {"ECC", "throttling", "PCIe"} <= set(
        names(dx.doctor(dx.load(REPORTS / "h100.xml")).checked)
    )


def test_cuda_that_has_not_answered_yet_is_unchecked():
    waiting = (Unavailable("CUDA", "no answer yet", cause=Cause.STARTING),)
    machine = replace(
        HEALTHY, **NO_CUDA, **change("hosts", selected_uuids=None), unavailable=waiting
    )
    assert "CUDA" in names(dx.doctor(dx.Snapshot(machine)).unchecked)


def test_a_part_of_the_full_query_checks_only_what_it_has():
    memory = (
        "Driver Version : 550.54.15\nAttached GPUs : 1\nGPU 00000000:07:00.0\n"
        "    FB Memory Usage\n        Total : 81920 MiB\n        Used : 0 MiB\n"
    )
    details = {"ECC", "throttling", "PCIe"}
    assert details <= set(names(dx.doctor(dx.parse(memory)).unchecked))
    ecc = f"{memory}    ECC Mode\n        Current : Enabled\n"
    assert details & set(names(dx.doctor(dx.parse(ecc)).checked)) == {"ECC"}
    without_ecc = (REPORTS / "pair-query.txt").read_text().replace(": Enabled", ": N/A")
    assert details <= set(names(dx.doctor(dx.parse(without_ecc)).checked))
