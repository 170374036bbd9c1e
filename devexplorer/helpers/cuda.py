"""The one-shot helper that calls `cuInit`, which would freeze the kernel's devices."""

from devexplorer.ipc.guard import Guard
from devexplorer.model.missing import Missing
from devexplorer.model.records import Machine
from devexplorer.query.common.entry_points import resolve_cuda
from devexplorer.query.runtime.devices import read_cuda_devices
from devexplorer.query.runtime.probes import run_probes
from devexplorer.resolver.cuda import Cuda


class Program:
    def __init__(self, guard: Guard) -> None:
        self._cuda = Cuda(guard)

    def catalogue(self) -> Machine:
        return read_cuda_devices(self._cuda)

    def probes(self) -> Machine:
        return run_probes(self._cuda)

    def resolve(self, name: str, version: int | None) -> Machine:
        driver_version = self._cuda.call("cuDriverGetVersion")
        if isinstance(driver_version, Missing):
            return Machine()
        return Machine(entry_points=(resolve_cuda(self._cuda, name, version, driver_version),))

    def between_questions(self) -> None:
        return None
