"""The one-shot helper that calls `cuInit`, which must not be called in the user's process."""

from mmap import mmap

from devexplorer.ipc.server import Server
from devexplorer.model.missing import Missing
from devexplorer.model.records import Machine
from devexplorer.query.common import requests
from devexplorer.query.runtime.devices import read_cuda_devices
from devexplorer.query.runtime.entry_points import resolve_cuda
from devexplorer.query.runtime.probes import run_probes
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.limits import driver_guard


def start(status: mmap) -> Server:
    guard = driver_guard(status)
    cuda = Cuda(guard)

    def resolve(request: requests.ResolveFunction) -> Machine:
        driver_version = cuda.call("cuDriverGetVersion")
        if isinstance(driver_version, Missing):
            return Machine()
        entry = resolve_cuda(cuda, request.name, request.version, driver_version)
        return Machine(entry_points=(entry,))

    handlers = [
        requests.ReadCudaDevices.handled_by(lambda _: read_cuda_devices(cuda)),
        requests.RunProbes.handled_by(lambda _: run_probes(cuda)),
        requests.ResolveFunction.handled_by(resolve),
    ]
    return Server(guard, handlers)
