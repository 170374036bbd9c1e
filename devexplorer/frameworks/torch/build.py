"""What an installed PyTorch was built with, read from its files."""

import re
from pathlib import Path

from devexplorer.frameworks.installed import distributions, first_match
from devexplorer.model.setup import Framework
from devexplorer.resolver.files import text_of


def read_build(package: Path) -> Framework:
    about = text_of(package / "version.py")
    version, cuda, hip, xpu = (
        first_match(rf"""^{name}\b[^=\n]*= *['"](.+)['"]""", about)
        for name in ("__version__", "cuda", "hip", "xpu")
    )
    needs = "".join(
        text_of(info / "METADATA") for *_, info in distributions([package.parent], "torch")
    )
    settings = dict(
        re.findall(r'\{"(\w+)", "(.+)"\}', text_of(package / "include/caffe2/core/macros.h"))
    )
    targets = re.findall(
        r"code=((?:sm|compute)_\w+)", text_of(package / "include/ATen/cuda/CUDAConfig.h")
    )
    return Framework(
        "torch",
        version,
        backend="cuda" if cuda else "rocm" if hip else "xpu" if xpu else version and "cpu",
        cuda_version=cuda,
        hip_version=hip,
        cudnn_version=settings.get("CUDNN_VERSION")
        or first_match(r"nvidia-cudnn-cu\d+ ?\(?==([\d.]+)", needs),
        nccl_version=first_match(r"nvidia-nccl-cu\d+ ?\(?==([\d.]+)", needs),
        architectures=tuple(targets),
        configuration=", ".join(f"{k}={v}" for k, v in settings.items() if k != "CXX_FLAGS")
        or None,
    )
