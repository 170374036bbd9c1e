"""Diffs, pages and redaction; and the ways to paste."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import ipywidgets as w
import pandas as pd
import pytest

import devexplorer as dx
from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Source
from tests import simulated, views
from tests.test_reports import FOLDER, SAMPLES

HOSTILE = "<img src=x onerror=alert(1)>$\\frac$\x1b[2J"


def edited(snapshot, **changes):
    machine = machine_of(snapshot)
    return dx.Snapshot(
        replace(machine, **{k: change(getattr(machine, k)) for k, change in changes.items()})
    )


def rows(table):
    return [tuple(None if cell is pd.NA else cell for cell in row) for row in table.to_numpy()]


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


def test_a_lost_card_does_not_make_its_neighbours_differ():
    before = dx.parse(SAMPLES["pair-list.txt"])
    after = dx.parse(SAMPLES["pair-list.txt"].partition("\n")[2].replace("GPU 1", "GPU 0"))
    assert rows(dx.diff(before, after)) == [("device", "GPU0", "device", "present", "absent")]


def test_libraries_and_unknowns():
    demo = dx.demo("h100")
    first, *rest = machine_of(demo).libraries
    table = dx.diff(
        demo, edited(demo, libraries=lambda _: (replace(first, version="1.0"), *rest[:-1]))
    )
    assert list(table.b) == ["1.0", "not loaded"]
    sparse = dx.diff(FOLDER / "pair-topo.txt", FOLDER / "pair-list.txt")
    assert "No differences" in repr(sparse)
    assert "known on one side only" in repr(sparse)


@pytest.mark.parametrize("name", dx.demos())
def test_a_page_has_every_tab_and_needs_nothing_from_outside(name, tmp_path):
    page = dx.demo(name).save(tmp_path / "x.html").read_text()
    explorer = dx.explore(dx.demo(name))
    tabs = views.find(explorer, w.Tab)
    assert all(f">{tabs.get_title(n)}</label>" in page for n in range(len(tabs.children)))
    explorer.close()
    assert not re.search(r"<script|<link|@import|url\(|(src|href)=\"(?!data:)", page)
    assert f"Demo {name}" in page


def test_text_from_outside_stays_text(tmp_path):
    def hostile(records, *names):
        return tuple(
            replace(record, **dict.fromkeys(names, f"{HOSTILE}{n}"))
            for n, record in enumerate(records)
        )

    snapshot = edited(
        dx.demo("hgx-h100"),
        devices=lambda devices: hostile(devices, "name", "label"),
        hosts=lambda hosts: hostile(hosts, "name", "driver_version"),
        processes=lambda processes: hostile(processes, "command", "user"),
    )
    cluster = dx.load(snapshot.save(tmp_path / "a.json"), dx.demo("h100").save(tmp_path / "b.json"))
    table = dx.diff(snapshot, dx.demo("hgx-h100"))
    pages = [each.save(tmp_path / "x.html").read_text() for each in (snapshot, cluster)]
    for markup in (*pages, cluster._repr_html_(), table._repr_html_()):
        assert "<img src=x" not in markup
        assert "&lt;img src=x" in markup
    assert "\x1b" not in repr(snapshot) + repr(cluster) + repr(table)
    assert snapshot.plot_peers()._repr_png_()
    assert cluster.plot_fleet()._repr_png_()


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


def test_redacted_files_still_tell_which_gpu_was_lost_and_name_no_file(tmp_path):
    (before := tmp_path / "ada (1).txt").write_text(SAMPLES["pair-list.txt"])
    after = dx.parse(SAMPLES["pair-list.txt"].partition("\n")[2].replace("GPU 1", "GPU 0"))
    files = [
        s.save(tmp_path / f"{n}.json", redact=True) for n, s in enumerate((dx.load(before), after))
    ]
    assert rows(dx.diff(*files)) == [("device", "GPU0", "device", "present", "absent")]
    before.write_text(SAMPLES["pair-log.csv"][:-2])
    assert "ada" not in dx.load(before).save(files[0], redact=True).read_text()


def test_a_diff_does_not_take_cudas_numbers_for_nvidia_smis():
    for by_cuda in ("pair-bandwidth.txt", "pair-device-query.txt"):
        assert "name" not in set(dx.diff(FOLDER / "pair-list.txt", FOLDER / by_cuda).field)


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
        assert (status, said.partition("\n")[0]) == (0, "Pasted nvidia-smi topo -m")
    assert (
        command_line("doctor", "-", FOLDER / "pair-list.txt", text=SAMPLES["pair-table.txt"])[0]
        == 1
    )
    status, said = command_line(text="hello")
    assert status == 2
    assert "\n  nvidia-smi -L" in said
    assert "This machine" in command_line(text="")[1]
    command_line("save", tmp_path / "x.json", "--redact", "--from", FOLDER / "pair-list.txt")
    assert dx.load(tmp_path / "x.json").devices.uuid["GPU0"].count("1111aaaa") == 0
    status, said = command_line(
        "diff", "--json", FOLDER / "h100-list.txt", FOLDER / "pair-list.txt"
    )
    assert (status, {row["field"] for row in json.loads(said)}) == (1, {"device", "name"})


def test_the_magics(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer")
    shown = kernel.run(f"%%gpu_paste -o theirs\n{SAMPLES['pair-topo.txt']}").shown("text/plain")
    assert shown[0].startswith("Pasted nvidia-smi topo -m")
    assert (
        "line 4: it is cut short"
        in kernel.attempt("%%gpu_paste\n GPU0 GPU1\nGPU0 X PIX\nGPU1 PIX").stderr
    )
    assert "NV1" in kernel.run("%gpu diff theirs dgx1-v100").shown("text/html")[0]
    assert "Name two" in kernel.attempt("%gpu diff").stderr


def test_the_paste_box_and_the_upload_button():
    explorer = dx.explore(dx.demo("h100"))
    box, show = views.find(explorer, w.Textarea), views.find(explorer, w.Button, "Show")
    box.value = SAMPLES["pair-topo.txt"][:80]
    show.click()
    assert "it is cut short" in views.markup(explorer)
    assert (len(box.value), explorer.snapshot().source) == (80, "Demo h100 (recorded)")
    box.value = SAMPLES["pair-topo.txt"]
    show.click()
    assert "GPU0 → NIC0" in views.markup(views.tab(explorer, "Peers"))
    files = [
        {
            "name": name,
            "type": "",
            "size": 0,
            "last_modified": datetime.now(UTC),
            "content": memoryview(SAMPLES[name].encode("utf-16")),
        }
        for name in ("pair-table.txt", "pair-list.txt")
    ]
    views.find(explorer, w.FileUpload).value = files
    assert (
        explorer.snapshot().source
        == "File pair-table.txt, pair-list.txt, from nvidia-smi, nvidia-smi -L"
    )
    assert "An update failed" not in views.markup(explorer)
    explorer.close()


def test_a_diff_reads_in_ranges_and_units_with_a_fields_rows_together():
    rows = [
        line.split()
        for line in repr(dx.diff(*map(dx.demo, ("dgx1-v100", "hgx-h100")))).splitlines()
    ]
    assert ["device", "GPU0–GPU7", "power", "limit", "300", "W", "700", "W"] in rows
    first, second = (n for n, row in enumerate(rows) if row[2:4] == ["cpu", "affinity"])
    assert (rows[first][1], rows[second][1], second - first) == ("GPU0–GPU3", "GPU4–GPU7", 1)
