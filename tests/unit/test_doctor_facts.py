"""The doctor's data, read from made-up system files."""

from devexplorer.query.common.libraries import libraries_among
from devexplorer.query.nvml.system import read_system
from devexplorer.resolver.loader import loaded_files
from tests.support.samples import write


def test_libraries_have_a_version_and_an_origin(tmp_path):
    site, conda = tmp_path / "env/lib/site-packages", tmp_path / "env"
    write(conda, {"conda-meta/history": ""})
    write(
        site,
        {
            "nvidia_cudnn_cu13-9.19.0.56.dist-info/RECORD": (
                "nvidia/cudnn/lib/libcudnn_ops.so.9,sha,1"
            )
        },
    )
    paths = [
        f"{site}/nvidia/cudnn/lib/libcudnn_ops.so.9",
        f"{site}/torch/lib/libcudart-d0da41ae.so.11.0",
        f"{conda}/lib/libmagma.so.2.8.0",
        "/usr/lib/libcuda.so.580.1 (deleted)",
        "/usr/lib/libcudaish.so.1",
    ]
    write(tmp_path, {"maps": "".join(f"7f00-7f01 r-xp 0 08:01 5    {path}\n" for path in paths)})
    found = [
        (lib.family, lib.version, lib.origin, lib.deleted)
        for lib in libraries_among(loaded_files(tmp_path / "maps"))
    ]
    assert found == [
        ("cuDNN", "9.19.0.56", "pip", False),
        ("driver", "580.1", "system", True),
        ("MAGMA", "2.8.0", "conda", False),
        ("runtime", "11.0", "pip", False),
    ]


def test_the_system_is_read_from_its_files(tmp_path):
    files = {
        "proc/driver/nvidia/version": (
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release"
        ),
        "proc/sys/kernel/osrelease": "5.15-microsoft-standard-WSL2",
        "dev/nvidiactl": "",
    }
    for slot, kind in enumerate(("0x030200", "0x040300")):  # a GPU and its sound device
        files |= {
            f"sys/bus/pci/devices/{slot}/vendor": "0x10de\n",
            f"sys/bus/pci/devices/{slot}/class": kind,
        }
    write(tmp_path, files)
    system = read_system(tmp_path)
    assert (system.pci_gpus, system.kernel_module, system.wsl) == (1, "580.178.04", True)
    assert (system.device_nodes, system.nodes_refused, system.imex_channels) == (True, False, 0)
