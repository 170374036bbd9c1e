"""Saving, loading and the demos."""

import json
import os
import random

import pandas as pd
import pytest

import devexplorer as dx
from tests.support.samples import DATA
from tests.support.views import LATER_TABLES, TABLES


@pytest.mark.parametrize("name", dx.demos())
def test_a_saved_demo_loads_whole_and_still_says_demo(name, tmp_path):
    original = dx.demo(name)
    loaded = dx.load(original.save(tmp_path / "copy.json"))
    for table in (*TABLES, *LATER_TABLES):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(original, table))
    pd.testing.assert_frame_equal(loaded.peers("link"), original.peers("link"))
    label = f"Demo {name} ({'recorded' if name == 'h100' else 'modelled'})"
    for view in (repr(loaded), loaded._repr_html_(), loaded.plot_peers().get_suptitle()):
        assert f"File copy.json, {label}" in view
    totals = original.memory.groupby("device", sort=False)["bytes"].sum()
    assert list(totals) == list(original.devices.memory_total_bytes)


def test_the_demos_are_the_machines_they_claim():
    assert dx.demos() == ["h100", "dgx1-v100", "h100-x4", "hgx-h100", "max-1550", "pcie-mig"]
    mesh = dx.demo("dgx1-v100").peers("link")
    assert mesh.equals(mesh.T)
    for _, row in mesh.iterrows():  # six NVLinks to a V100
        assert sorted(row) == ["NV1", "NV1", "NV2", "NV2", "SYS", "SYS", "SYS", "X"]
    switched = dx.demo("hgx-h100").peers("link")
    assert list(switched.loc["GPU1", ["GPU7", "NIC0", "NIC1", "NIC4"]]) == [
        "NV18",
        "NODE",
        "PIX",
        "SYS",
    ]
    assert (dx.demo("pcie-mig").devices.kind == "mig").sum() == 3
    h100 = dx.demo("h100")
    assert h100.samples.utilization_percent.nunique() > 3
    assert {"busy", "idle"} == set(h100.streams.state)


def test_a_snapshot_cannot_be_changed_through_its_tables():
    snapshot = dx.demo("h100")
    table = snapshot.devices
    table["name"] = "other"
    assert "other" not in set(snapshot.devices["name"])


def test_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    (path := tmp_path / "kept.json").write_text("precious")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(dx.DevExplorerError, match="no space left"):
        dx.demo().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_saving_keeps_a_files_mode_and_links(tmp_path):
    (real := tmp_path / "real.json").touch(0o600)
    (link := tmp_path / "link.json").symlink_to(real)
    dx.demo().save(link)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert len(dx.load(real).devices) == 1


def test_bad_arguments_name_the_cause(tmp_path):
    attempts = {
        "notebook.ipynb.*json or .html": lambda: dx.demo().save(tmp_path / "notebook.ipynb"),
        "Cannot write .*no such file": lambda: dx.demo().save(tmp_path / "absent/x.json"),
        "Cannot read .*no such file": lambda: dx.load(tmp_path / "absent.json"),
        "Cannot read .*is a directory": lambda: dx.load(tmp_path),
        "Expected the path": lambda: dx.load(3),
        "at least one file": dx.load,
        r"dx.recording\('fast'\)": lambda: dx.demo("fast"),
        "Did you mean 'dgx1-v100'": lambda: dx.demo("dgx-v100"),
        "Choose from: link, access, atomics": lambda: dx.demo().peers("speed"),
        "Expected a Snapshot, not str": lambda: dx.explore("h100"),
    }
    for message, attempt in attempts.items():
        with pytest.raises(dx.DevExplorerError, match=message):
            attempt()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is not a devexplorer snapshot"),
        (lambda text: "[" * 100_000, "is not a devexplorer snapshot"),
        (lambda text: text[:2000], "is damaged: .*line"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (
            lambda text: text.replace('"ordinal": 0', '"ordinal": "0"'),
            r"devices\[0\].ordinal should be",
        ),
        (lambda text: text.replace('"peer": "GPU2"', '"peer": "GPU9"'), "unknown device 'GPU9'"),
        (lambda text: text.replace('"label": "GPU2"', '"label": "GPU0"'), "label 'GPU0' twice"),
    ],
)
def test_a_damaged_file_names_the_damage(damage, message, tmp_path):
    (path := tmp_path / "x.json").write_text(damage((DATA / "snapshot-v1.json").read_text()))
    with pytest.raises(dx.DevExplorerError, match=message):
        dx.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows(encoding, tmp_path):
    text = (DATA / "snapshot-v1.json").read_text()
    (path := tmp_path / "x.json").write_text(text, encoding, newline="\r\n")
    assert dx.load(path).devices.equals(dx.load(DATA / "snapshot-v1.json").devices)


@pytest.mark.parametrize("seed", range(4))
def test_any_edit_is_refused_or_shown(seed, tmp_path):
    chance, path, shown = random.Random(seed), tmp_path / "x.json", 0
    junk = [None, -1, 0, 2**62, 2**70, 1e300, True, "", "<b>", "\ud800", [], {}, "GPU0"]
    for _ in range(40):
        content = json.loads((DATA / "snapshot-v1.json").read_text())
        holder = content
        while True:
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list) and chance.random() < 0.9):
                break
            holder = holder[key]
        holder[key] = chance.choice(junk)
        path.write_text(json.dumps(content))
        try:
            snapshot = dx.load(path)
        except dx.DevExplorerError:
            continue
        shown += 1
        for table in TABLES:
            getattr(snapshot, table)
        (repr(snapshot) + snapshot._repr_html_()).encode()
        dx.explore(snapshot).close()
    assert 0 < shown < 40


def with_devices(count, path):
    document = json.loads(dx.demo("h100").save(path).read_text())
    document["devices"] += [{"id": f"G{n}", "label": f"G{n}"} for n in range(count - 1)]
    document["links"] = [{"device": "G1", "peer": "G2", "kind": "NV4"}]
    path.write_text(json.dumps(document))
    return path


def test_a_file_has_a_limit_on_devices_and_no_view_draws_all_their_pairs(tmp_path):
    with pytest.raises(
        dx.DevExplorerError, match="has 5,000 devices on one host, and the limit is 4,096"
    ):
        dx.load(with_devices(5000, tmp_path / "huge.json"))
    large = dx.load(with_devices(300, tmp_path / "large.json"))
    for view in (repr(large), large._repr_html_(), large.save(tmp_path / "x.html").read_text()):
        assert "300 devices are too many" in view
    assert large.peers("link").loc["G1", "G2"] == "NV4"


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "kept.json").write_text("precious")
    path.chmod(0o444)
    with pytest.raises(dx.DevExplorerError, match=r"the file is read-only\. Nothing was changed"):
        dx.demo().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_a_recording_can_be_redacted(tmp_path):
    recording = dx.recording("streams")
    (uuid,) = recording.snapshot.devices.uuid
    path = recording.save(tmp_path / "run.json", redact=True)
    assert uuid not in path.read_text()
    assert dx.recording(path).lanes.equals(recording.lanes)


def test_a_files_escapes_stay_text_in_errors(tmp_path):
    text = dx.demo("h100").save(tmp_path / "x.json").read_text()
    for name in ('"label": "GPU0', '"name": "demo-h100'):
        text = text.replace(name, name + "\\u001b[2J")
    snapshot = dx.parse(text)
    for fail in (lambda: dx.device("GPU7", snapshot), lambda: snapshot.host("other")):
        with pytest.raises(dx.DevExplorerError, match=r"\\x1b\[2J") as raised:
            fail()
        assert "\x1b" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_snapshot_opens_in_any_unicode_encoding(encoding, tmp_path):
    path = dx.demo("h100").save(tmp_path / "x.json")
    path.write_bytes(path.read_text().encode(encoding))
    assert dx.load(path).devices.equals(dx.demo("h100").devices)
