"""TensorFlow. Only its build is read."""

from pathlib import Path

from devexplorer.frameworks.base import Adapter
from devexplorer.frameworks.installed import first_match, version_of
from devexplorer.model.setup import Framework
from devexplorer.resolver.files import text_of


class TensorFlow(Adapter):
    name = "tensorflow"

    @classmethod
    def read_build(cls, package: Path, site_folders: list[Path]) -> Framework:
        about = text_of(package / "python/platform/build_info.py")
        cuda, cudnn = (
            first_match(rf"'{name}_version'[,:] *'([\d.]+)'", about) for name in ("cuda", "cudnn")
        )
        backend = "cuda" if cuda else "cpu" if about else None
        return Framework(
            cls.name, version_of(package), backend=backend, cuda_version=cuda, cudnn_version=cudnn
        )
