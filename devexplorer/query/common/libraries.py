"""The CUDA libraries that this process has loaded. No library is called."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from devexplorer.model.setup import Library
from devexplorer.model.text import valid_text
from devexplorer.resolver.files import text_of
from devexplorer.resolver.loader import loaded_files

DRIVER = "driver"
NVML_FAMILY = "NVML"
# What a file's name starts with, after any "lib".
_FAMILIES = {
    "(nv)?cuda": DRIVER,
    "nvidia-ml|nvml": NVML_FAMILY,
    "cudart": "runtime",
    "nvrtc(-builtins)?": "NVRTC",
    "nvJitLink": "nvJitLink",
    "cublas(Lt)?": "cuBLAS",
    r"cudnn\w*": "cuDNN",
    "cufftw?": "cuFFT",
    "curand": "cuRAND",
    "cusolver(Mg)?": "cuSOLVER",
    "cusparse": "cuSPARSE",
    "cusparseLt": "cuSPARSELt",
    "cutensor(Mg)?": "cuTENSOR",
    "cufile": "cuFile",
    "cupti": "CUPTI",
    "nccl": "NCCL",
    r"nvshmem\w*": "NVSHMEM",
    r"nvinfer\w*": "TensorRT",
    "magma": "MAGMA",
    "MIOpen": "MIOpen",
    "amdhip64": "HIP",
}
# Wheels that bundle a library put a hash after its name.
_FILE = re.compile(r"lib(?P<name>[\w-]+?)(?:-[0-9a-f]{8})?(?:\.alt)?\.so(?:\.(?P<version>[\d.]+))?")
# The major version is in the name, as in cudnn_ops64_9.dll, or with a 0 in nvrtc64_120_0.dll.
_DLL = re.compile(r"(?i)(?P<name>[a-z_-]+?)(?:64)?(?:_(?P<version>1\d|\d+)[\d._]*)?(?:\.alt)?\.dll")
_DELETED = " (deleted)"


def mapped_libraries() -> tuple[Library, ...]:
    return libraries_among(loaded_files())


def libraries_among(paths: Iterable[str]) -> tuple[Library, ...]:
    found = filter(None, map(_describe, paths))
    return tuple(sorted(found, key=lambda library: (library.family.lower(), library.name)))


def driver_files() -> tuple[Library, ...]:
    """In a helper: the files that the loader chose for the driver."""
    return tuple(lib for lib in mapped_libraries() if lib.family in (DRIVER, NVML_FAMILY))


def family_of(file_name: str) -> str | None:
    name = match["name"] if (match := _parts(file_name)) else ""
    return next((f for start, f in _FAMILIES.items() if re.fullmatch(start, name, re.I)), None)


def _parts(file_name: str) -> re.Match[str] | None:
    return _FILE.fullmatch(file_name) or _DLL.fullmatch(file_name)


@lru_cache(maxsize=4096)
def _describe(entry: str) -> Library | None:
    path = Path(entry.removesuffix(_DELETED))
    match, family = _parts(path.name), family_of(path.name)
    if match is None or family is None:
        return None
    origin: Any = "system"
    version = match["version"]
    sites = (folder for folder in path.parents if folder.name in ("site-packages", "dist-packages"))
    if site := next(sites, None):
        origin = "pip"
        version = _wheel_version(site, path) or version
    elif any(os.path.isdir(parent / "conda-meta") for parent in path.parents):
        origin = "conda"
    name = path.name[: match.end("name")]
    return Library(name, family, valid_text(str(path)), origin, version, entry.endswith(_DELETED))


def _wheel_version(site: Path, path: Path) -> str | None:
    """The version of the NVIDIA wheel that has a file, whose name has only the major version."""
    for record in site.glob("nvidia_*.dist-info/RECORD"):
        if f"{path.relative_to(site).as_posix()}," in text_of(record):
            return record.parent.stem.partition("-")[2]
    return None


def shadowing(search_path: Iterable[str], import_path: Iterable[str]) -> tuple[str, ...]:
    """Files on the loader's path that would be chosen over a pip package's copy."""
    from_pip = {
        file.name for site in import_path for file in Path(site).glob("nvidia/*/lib/*.so.*")
    }
    names = sorted(name for name in from_pip if family_of(name))
    candidates = (os.path.join(folder, name) for folder in search_path for name in names)
    return tuple(valid_text(p) for p in candidates if "-packages/" not in p and os.path.exists(p))
