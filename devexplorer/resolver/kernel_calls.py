"""Runs in the user's process: the list of driver functions that may be called there."""

# docs/how-it-works.md lists them for users.
KERNEL_CALLS = frozenset(
    {
        "cuCtxGetDevice",
        "cuCtxGetId",
        "cuCtxPopCurrent",
        "cuCtxPushCurrent",
        "cuDeviceGet",
        "cuDeviceGetCount",
        "cuDeviceGetPCIBusId",
        "cuDeviceGetUuid",
        "cuDevicePrimaryCtxGetState",
        "cuDevicePrimaryCtxRelease",
        "cuDevicePrimaryCtxRetain",
        "cuDeviceGetDefaultMemPool",
        "cuDeviceGetMemPool",
        "cuMemGetInfo",
        "cuMemPoolGetAttribute",
        "cuMemPoolTrimTo",
        "cuPointerGetAttributes",
        "cuStreamGetFlags",
        "cuStreamGetId",
        "cuStreamGetPriority",
        "cuStreamIsCapturing",
        "cuStreamQuery",
        "cuThreadExchangeStreamCaptureMode",
    }
)


def check_allowed(function: str) -> None:
    """Refuse a call that could change the user's process. Every call made there passes here."""
    if function not in KERNEL_CALLS:
        raise ValueError(f"{function} must not be called in the user's process")
