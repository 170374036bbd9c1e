"""The findings about which GPUs CUDA can see."""

import re
from dataclasses import replace

import pytest

from tests.support.machines import (
    GPUS,
    NO_CUDA,
    SECOND,
    SLURM,
    STARTED,
    SWAPPED,
    change,
    check_case,
    examine,
    states,
    visible,
)

# The driver reads the second one's digits as the number 0.
ZERO_FIRST = "0bb6ea9f-0e5f-4a6b-8c7d-9e0f1a2b3c4d"
ON_THE_FIRST = {"devices": (GPUS[0], replace(GPUS[1], uuid=f"GPU-{ZERO_FIRST}", ordinal=None))}
BY_LUCK = {
    "devices": (replace(GPUS[0], uuid=f"GPU-{ZERO_FIRST}"), replace(GPUS[1], ordinal=None)),
    **change("hosts", visible_devices=ZERO_FIRST, selected_uuids=(f"GPU-{ZERO_FIRST}",)),
}
# The columns are as in test_doctor.py.
CASES = [
    (
        "outside-allocation",
        "warning",
        "DEVICES=1",
        {**SLURM, **visible("0,1", 0, 1)},
        {**SLURM, **SECOND, **visible("1", 1)},
    ),
    ("visible-devices-invalid", "error", "DEVICES=1", {**SLURM, **NO_CUDA, **visible("5")}, {}),
    ("visible-devices-invalid", "warning", "DEVICES=0,1", visible("0 1", 0), visible("0, 1", 0, 1)),
    (
        "visible-devices-invalid",
        "error",
        "%env CUDA_VISIBLE_DEVICES=1",
        {**NO_CUDA, **visible('"1"')},
        visible("0,1 # both, really", 0, 1),
    ),
    (
        "visible-devices-invalid",
        "warning",
        "'7'",
        visible("0,7,1", 0),
        visible("0,-1", 0),
    ),
    (
        "visible-devices-invalid",
        "error",
        f"%env CUDA_VISIBLE_DEVICES=GPU-{ZERO_FIRST}",
        {**ON_THE_FIRST, **visible(ZERO_FIRST, 0)},
        BY_LUCK,
    ),
    (
        "visible-devices-late",
        "error",
        "cell 3",
        {**STARTED, **visible("1", 1), **states("driver initialised")},
        {**STARTED, **visible("0,1", 0, 1)},
    ),
    ("index-mismatch", "warning", "PCI_BUS_ID", SWAPPED, {**SECOND, **visible("1", 1)}),
    (
        "index-mismatch",
        "warning",
        "GPU1",
        {**SECOND, **visible("0", 1)},
        {**SWAPPED, **visible("1,0", 1, 0)},
    ),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_a_finding_and_its_healthy_twin(case, tmp_path):
    check_case(*case, tmp_path)


@pytest.mark.parametrize(("value", "needs_comma"), [("0 1", True), ("0,7", False)])
def test_a_comma_is_suggested_only_where_one_is_missing(value, needs_comma, tmp_path):
    assert ("comma" in examine(visible(value, 0), tmp_path)[0].evidence) == needs_comma


def test_the_fix_for_a_late_value_does_not_repeat_its_quotes(tmp_path):
    fix = examine({**STARTED, **visible('"1"')}, tmp_path)[0].fix
    assert fix.endswith("%env CUDA_VISIBLE_DEVICES=1")


def test_a_uuid_that_is_read_as_a_number_names_both_gpus(tmp_path):
    (finding,) = examine({**ON_THE_FIRST, **visible(f"{ZERO_FIRST},7", 0)}, tmp_path)
    assert re.findall(r"GPU\d", finding.evidence) == ["GPU0", "GPU1"]


def test_the_fix_for_a_misread_uuid_keeps_hidden_what_follows_minus_one(tmp_path):
    (finding,) = examine({**ON_THE_FIRST, **visible(f"{ZERO_FIRST},-1,0", 0)}, tmp_path)
    assert finding.fix == f"%env CUDA_VISIBLE_DEVICES=GPU-{ZERO_FIRST}"


def test_the_fix_for_a_late_uuid_adds_its_prefix(tmp_path):
    devices = (replace(GPUS[0], ordinal=None), replace(ON_THE_FIRST["devices"][1], ordinal=0))
    findings = examine({**STARTED, "devices": devices, **visible(ZERO_FIRST, 0)}, tmp_path)
    (late,) = (finding for finding in findings if finding.code == "visible-devices-late")
    assert late.fix.endswith(f"%env CUDA_VISIBLE_DEVICES=GPU-{ZERO_FIRST}")


def test_a_gpus_bare_uuid_may_select_its_own_slice(tmp_path):
    gpu = replace(GPUS[0], uuid=f"GPU-{ZERO_FIRST}", ordinal=None)
    piece = replace(GPUS[0], id="GPU0/0", label="GPU0/0", kind="mig", parent="GPU0")
    findings = examine({"devices": (gpu, piece), **visible(ZERO_FIRST, 0)}, tmp_path)
    assert "visible-devices-invalid" not in [finding.code for finding in findings]
