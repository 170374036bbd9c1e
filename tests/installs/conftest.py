import pytest


@pytest.fixture(autouse=True)
def compile_only_what_is_imported(monkeypatch):
    """Otherwise pip spends most of an install compiling modules that no test uses."""
    monkeypatch.setenv("PIP_COMPILE", "0")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
