"""The command line's errors and its `lab` command."""

import sys

import pytest

from devexplorer.cli import main


def test_errors_are_one_line_and_status_2(capsys):
    assert main(["absent\x1b.json"]) == 2
    error = capsys.readouterr().err
    assert error.startswith("devexplorer: ")
    assert r"absent\x1b.json" in error
    assert error.count("\n") == 1


def test_lab_copies_the_tour_once(tmp_path, monkeypatch):
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["devexplorer"])
    monkeypatch.setattr("runpy.run_module", lambda name, **_: started.append([name, *sys.argv[1:]]))
    main(["lab", "--no-browser"])
    tour = tmp_path / "devexplorer-tour.ipynb"
    assert "%load_ext devexplorer" in tour.read_text()
    tour.write_text("my edits")
    main(["lab"])
    assert tour.read_text() == "my edits"
    assert started[0] == ["jupyterlab", tour.name, "--no-browser"]


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("docter", "`devexplorer doctor`"),
        ("--demo h100 doctor", "`devexplorer doctor`"),
        ("help", "`devexplorer --help`"),
        ("demo h100", "`devexplorer --demo NAME`"),
        ("save.json", "save.json"),
    ],
)
def test_a_mistyped_command_is_not_taken_for_a_file(words, hint, capsys):
    assert main(words.split()) == 2
    error = capsys.readouterr().err
    assert hint in error
    assert ("`devexplorer " in error, "options" in error) == ("`" in hint, words.startswith("--"))
