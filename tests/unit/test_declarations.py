"""Everything that must be declared once is, so that nothing new fails in silence."""

import inspect
import re
from dataclasses import fields, is_dataclass

import pytest
from jinja2 import Environment

from devexplorer.frameworks import guard
from devexplorer.frameworks.base import Adapter
from devexplorer.magics.commands import COMMANDS
from devexplorer.magics.machine_commands import PASTE
from devexplorer.model.fields import Origin, leaf_types, marked, origins, privacy
from devexplorer.model.records import GPM_FIELDS, Device, Host, Link, Machine, Telemetry
from devexplorer.query.nvml import gpm
from devexplorer.query.nvml.fields import FIELDS
from devexplorer.render.html import templating
from tests.support.simulated import ROOT


def records_in(kind):
    inner = (each for field in fields(kind) for each in leaf_types(field.type))
    return {kind}.union(*map(records_in, filter(is_dataclass, inner)))


@pytest.mark.parametrize("kind", sorted(records_in(Machine), key=str), ids=lambda k: k.__name__)
def test_each_text_field_says_whether_it_identifies_someone(kind):
    texts = [field.name for field in fields(kind) if str in leaf_types(field.type)]
    undecided = [name for name in texts if privacy(kind, name) is None]
    assert not undecided, "use one of the aliases in model/fields.py in place of `str`"


@pytest.mark.parametrize(
    "kind", [Machine, Host, Device, Telemetry, Link], ids=lambda kind: kind.__name__
)
def test_each_joined_field_says_where_it_comes_from(kind):
    assert [field.name for field in fields(kind) if not origins(kind, field.name)] == []


def test_what_comes_from_nvml_or_gpm_is_read():
    rows = {"smi_index", *(field.name for field in FIELDS)}  # the first is its place in the list
    assert {*marked(Device, Origin.NVML), *marked(Telemetry, Origin.NVML)} <= rows
    assert set(GPM_FIELDS) == set(gpm._METRICS)


def test_each_method_of_an_adapter_is_guarded_or_an_explicit_change():
    methods = {name for name, member in vars(Adapter).items() if inspect.isfunction(member)}
    changes = {"plan_cache", "set_device", "set_stream", "drop_training_state"}
    assert methods - changes - {"__init__", "place"} == set(guard.SUBJECTS)


def test_templates_are_given_no_function_to_call():
    ours = templating._environment().globals.keys() - Environment().globals.keys()
    assert [
        name for name in ours if not isinstance(templating._environment().globals[name], str)
    ] == []


def test_each_option_of_a_magic_has_its_help_shown():
    for name, command in {**COMMANDS, "paste": PASTE}.items():
        lines = command.help(name).splitlines()[1:]
        for option, line in zip(command.options, lines, strict=True):
            assert len(option.help.split()) > 2
            assert line.endswith(option.help)
            assert (option.name if option.is_flag else option.value) in line


def test_the_files_that_contributing_names_exist():
    page = (ROOT / "CONTRIBUTING.md").read_text()
    paths = re.findall(r"`([\w.-]*/[\w./*-]*)`", page)
    folders = (ROOT, ROOT / "devexplorer", ROOT / "devexplorer/query", ROOT / "tests")
    assert len(paths) > 40
    assert [p for p in paths if not any(any(f.glob(p.rstrip("/"))) for f in folders)] == []


def test_no_pattern_repeats_a_group_possessively():
    """Before Python 3.11.5, as on Debian 12, `(?:a|b)*+` matches wrongly. Write `(?>(?:a|b)*)`."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[0-9,]+\}+)\+")
    sources = sorted(ROOT.glob("devexplorer/**/*.py"))
    assert [file.name for file in sources if possessive.search(file.read_text("utf-8"))] == []
