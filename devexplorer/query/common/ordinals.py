"""Which device is `cuda:N`, asked of a driver that is already initialized."""

from typing import Any
from uuid import UUID

from devexplorer.model.identity import cuda_id, pci_address
from devexplorer.model.missing import known
from devexplorer.model.records import Device
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.resolver.cuda import Cuda


def c_text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")


def read_ordinals(cuda: Cuda, count: int, unavailable: UnavailableLog) -> list[tuple[Device, Any]]:
    """Each device that can be opened, with only what identifies it, and its `CUdevice`."""
    found = []
    for ordinal in range(count):
        gpu = cuda_id(ordinal)
        handle = unavailable.take(cuda.call("cuDeviceGet", ordinal, gpu=gpu), gpu)
        if handle is None:
            continue
        uuid = unavailable.take(cuda.call("cuDeviceGetUuid", handle, gpu=gpu), f"{gpu} uuid")
        address = known(cuda.call("cuDeviceGetPCIBusId", 32, handle, gpu=gpu))
        device = Device(
            id=gpu,
            label=gpu,
            ordinal=ordinal,
            uuid=None if uuid is None else f"GPU-{UUID(bytes=bytes(uuid.bytes))}",
            pci_bus_id=address and pci_address(c_text(address)),
        )
        found.append((device, handle))
    return found
