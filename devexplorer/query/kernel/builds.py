"""What each installed framework was built with, read from its files: importing one may fail."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from devexplorer.model.setup import Framework
from devexplorer.query.common.files import text_of


def installed_frameworks() -> tuple[Framework, ...]:
    found = _on_disk(tuple((folder, _changed_at(folder)) for folder in site_folders()))
    return tuple(
        replace(build, imported=sys.modules.get(build.name) is not None) for build in found
    )


def has_sycl() -> bool:
    return any(os.path.isfile(os.path.join(site, "dpctl/__init__.py")) for site in site_folders())


def site_folders() -> list[str]:
    return [
        os.path.abspath(entry)
        for entry in sys.path
        if isinstance(entry, str) and os.path.isabs(entry)
    ]


def _changed_at(folder: str) -> float:
    try:
        return os.stat(folder).st_mtime
    except OSError:
        return 0


@lru_cache(maxsize=1)
def _on_disk(stamped: tuple[tuple[str, float], ...]) -> tuple[Framework, ...]:
    """Read again only when pip has changed a folder."""
    folders = [Path(folder) for folder, _ in stamped]
    found = []
    for name, read in _READERS.items():
        packages = (folder / name for folder in folders)
        if package := next((p for p in packages if os.path.isfile(p / "__init__.py")), None):
            found.append(read(package, folders))
    return tuple(found)


def _first(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def _distributions(folders: list[Path], pattern: str) -> Iterator[tuple[str, str, Path]]:
    for folder in folders:
        for info in folder.glob(f"{pattern}-[0-9]*.dist-info"):
            name, _, version = info.stem.partition("-")
            yield name, version, info


def _torch(package: Path, _folders: list[Path]) -> Framework:
    about = text_of(package / "version.py")
    version, cuda, hip, xpu = (
        _first(rf"""^{name}\b[^=\n]*= *['"](.+)['"]""", about)
        for name in ("__version__", "cuda", "hip", "xpu")
    )
    needs = "".join(
        text_of(info / "METADATA") for *_, info in _distributions([package.parent], "torch")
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
        or _first(r"nvidia-cudnn-cu\d+ ?\(?==([\d.]+)", needs),
        nccl_version=_first(r"nvidia-nccl-cu\d+ ?\(?==([\d.]+)", needs),
        architectures=tuple(targets),
        configuration=", ".join(f"{k}={v}" for k, v in settings.items() if k != "CXX_FLAGS")
        or None,
    )


def _cupy(package: Path, _folders: list[Path]) -> Framework:
    name, version, _ = next(_distributions([package.parent], "cupy*"), ("", None, None))
    major = _first(r"cuda(\d\d)", name)
    return Framework(
        "cupy", version, backend="rocm" if "rocm" in name else "cuda", cuda_version=major
    )


def _jax(package: Path, folders: list[Path]) -> Framework:
    _, version, _ = next(_distributions([package.parent], "jax"), ("", None, None))
    plugins = " ".join(name for name, *_ in _distributions(folders, "jax_*_plugin"))
    major = min(re.findall(r"cuda(\d\d)", plugins), default=None)
    from_conda = os.path.isdir(Path(sys.prefix, "conda-meta"))  # whose builds need no plugin
    backend = "cuda" if major else "rocm" if "rocm" in plugins else None if from_conda else "cpu"
    return Framework("jax", version, backend=backend, cuda_version=major)


def _tensorflow(package: Path, _folders: list[Path]) -> Framework:
    about = text_of(package / "python/platform/build_info.py")
    _, version, _ = next(_distributions([package.parent], "tensorflow"), ("", None, None))
    cuda, cudnn = (
        _first(rf"'{name}_version'[,:] *'([\d.]+)'", about) for name in ("cuda", "cudnn")
    )
    backend = "cuda" if cuda else "cpu" if about else None
    return Framework("tensorflow", version, backend=backend, cuda_version=cuda, cudnn_version=cudnn)


_READERS: dict[str, Callable[[Path, list[Path]], Framework]] = {
    "torch": _torch,
    "cupy": _cupy,
    "jax": _jax,
    "tensorflow": _tensorflow,
}
