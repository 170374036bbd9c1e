"""The docs' links lead somewhere, and the docstrings' examples hold."""

import doctest
import inspect
import re

import pytest

import devexplorer as dx
from devexplorer.api.doctor import Findings
from devexplorer.api.locate import Location
from devexplorer.api.recording import Recording
from devexplorer.widgets.explorer import Explorer
from tests.support.samples import PAGES
from tests.support.simulated import ROOT

RESULTS = {"recording": Recording, "doctor": Findings, "explore": Explorer, "locate": Location}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_a_pages_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", dx.__all__)
def test_each_public_name_has_an_example_that_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(dx, name)
    runner = doctest.DocTestRunner()
    finder = doctest.DocTestFinder()
    for owner in (public, RESULTS[name]) if name in RESULTS else (public,):
        for test in finder.find(owner, name, inspect.getmodule(owner), globs={"dx": dx}):
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
    assert f"dx.{name}" in (ROOT / "docs/reference.md").read_text()


def test_each_public_member_has_an_example():
    members = [getattr(dx.actions, name) for name in dx.actions.__all__]
    for kind in (dx.Snapshot, *RESULTS.values()):
        public = (member for name, member in vars(kind).items() if not name.startswith("_"))
        members += [m for m in public if inspect.isfunction(m) or isinstance(m, property)]
    assert [member for member in members if ">>>" not in member.__doc__] == []
