"""The one-shot helper that starts SYCL, or torch's XPU or ROCm backend: each breaks `fork`."""

from dataclasses import replace
from importlib import import_module
from mmap import mmap

from devexplorer.frameworks import imported_adapters
from devexplorer.ipc.server import Server
from devexplorer.model.missing import Missing
from devexplorer.model.records import Machine
from devexplorer.model.setup import Framework
from devexplorer.model.unavailable import TORCH, Unavailable, UnavailableLog
from devexplorer.query.common import requests
from devexplorer.query.runtime.sycl import read_sycl
from devexplorer.resolver.limits import driver_guard
from devexplorer.resolver.sycl import Sycl, attempt


def start(status: mmap) -> Server:
    guard = driver_guard(status)

    def read_torch(_request: requests.ReadTorchDevices) -> Machine:
        answer = attempt(guard, "", "starting torch", _read_torch)
        if isinstance(answer, Missing):
            return Machine(unavailable=(Unavailable.of(answer, TORCH),))
        return answer

    handlers = [
        requests.ReadSyclDevices.handled_by(lambda _: read_sycl(Sycl(guard))),
        requests.ReadTorchDevices.handled_by(read_torch),
    ]
    return Server(guard, handlers)


def _read_torch() -> Machine:
    import_module("torch")
    unavailable = UnavailableLog()
    for adapter in imported_adapters(unavailable):
        if adapter.has_own_devices() and (machine := adapter.read_devices(in_kernel=False)):
            return replace(machine, frameworks=(adapter.refine_build(Framework(adapter.name)),))
    return Machine(unavailable=unavailable.records())
