"""What redaction does to paths and keys, and that the doctor still finds the same."""

from dataclasses import replace

import pytest

import devexplorer as dx
from devexplorer.analysis.redaction import redacted
from devexplorer.api.snapshot import machine_of
from devexplorer.model.allocations import PeakPart
from devexplorer.model.lines import LineTime, Stall
from devexplorer.model.memory import Holder
from devexplorer.model.records import Process, Source
from devexplorer.model.setup import Setup
from tests.support.machines import (
    EXCLUSIVE,
    GPUS,
    HEALTHY,
    NO_CUDA,
    WSL,
    change,
    cudnn,
    visible,
)
from tests.support.samples import with_profile
from tests.unit.test_doctor import ALL_CASES


@pytest.mark.parametrize(
    ("user", "text", "expected"),
    [
        ("zebra", "/lustre/zebradata/lib", "/lustre/USERdata/lib"),
        ("zebra", "/lustre/OldZebra/lib", "/lustre/OldUSER/lib"),
        ("ada", "/opt/adapters/ada/lib", "/opt/adapters/USER/lib"),
        ("nvidia", "/usr/lib/libnvidia-ml.so.1", "/usr/lib/libnvidia-ml.so.1"),
        ("zebra", "/people/zebra/env/lib", "~/env/lib"),
        ("zebra", "/people/grace/env/lib", "/people/USER/env/lib"),
        ("zebra", "/scratch/grace/lib", "/scratch/USER/lib"),
        ("zebra", "/home2/grace/conda/env/lib", "~/env/lib"),
        ("zebra", "/nfs/users/grace/conda/lib", "/nfs~/lib"),
        ("zebra", r"C:\Users\Grace Hopper\env", r"~\env"),
        ("zebra", "https://bob:pw@host", "https://***@host"),
        ("zebra", "s3://key:a/b@c@host/x", "s3://***@host/x"),
        ("zebra", "https://host/model@v2", "https://host/model@v2"),
        ("zebra", "cache['https://bob:pw@host']", "cache['key1']"),
        ("zebra", "runs['acme'][3]['b'].loss['acme']", "runs['key1'][3]['key2'].loss['key1']"),
        ("zebra", """runs[(1, "it's")]""", "runs[(1, 'key1')]"),
        ("zebra", "getattr(heads, 'acme inc')", "getattr(heads, 'key1')"),
        ("zebra", "runs['acme']['ac…me'][0]", "runs['key1']['key2'…"),
        ("zebra", "runs[0].ne…me'][0]", "runs[0].ne…"),
        ("zebra", "sys.modules['plan'].CACHE['acme']", "sys.modules['plan'].CACHE['key1']"),
        ("zebra", "list(globals()['bert-base']['acme'])", "list(globals()['bert-base']['key1'])"),
        ("zebra", "net.sys.modules['acme']", "net.sys.modules['key1']"),
    ],
)
def test_a_text_loses_only_what_names_someone(user, text, expected):
    setup = Setup(text, user=user, home=f"/people/{user}")
    assert redacted(replace(HEALTHY, setup=setup)).setup.python == expected


@pytest.mark.parametrize("home", ["/root", "/opt/app", "/"])
def test_the_neighbors_of_a_services_home_are_not_people(home):
    setup = Setup("/opt/conda/bin/python", user="app", home=home)
    assert redacted(replace(HEALTHY, setup=setup)).setup.python == "/opt/conda/bin/python"


def test_source_files_get_stand_ins_that_keep_lines_and_stalls_together():
    files = ("/data/merger/plan.py", "In[3]", "/data/other/plan.py")
    shared = redacted(
        with_profile(
            HEALTHY,
            peak_parts=(PeakPart("GPU0", "other", 1, files[0], 1, "x = 1"),),
            lines=tuple(LineTime(file, 1, "x = 1") for file in files),
            stalls=(Stall("input", files[2], 1, 1.0),),
        )
    ).profile
    assert [row.file for row in (*shared.peak_parts, *shared.lines, *shared.stalls)] == [
        *("file1.py", "file1.py", "In[3]", "file2.py", "file2.py")
    ]
    assert {row.source for row in (*shared.peak_parts, *shared.lines)} == {None}


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("runs[4155550123]", "keys that are numbers"),
        ("heads.customer_acme.weight", "the keys of a ModuleDict or ParameterDict"),
        ("acme_merger.CACHE", "modules"),
    ],
)
def test_the_banner_owns_up_to_what_a_path_keeps(path, kind):
    holder = Holder("GPU0", path, "variable", path, 1, "torch")
    shared = redacted(replace(HEALTHY, holders=(holder,)))
    assert shared.holders[0].path == path
    assert kind in shared.source.description.partition("The rest is kept")[2]


def test_an_earlier_banner_is_replaced():
    earlier = "Made up. Redacted: names, paths and identifiers are stand-ins."
    banner = redacted(replace(HEALTHY, source=Source(description=earlier))).source.description
    assert banner.startswith("Made up. Redacted: the names of hosts")
    assert "stand-ins" not in banner


def misread(digit, length=36):
    """The second GPU's UUID without its prefix, which CUDA takes for the first GPU's number."""
    uuid = f"0b{digit}6ea9f-0e5f-4a6b-8c7d-9e0f1a2b3c4d"
    second = replace(GPUS[1], uuid=f"GPU-{uuid}", ordinal=None)
    return {"devices": (GPUS[0], second), **visible(uuid[:length], 0)}


MACHINES = [
    *(changes for case in ALL_CASES for changes in case[3:]),
    *(misread(digit, length) for digit in "abcdef" for length in (8, 13, 36)),
    cudnn(("/home/grace/old/lib", "9.1.0"), ("/home/grace/new/lib", "9.2.0")),
    cudnn(("/scratch/ada/lib", "9.1.0"), ("/scratch/grace/lib", "9.2.0")),
    {
        **EXCLUSIVE,
        "processes": (
            Process("GPU0", 5, "MPS", "this machine", "root", "/usr/bin/nvidia-cuda-mps-server -x"),
        ),
    },
    {
        **WSL,
        **NO_CUDA,
        **change("hosts", name="wsl"),
        **change("driver_files", path="/usr/lib/wsl/lib/libcuda.so.1"),
    },
]


@pytest.mark.parametrize("changes", MACHINES)
def test_the_doctor_finds_the_same_in_a_redacted_file(changes, tmp_path):
    original = dx.Snapshot(replace(HEALTHY, **changes))
    shared = dx.load(original.save(tmp_path / "machine.json", redact=True))
    before, after = ([(f.code, f.severity) for f in dx.doctor(s)] for s in (original, shared))
    assert after == before


def test_the_start_of_a_uuid_is_replaced_without_its_prefix_too():
    shared = redacted(replace(HEALTHY, **misread("a", 13)))
    assert "ea9f" not in shared.hosts[0].visible_devices
    assert shared.devices[1].uuid.startswith(f"GPU-{shared.hosts[0].visible_devices}")


@pytest.mark.parametrize("name", dx.demos())
def test_a_demo_s_properties_survive_redaction(name):
    machine = machine_of(dx.demo(name))
    pairs = zip(machine.properties, redacted(machine).properties, strict=True)
    assert {old.name for old, new in pairs if old != new} <= {"uuid", "serial_number"}
