"""What a driver version and a GPU's name imply."""

import pytest

import devexplorer as dx
from devexplorer.analysis.hardware_facts import capability_of, driver_cuda_version
from devexplorer.analysis.support import numbers
from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Device, Host


def gpu(name, **fields):
    return Device("GPU0", "GPU0", name=name, **fields)


@pytest.mark.parametrize(
    ("driver", "cuda"),
    [
        ("410.104", (10, 0)),
        ("470.223.02", (11, 4)),
        ("525.60.13", (12, 0)),
        ("551.86", (12, 4)),
        ("580.65.06", (13, 0)),
        ("990.1", ()),
        ("6.8.5", ()),
        (None, ()),
    ],
)
def test_the_cuda_version_is_inferred_from_the_driver_branch(driver, cuda):
    assert driver_cuda_version(Host("", driver)) == cuda


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce RTX 5090 D", (12, 0)),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", (12, 0)),
        ("NVIDIA RTX 5000 Ada Generation", (8, 9)),
        ("NVIDIA RTX A5000", (8, 6)),
        ("Quadro RTX 5000", (7, 5)),
        ("NVIDIA GeForce RTX 2050", (8, 6)),
        ("NVIDIA GeForce RTX 2080Ti", (7, 5)),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", (8, 0)),
        ("NVIDIA A10G", (8, 6)),
        ("NVIDIA GH200 480GB", (9, 0)),
        ("NVIDIA GB10", (12, 1)),
        ("Tesla P100-PCIE-16GB", (6, 0)),
        ("Quadro P1000", (6, 1)),
        ("GeForce GTX TITAN X", (5, 2)),
        ("TITAN X (Pascal)", (6, 1)),
        ("GeForce GTX 960M", (5, 0)),
        ("Tesla K80", (3, 7)),
        ("Tesla V100-SXM2...", (7, 0)),
        ("NVIDIA A10...", ()),
        ("NVIDIA GeForce ...", ()),
        ("Graphics Device", ()),
        (None, ()),
    ],
)
def test_the_capability_is_inferred_from_the_name(name, capability):
    assert capability_of(gpu(name)) == capability


def test_what_is_reported_comes_first():
    assert driver_cuda_version(Host("", "470.82.01", "12.2")) == (12, 2)
    assert capability_of(gpu("Tesla T4", compute_capability="8.0")) == (8, 0)
    assert capability_of(gpu("AMD A10", backend="rocm", compute_capability="gfx90a")) == ()


@pytest.mark.parametrize("demo", ["h100", "dgx1-v100", "pcie-mig"])
def test_the_names_agree_with_the_demos(demo):
    for device in machine_of(dx.demo(demo)).devices:
        assert capability_of(gpu(device.name)) == numbers(device.compute_capability)
