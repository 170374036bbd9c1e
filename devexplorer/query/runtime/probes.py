"""The deep checks, which try each feature, since an attribute that says "supported" can be wrong.

They create a context on each device.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from devexplorer.model.missing import Cause, Missing, StepFailed
from devexplorer.model.records import Device, Machine
from devexplorer.model.setup import Probe
from devexplorer.query.runtime.devices import read_cuda_devices
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.nvrtc import compile_kernel

_PATTERN = bytes(range(256)) * 4096
_ANSWER = 42
_SOURCE = b'extern "C" __global__ void answer(int *out) { *out = %d; }' % _ANSWER
# The checks of optional features, each with the attribute that advertises it.
_OPTIONAL = {
    "file-descriptor handle": "HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED",
    "fabric handle": "HANDLE_TYPE_FABRIC_SUPPORTED",
}
_NOT_OFFERED = "not supported by this GPU or driver"


def run_probes(cuda: Cuda) -> Machine:
    cuda_view = read_cuda_devices(cuda)
    probes = tuple(p for device in cuda_view.devices for p in _Prober(cuda, device).run(cuda_view))
    return Machine(devices=cuda_view.devices, probes=probes, unavailable=cuda_view.unavailable)


class _Prober:
    def __init__(self, cuda: Cuda, device: Device) -> None:
        self._cuda, self._device = cuda, device
        self._call = partial(cuda.require, gpu=device.id)
        self._cleanup = ExitStack()

    def run(self, cuda_view: Machine) -> Iterator[Probe]:
        checks: dict[str, Callable[[], None]] = {
            "context": self._context,
            "allocation and copy": self._copy,
            "NVRTC": self._compile_and_launch,
            "file-descriptor handle": lambda: self._share("POSIX_FILE_DESCRIPTOR"),
            "fabric handle": lambda: self._share("FABRIC"),
        }
        with self._cleanup:
            for name, check in checks.items():
                if name in _OPTIONAL and not cuda_view.value(self._device.id, _OPTIONAL[name]):
                    yield Probe(self._device.id, name, "skipped", detail=_NOT_OFFERED)
                    continue
                try:
                    check()
                except StepFailed as stop:
                    failure, gpu = stop.failure, self._device.id
                    outcome: Any = "skipped" if failure.cause is Cause.NO_LIBRARY else "failed"
                    yield Probe(gpu, name, outcome, stop.step, failure.reason, failure.code)
                    if name == "context":
                        return
                else:
                    yield Probe(self._device.id, name, "passed")

    def _later(self, function: str, *arguments: object) -> None:
        self._cleanup.callback(self._cuda.call, function, *arguments, gpu=self._device.id)

    def _context(self) -> None:
        handle = self._call("cuDeviceGet", self._device.ordinal)
        context = self._call("cuDevicePrimaryCtxRetain", handle)
        self._later("cuDevicePrimaryCtxRelease", handle)  # which frees its allocations too
        self._call("cuCtxSetCurrent", context)

    def _expect(self, address: Any, expected: bytes) -> None:
        arrived = bytearray(len(expected))
        self._call("cuMemcpyDtoH", arrived, address, len(arrived))
        if arrived != expected:
            raise StepFailed("comparing", Missing(Cause.OTHER, "the copied data is corrupt"))

    def _copy(self) -> None:
        address = self._call("cuMemAlloc", len(_PATTERN))
        self._call("cuMemcpyHtoD", address, _PATTERN, len(_PATTERN))
        self._expect(address, _PATTERN)

    def _compile_and_launch(self) -> None:
        capability = self._device.compute_capability or ""
        code = self._cuda.guarded("NVRTC", lambda: compile_kernel(_SOURCE, capability))
        if isinstance(code, Missing):
            raise StepFailed("compiling", code)
        module = self._call("cuModuleLoadData", code)
        function = self._call("cuModuleGetFunction", module, b"answer")
        address = self._call("cuMemAlloc", 4)
        parameters = ((int(address),), (ctypes.c_void_p,))
        self._call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, parameters, 0)
        self._expect(address, bytes(ctypes.c_int(_ANSWER)))

    def _share(self, kind: str) -> None:
        members = self._cuda.members
        handle_type = members("CUmemAllocationHandleType")[f"CU_MEM_HANDLE_TYPE_{kind}"]
        wanted = self._cuda.new("CUmemAllocationProp")
        wanted.type = members("CUmemAllocationType")["CU_MEM_ALLOCATION_TYPE_PINNED"]
        wanted.location.type = members("CUmemLocationType")["CU_MEM_LOCATION_TYPE_DEVICE"]
        wanted.location.id = self._device.ordinal
        wanted.requestedHandleTypes = handle_type
        least = members("CUmemAllocationGranularity_flags")["CU_MEM_ALLOC_GRANULARITY_MINIMUM"]
        size = self._call("cuMemGetAllocationGranularity", wanted, least)
        created = self._call("cuMemCreate", size, wanted, 0)
        self._later("cuMemRelease", created)
        exported = self._call("cuMemExportToShareableHandle", created, handle_type, 0)
        if isinstance(exported, int):
            self._cleanup.callback(os.close, exported)
        shareable = exported if isinstance(exported, int) else exported.getPtr()
        imported = self._call("cuMemImportFromShareableHandle", shareable, handle_type)
        self._later("cuMemRelease", imported)
