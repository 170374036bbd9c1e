"""No secret in a record gets into a file, a view or the command line's output."""

import re
from contextlib import closing
from dataclasses import fields, is_dataclass, replace

import ipywidgets
import pytest

import devexplorer as dx
from devexplorer import log
from devexplorer.api.snapshot import machine_of
from devexplorer.cli import main
from devexplorer.model.cleaning import cleaned
from devexplorer.model.fields import Mark, Privacy, marked, privacy
from devexplorer.model.gpu_errors import GpuError, MisplacedTensor
from devexplorer.model.lines import LineTime
from devexplorer.model.profile import Profile
from devexplorer.model.records import Worker
from tests.support import fleets
from tests.support.samples import edited, with_profile
from tests.support.secrets import HUGGING_FACE, PASSWORD, WANDB, has_leaked, whole_file, without_ids

COMMAND = f"python serve.py {PASSWORD}"


@pytest.fixture
def old_file(tmp_path):
    """A file from a release that kept secrets."""

    def first(**changes):
        return lambda rows: (replace(rows[0], **changes), *rows[1:])

    tensor = MisplacedTensor(f"cache[{HUGGING_FACE!r}]", "cpu", "cuda:0", "array", 1)
    line = LineTime("In[1]", 1, f"%env WANDB_API_KEY={PASSWORD}", 1)
    snapshot = edited(
        dx.demo("h100"),
        hosts=first(visible_devices=f"7 # {HUGGING_FACE}"),
        processes=first(command=COMMAND),
        holders=first(path=f"runs[{WANDB!r}]"),
        streams=first(names=(f"streams[{HUGGING_FACE!r}]",)),
        cells=first(source=f"login({PASSWORD!r})"),
        unavailable=first(reason=f"OSError: {WANDB} was refused"),
        profiles=lambda _: (Profile(), Profile(lines=(line,))),
        errors=lambda _: (GpuError("device mismatch", misplaced=(tensor,)),),
    )
    (path := tmp_path / "old.json").write_text(whole_file(machine_of(snapshot)))
    return path


def without_pictures(text):
    return re.sub(r'base64,[^"]*', "", text)


def test_an_old_file_opens_whole(old_file):
    snapshot = dx.load(old_file)
    assert snapshot.processes.command[0] == COMMAND
    assert WANDB in snapshot.holders.path[0]


@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize("suffix", ["json", "html"])
def test_no_file_has_a_secret(suffix, redact, old_file, tmp_path):
    other = dx.demo("hgx-h100").save(tmp_path / "other.json")
    for snapshot in (dx.load(old_file), dx.load(old_file, other)):
        text = snapshot.save(tmp_path / f"new.{suffix}", redact=redact).read_text()
        assert "runs[" in text
        assert ("python serve.py" in text) != redact
        assert not has_leaked(without_pictures(text))


def test_no_view_has_a_secret(old_file):
    snapshot = dx.load(old_file)
    table = dx.diff(snapshot, dx.demo("h100"))
    for view in (repr(snapshot), snapshot._repr_html_(), repr(table), table._repr_html_()):
        assert "hf_***" in view
        assert not has_leaked(without_pictures(view))


def test_the_explorer_s_state_has_no_secret(old_file):
    before = set(ipywidgets.Widget.get_manager_state()["state"])
    snapshot = dx.load(old_file)
    with closing(dx.explore(snapshot)):
        widgets = ipywidgets.Widget.get_manager_state()["state"]
        state = repr([its for key, its in widgets.items() if key not in before])
    assert "hf_***" in state
    assert not has_leaked(without_ids(without_pictures(state)))
    assert WANDB in snapshot.holders.path[0]


def test_an_old_recording_s_findings_and_plots_have_no_secret(tmp_path):
    def loaded(name, **changes):
        machine = dx.recording(name)._machine
        tables = {key: change(getattr(machine.profile, key)) for key, change in changes.items()}
        (path := tmp_path / f"{name}.json").write_text(whole_file(with_profile(machine, **tables)))
        return dx.recording(path)

    def each(**changes):
        return lambda rows: tuple(replace(row, **changes) for row in rows)

    in_a_file = each(file=f"{HUGGING_FACE}/train.py")
    slow = loaded("slow-input", lines=in_a_file, stalls=in_a_file)
    assert slow.findings[0].file == "hf_***/train.py"
    assert HUGGING_FACE in slow.lines.file[0]
    axes = loaded("streams", lanes=each(name=HUGGING_FACE)).plot_trace().axes[0]
    assert "hf_***" in axes.get_yticklabels()[0].get_text()


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("", "python serve.py"),
        ("--json", "login('***')"),
        ("doctor", "cache['hf_***']"),
        ("doctor --json", "cache['hf_***']"),
        ("doctor --markdown", "cache['key1']"),
        ("diff --demo h100", "7 # hf_***"),
        ("diff --demo h100 --json", "7 # hf_***"),
    ],
)
def test_no_command_prints_a_secret(words, kept, old_file, capsys):
    main([*words.split(), str(old_file)])
    printed = capsys.readouterr().out
    assert kept in printed
    assert not has_leaked(printed)


def planted(record):
    """The record with a token in every text from outside, at any depth."""

    def plant(value, how):
        if isinstance(value, tuple):
            return tuple(plant(item, how) for item in value)
        if isinstance(value, str) and how not in (None, Privacy.KEYWORD):
            return f"{value} {HUGGING_FACE}"
        return planted(value) if is_dataclass(value) else value

    kind = type(record)
    names = {field.name for field in fields(kind)} - set(marked(kind, Mark.DEVICE_ID))
    return replace(record, **{n: plant(getattr(record, n), privacy(kind, n)) for n in names})


def samples():
    recordings = (dx.recording(name).snapshot for name in ("peak", "slow-input", "streams"))
    cluster = edited(fleets.fleet(2), workers=lambda _: (Worker("w", "node000", problem="no"),))
    return map(machine_of, (*map(dx.demo, dx.demos()), *recordings, cluster))


def test_every_field_is_cleaned_as_it_declares():
    for machine in map(planted, samples()):
        assert has_leaked(repr(machine))
        assert not has_leaked(repr(cleaned(machine)))


def test_records_without_secrets_are_left_as_they_are():
    for machine in samples():
        assert cleaned(machine) is machine


def test_the_log_masks_a_traceback(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv(log.VARIABLE, str(tmp_path / "log"))
        log.caught(KeyError(HUGGING_FACE), "reading")
    assert log.file_handler() is None
    assert "KeyError: 'hf_***'" in (tmp_path / "log").read_text()
