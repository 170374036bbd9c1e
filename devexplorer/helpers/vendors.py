"""The one-shot helper that starts SYCL, or torch's XPU or ROCm back end: each breaks `fork`."""

from dataclasses import replace
from importlib import import_module

from devexplorer.frameworks import own_device_backends
from devexplorer.frameworks.torch.devices import read_torch_devices
from devexplorer.ipc.guard import Guard
from devexplorer.model.missing import Missing
from devexplorer.model.records import TORCH, Machine, Unavailable
from devexplorer.model.setup import Framework
from devexplorer.query.runtime.sycl import read_sycl
from devexplorer.resolver.sycl import Sycl, attempt


class Program:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def sycl(self) -> Machine:
        return read_sycl(Sycl(self._guard))

    def torch(self) -> Machine:
        answer = attempt(self._guard, "", "starting torch", _read_torch)
        return (
            Machine(unavailable=(Unavailable(TORCH, answer.reason),))
            if isinstance(answer, Missing)
            else answer
        )

    def between_questions(self) -> None:
        return None


def _read_torch() -> Machine:
    import_module("torch")
    for backend in own_device_backends():
        machine = read_torch_devices(backend, in_kernel=False)
        return replace(machine, frameworks=(backend.refine_build(Framework(backend.name)),))
    return Machine()
