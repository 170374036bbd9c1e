"""Which of the driver's functions exist, grouped by the feature that they serve. Helper side."""

from typing import NamedTuple

from devexplorer.model.identity import cuda_version
from devexplorer.model.records import CUDA, NVML
from devexplorer.model.setup import EntryPoint
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.symbols import LIBNVML, exports, find_in_driver


class _Feature(NamedTuple):
    name: str
    since: int  # the CUDA version that brought it
    functions: str
    required: bool = False


_FEATURES = (
    _Feature(
        "core",
        12000,
        "cuInit cuDriverGetVersion cuDeviceGet cuDeviceGetCount cuDeviceGetName",
        True,
    ),
    _Feature(
        "core", 12000, "cuDeviceGetUuid cuDeviceGetAttribute cuDevicePrimaryCtxGetState", True
    ),
    _Feature("streams", 12000, "cuStreamQuery cuStreamGetId cuStreamIsCapturing cuCtxGetId"),
    _Feature("peer access", 12000, "cuDeviceCanAccessPeer cuCtxEnablePeerAccess cuMemcpyPeerAsync"),
    _Feature("graphs", 12000, "cuStreamBeginCapture cuGraphLaunch"),
    _Feature("graphs", 12030, "cuStreamBeginCaptureToGraph"),
    _Feature("virtual memory", 10020, "cuMemCreate cuMemAddressReserve cuMemMap cuMemSetAccess"),
    _Feature("fabric", 12030, "cuMemExportToShareableHandle cuMemImportFromShareableHandle"),
    _Feature(
        "stream-ordered pools",
        11020,
        "cuMemAllocAsync cuMemFreeAsync cuMemPoolCreate cuMemPoolTrimTo",
    ),
    _Feature("multicast", 12010, "cuMulticastCreate cuMulticastAddDevice cuMulticastBindMem"),
    _Feature(
        "green contexts", 12040, "cuGreenCtxCreate cuCtxFromGreenCtx cuDevSmResourceSplitByCount"
    ),
    _Feature("tensor maps", 12000, "cuTensorMapEncodeTiled"),
    _Feature("batched copies", 12080, "cuMemcpyBatchAsync"),
    _Feature("checkpoints", 12080, "cuCheckpointProcessLock"),
    _Feature(
        "monitoring",
        0,
        "nvmlInitWithFlags nvmlDeviceGetCount_v2 nvmlDeviceGetHandleByIndex_v2",
        True,
    ),
    _Feature("monitoring", 0, "nvmlDeviceGetMemoryInfo_v2 nvmlDeviceGetComputeRunningProcesses_v3"),
    _Feature("monitoring", 12020, "nvmlDeviceGetCurrentClocksEventReasons"),
    _Feature("NVLink", 0, "nvmlDeviceGetNvLinkState nvmlDeviceGetNvLinkRemoteDeviceType"),
    _Feature("MIG", 0, "nvmlDeviceGetMigMode nvmlDeviceGetMigDeviceHandleByIndex"),
    _Feature("fabric", 12000, "nvmlDeviceGetGpuFabricInfo"),
    _Feature("performance counters", 12000, "nvmlGpmSampleGet"),
)
_BY_FUNCTION = {name: feature for feature in _FEATURES for name in feature.functions.split()}


def is_nvml(name: str) -> bool:
    return name.startswith("nvml")


def cuda_entry_points(cuda: Cuda, driver_version: int) -> tuple[EntryPoint, ...]:
    names = (name for name in _BY_FUNCTION if not is_nvml(name))
    return tuple(resolve_cuda(cuda, name, None, driver_version) for name in names)


def nvml_entry_points(driver_version: int | None) -> tuple[EntryPoint, ...]:
    found = (resolve_nvml(name, driver_version) for name in _BY_FUNCTION if is_nvml(name))
    return tuple(filter(None, found))


def resolve_cuda(cuda: Cuda, name: str, version: int | None, driver_version: int) -> EntryPoint:
    feature = _BY_FUNCTION.get(name)
    version = version or (feature.since if feature else driver_version)
    way = find_in_driver(cuda, name, version, driver_version)
    newest = max(version, feature.since if feature else 0)
    return _entry(name, CUDA, way, newest > driver_version, cuda_version(version))


def resolve_nvml(name: str, driver_version: int | None) -> EntryPoint | None:
    """None without the library."""
    if (exported := exports(LIBNVML, name)) is None:
        return None
    feature = _BY_FUNCTION.get(name)
    too_new = bool(feature and driver_version and feature.since > driver_version)
    return _entry(name, NVML, "dlsym" if exported else None, too_new, None)


def _entry(
    name: str, library: str, way: str | None, too_new: bool, version: str | None
) -> EntryPoint:
    feature = _BY_FUNCTION.get(name)
    return EntryPoint(
        name,
        library,
        status="found" if way else "needs a newer driver" if too_new else "absent",
        via=way,
        version=version,
        feature=feature.name if feature else None,
        required=bool(feature and feature.required),
    )
