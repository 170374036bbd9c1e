"""Diffs and redaction of live snapshots, and files on the command line."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Source
from tests.support import simulated
from tests.support.samples import FOLDER, SAMPLES, edited, rows


def test_one_machine_at_two_times(sim):
    before = sim.configure(gpus=2, nvlink="pairs").snapshot()
    assert dx.diff(before, before).empty
    (sim.folder / "processes").write_text(f"1 1 {2**30}\n")
    after = sim.configure(cuda=12020, nvlink="switch").snapshot()
    table = dx.diff(before, after)
    assert {
        ("driver", None, "driver_version", "580.1", "535.1"),
        ("link", "GPU0", "link to GPU1", "NV4", "NV18"),
    } <= set(rows(table))
    assert "telemetry" not in set(table.section)
    assert ("telemetry", "GPU1", "memory_used_bytes", 0, 2**30) in rows(
        dx.diff(before, after, telemetry=True)
    )
    for view in (repr(table), table._repr_html_()):
        assert "GPU0 → GPU1, GPU1 → GPU0" in view


@pytest.mark.parametrize("suffix", ["json", "html"])
def test_redaction_leaves_no_name_and_keeps_the_joins(suffix, sim, tmp_path):
    live = sim.configure(
        gpus=2, mig=1, CUDA_VISIBLE_DEVICES=f"{simulated.uuid(0)[:12]},7"
    ).snapshot()
    recorded = machine_of(dx.demo("h100"))
    private = edited(
        live,
        source=lambda _: Source(file="ada-secret-run.json"),
        hosts=lambda hosts: (replace(hosts[0], name="vault-07"),),
        setup=lambda setup: replace(
            setup,
            user="ada",
            home="/data/ada",
            python="/data/ada/env/bin/python",
            startup_library_path=("/scratch/ada/lib", "/home/grace/lib", "/n/VAULT-07/lib"),
        ),
        processes=lambda _: tuple(
            replace(p, user="grace", command="train --token hunter2", notebook="merger.ipynb")
            for p in recorded.processes
        ),
        properties=lambda facts: (
            *facts,
            replace(facts[0], name="serial_number", value="1652923000123"),
        ),
        cells=lambda _: (replace(recorded.cells[0], source="login('hunter2')"),),
    )
    text = private.save(path := tmp_path / f"x.{suffix}", redact=True).read_text()
    secrets = r"(?i)vault|\bada\b|grace|hunter2|merger|1652923000123|c3d4|9e0f1a2b|b0a2"
    assert re.findall(secrets, re.sub(r"base64,[^\"]*", "", text)) == []
    if suffix == "json":
        redacted = dx.load(path)
        (host,) = machine_of(redacted).hosts
        assert (host.name[:5], list(redacted.devices.kind)) == (
            "host1",
            ["gpu", "gpu", "mig", "mig"],
        )
        assert redacted.devices.uuid.is_unique
        assert host.selected_uuids == (redacted.devices.uuid["GPU0"],)
        assert dx.device(host.visible_devices.partition(",")[0], redacted).name == "GPU0"
        assert [f.code for f in dx.doctor(redacted)] == [f.code for f in dx.doctor(private)]
        assert "ada" in private.save(path).read_text()


def command_line(*arguments, text=None):
    result = subprocess.run(
        [sys.executable, "-m", "devexplorer", *map(str, arguments)],
        input=text,
        capture_output=True,
        text=True,
        cwd=simulated.ROOT,
    )
    return result.returncode, result.stdout + result.stderr


def test_the_command_line_reads_files_and_standard_input(tmp_path):
    for arguments in ((), ("-",)):
        status, said = command_line(*arguments, text=SAMPLES["pair-topo.txt"])
        assert (status, said.splitlines()[1]) == (0, "Pasted nvidia-smi topo -m")
    assert (
        command_line("doctor", "-", FOLDER / "pair-list.txt", text=SAMPLES["pair-table.txt"])[0]
        == 1
    )
    status, said = command_line(text="hello")
    assert status == 2
    assert "nvidia-smi" in said
    assert "This machine" in command_line(text="")[1]
    command_line("save", tmp_path / "x.json", "--redact", "--from", FOLDER / "pair-list.txt")
    assert dx.load(tmp_path / "x.json").devices.uuid["GPU0"].count("1111aaaa") == 0
    status, said = command_line(
        "diff", "--json", FOLDER / "h100-list.txt", FOLDER / "pair-list.txt"
    )
    assert (status, {row["field"] for row in json.loads(said)}) == (1, {"device", "name"})
