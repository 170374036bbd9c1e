"""Runs in a helper: the driver's functions, grouped by the feature that they serve."""

from typing import NamedTuple

from devexplorer.model.setup import EntryPoint


class Feature(NamedTuple):
    name: str
    since: int  # the CUDA version that brought it
    functions: str
    required: bool = False


_FEATURES = (
    Feature("core", 12000, "cuInit cuDriverGetVersion cuDeviceGet cuDeviceGetCount", True),
    Feature("core", 12000, "cuDeviceGetName cuDeviceGetUuid cuDeviceGetAttribute", True),
    Feature("core", 12000, "cuDevicePrimaryCtxGetState", True),
    Feature("streams", 12000, "cuStreamQuery cuStreamGetId cuStreamIsCapturing cuCtxGetId"),
    Feature("peer access", 12000, "cuDeviceCanAccessPeer cuCtxEnablePeerAccess cuMemcpyPeerAsync"),
    Feature("graphs", 12000, "cuStreamBeginCapture cuGraphLaunch"),
    Feature("graphs", 12030, "cuStreamBeginCaptureToGraph"),
    Feature("virtual memory", 10020, "cuMemCreate cuMemAddressReserve cuMemMap cuMemSetAccess"),
    Feature("fabric", 12030, "cuMemExportToShareableHandle cuMemImportFromShareableHandle"),
    Feature("stream-ordered pools", 11020, "cuMemAllocAsync cuMemFreeAsync"),
    Feature("stream-ordered pools", 11020, "cuMemPoolCreate cuMemPoolTrimTo"),
    Feature("multicast", 12010, "cuMulticastCreate cuMulticastAddDevice cuMulticastBindMem"),
    Feature("green contexts", 12040, "cuGreenCtxCreate cuCtxFromGreenCtx"),
    Feature("green contexts", 12040, "cuDevSmResourceSplitByCount"),
    Feature("tensor maps", 12000, "cuTensorMapEncodeTiled"),
    Feature("batched copies", 12080, "cuMemcpyBatchAsync"),
    Feature("checkpoints", 12080, "cuCheckpointProcessLock"),
    Feature("monitoring", 0, "nvmlInitWithFlags nvmlDeviceGetCount_v2", True),
    Feature("monitoring", 0, "nvmlDeviceGetHandleByIndex_v2", True),
    Feature("monitoring", 0, "nvmlDeviceGetMemoryInfo_v2 nvmlDeviceGetComputeRunningProcesses_v3"),
    Feature("monitoring", 12020, "nvmlDeviceGetCurrentClocksEventReasons"),
    Feature("NVLink", 0, "nvmlDeviceGetNvLinkState nvmlDeviceGetNvLinkRemoteDeviceType"),
    Feature("MIG", 0, "nvmlDeviceGetMigMode nvmlDeviceGetMigDeviceHandleByIndex"),
    Feature("fabric", 12000, "nvmlDeviceGetGpuFabricInfo"),
    Feature("performance counters", 12000, "nvmlGpmSampleGet"),
)
FEATURES_BY_FUNCTION = {
    name: feature for feature in _FEATURES for name in feature.functions.split()
}


def entry_point(
    name: str, library: str, way: str | None, too_new: bool, version: str | None
) -> EntryPoint:
    feature = FEATURES_BY_FUNCTION.get(name)
    return EntryPoint(
        name,
        library,
        status="found" if way else "needs a newer driver" if too_new else "absent",
        via=way,
        version=version,
        feature=feature.name if feature else None,
        required=bool(feature and feature.required),
    )
