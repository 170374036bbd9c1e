"""Whether a process under WSL is in a container."""

import pytest

from devexplorer.query.nvml import system


@pytest.mark.parametrize(
    ("files", "container"),
    [
        (["run/WSL/1_interop"], False),
        ([], False),
        ([".dockerenv", "run/WSL/1_interop"], False),
        ([".dockerenv"], True),
        (["run/.containerenv"], True),
    ],
    ids=["a distribution", "without interop", "imported from an image", "Docker Desktop", "Podman"],
)
def test_a_pid_namespace_alone_is_no_container_there(files, container, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "in_container", lambda: True)
    release = "proc/sys/kernel/osrelease"
    for name in (release, *files):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("5.15-microsoft-standard-WSL2" * (name == release))
    found = system.read_system(tmp_path)
    assert (found.wsl, found.container) == (True, container)
