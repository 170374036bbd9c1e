"""The doctor's data that comes from a notebook's cells."""

import re

import pytest

import devexplorer as dx
from tests.support.samples import write


@pytest.fixture
def broken_torch(sim):
    """A CUDA 13 build of torch for Hopper, whose import fails."""
    files = {
        "torch/__init__.py": "raise ImportError('undefined symbol: __nvJitLinkComplete_13_0')",
        "torch/version.py": (
            "__version__ = '2.11.0+cu130'\ncuda: Optional[str] = '13.0'\nhip = None"
        ),
        "torch/include/ATen/cuda/CUDAConfig.h": (
            '#define NVCC_FLAGS_EXTRA "arch=compute_90,code=sm_90"'
        ),
        "torch-2.11.0.dist-info/METADATA": "Requires-Dist: nvidia-cudnn-cu13==9.19.0.56; linux",
        "nvidia/cu13/lib/libnvJitLink.so.13": "",
    }
    write(sim.folder / "site-packages", files)
    write(sim.folder, {"cuda/libnvJitLink.so.13": ""})
    sim.environment["PYTHONPATH"] += f":{sim.folder / 'site-packages'}"
    sim.environment["LD_LIBRARY_PATH"] += f":{sim.folder / 'cuda'}"
    return sim


def test_builds_are_read_without_importing_them(broken_torch, start_kernel):
    kernel = start_kernel(broken_torch.configure(cuda=12040))
    assert "undefined symbol" in kernel.attempt("import torch").error
    errors = kernel.value("[f.code for f in dx.doctor() if f.severity != 'info']")
    assert errors[:3] == ["mixed-libraries", "driver-too-old", "no-kernel-image"]
    build = kernel.value(
        "dx.snapshot().frameworks.set_index('name').loc['torch'].dropna().to_dict()"
    )
    assert build == {
        "version": "2.11.0+cu130",
        "imported": False,
        "backend": "cuda",
        "cuda_version": "13.0",
        "cudnn_version": "9.19.0.56",
        "architectures": "sm_90",
    }


def test_the_cell_that_made_forking_unsafe_is_named(sim, start_kernel):
    write(
        sim.folder, {"eager.py": "import ctypes, colorsys; ctypes.CDLL('libcuda.so.1').cuInit(0)"}
    )
    kernel = start_kernel(sim.configure(gpus=2))
    kernel.run(f"%load_ext devexplorer\nimport os, sys; sys.path.append({str(sim.folder)!r})")
    kernel.run("import ctypes; driver = ctypes.CDLL('libcuda.so.1'); before = set(sys.modules)")
    kernel.run("import eager")
    assert set(kernel.value("list(set(sys.modules) - before)")) <= {"eager", "colorsys"}
    kernel.run("os.environ['CUDA_VISIBLE_DEVICES'] = '1'")
    report = kernel.run("%gpu doctor").shown("text/plain")[0]
    assert report.index("visible-devices-late") < report.index("fork-unsafe")
    assert re.search(r"(?s)\[fork-unsafe\].*cell\s+4\b.*\beager\b", report)
    cells = kernel.value("dx.snapshot().initialization.set_index('name').cell.dropna().to_dict()")
    assert cells == {"library mapped": 3, "driver initialised": 4}
    assert re.search(r"cell 4\b.*\beager\b", kernel.attempt("%gpu pick").stderr)
    assert kernel.value("os.environ['CUDA_VISIBLE_DEVICES']") == "1"

    @kernel.run
    def _():
        import os

        if (child := os.fork()) == 0:
            os._exit(7 * ("bad-fork" in [finding.code for finding in dx.doctor()]))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        assert "bad-fork" not in [finding.code for finding in dx.doctor()]
