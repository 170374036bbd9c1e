"""The docs' links lead somewhere, and the docstrings' examples hold."""

import doctest
import inspect
import re

import pytest

import devexplorer as dx
from tests.support.samples import PAGES
from tests.support.simulated import ROOT

TYPES = [kind for name in dx.__all__ if inspect.isclass(kind := getattr(dx, name))]
WITH_A_CLUSTER = ("gather", "Snapshot")  # whose examples start Dask
NAMES = [pytest.param(n, marks=pytest.mark.slow) if n in WITH_A_CLUSTER else n for n in dx.__all__]


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_a_pages_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", NAMES)
def test_each_public_name_has_an_example_that_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(dx, name)
    runner = doctest.DocTestRunner()
    finder = doctest.DocTestFinder()
    for test in finder.find(public, name, inspect.getmodule(public), globs={"dx": dx}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
    assert f"dx.{name}" in (ROOT / "docs/reference.md").read_text()


def test_each_public_member_has_an_example():
    members = [getattr(dx.actions, name) for name in dx.actions.__all__]
    for kind in TYPES:
        public = (member for name, member in vars(kind).items() if not name.startswith("_"))
        members += [m for m in public if inspect.isfunction(m) or isinstance(m, property)]
    assert [member for member in members if ">>>" not in member.__doc__] == []


def test_every_type_that_a_public_function_returns_is_public():
    for name in dx.__all__:
        if inspect.isfunction(function := getattr(dx, name)):
            returned = function.__annotations__["return"]
            if inspect.isclass(returned) and returned.__module__.startswith("devexplorer"):
                assert getattr(dx, returned.__name__) is returned
    assert type(dx.doctor(dx.demo("pcie-mig"))[0]) is dx.Finding
    assert type(dx.recording("spin").readings["GPU0"]) is dx.Reading
