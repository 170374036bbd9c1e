"""Which of libcuda's functions this driver has."""

from devexplorer.model.identity import cuda_version, is_nvml
from devexplorer.model.setup import EntryPoint
from devexplorer.model.unavailable import CUDA
from devexplorer.query.common.features import FEATURES_BY_FUNCTION, entry_point
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.symbols import find_in_driver


def cuda_entry_points(cuda: Cuda, driver_version: int) -> tuple[EntryPoint, ...]:
    names = (name for name in FEATURES_BY_FUNCTION if not is_nvml(name))
    return tuple(resolve_cuda(cuda, name, None, driver_version) for name in names)


def resolve_cuda(cuda: Cuda, name: str, version: int | None, driver_version: int) -> EntryPoint:
    feature = FEATURES_BY_FUNCTION.get(name)
    version = version or (feature.since if feature else driver_version)
    way = find_in_driver(cuda, name, version, driver_version)
    newest = max(version, feature.since if feature else 0)
    return entry_point(name, CUDA, way, newest > driver_version, cuda_version(version))
