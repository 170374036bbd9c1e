"""The devices as CUDA sees them under the present environment."""

from dataclasses import replace
from itertools import permutations
from typing import Any

from devexplorer.model.identity import cuda_version
from devexplorer.model.missing import Missing, known
from devexplorer.model.records import Device, Host, Link, Machine, Property, Telemetry
from devexplorer.model.unavailable import CUDA, NOTHING_VISIBLE, UnavailableLog
from devexplorer.query.common.libraries import driver_files
from devexplorer.query.common.ordinals import c_text, read_ordinals
from devexplorer.query.runtime.attributes import read_attributes
from devexplorer.query.runtime.entry_points import cuda_entry_points
from devexplorer.resolver.cuda import NO_DEVICE, Cuda

_REFUSED_LIST = (NO_DEVICE, 101)  # 101: a device is named twice


def read_cuda_devices(cuda: Cuda) -> Machine:
    unavailable = UnavailableLog()
    count = cuda.call("cuInit", 0) or cuda.call("cuDeviceGetCount")
    if isinstance(count, Missing):
        unavailable.take(count, NOTHING_VISIBLE if count.code in _REFUSED_LIST else CUDA)
        count = 0
    version = known(cuda.call("cuDriverGetVersion"))
    opened = read_ordinals(cuda, count, unavailable)
    devices, properties = [], []
    for device, handle in opened:
        attributes = list(read_attributes(cuda, device.id, handle, unavailable))
        devices.append(_describe(cuda, device, handle, attributes))
        properties += attributes
    return Machine(
        hosts=(Host("", cuda_version=version and cuda_version(version)),),
        devices=tuple(devices),
        properties=tuple(properties),
        links=tuple(_read_link(cuda, *a, *b) for a, b in permutations(opened, 2)),
        driver_files=driver_files(),
        entry_points=cuda_entry_points(cuda, version) if version else (),
        unavailable=unavailable.records(),
    )


def _describe(cuda: Cuda, device: Device, handle: Any, attributes: list[Property]) -> Device:
    values = {attribute.name: attribute.value for attribute in attributes}
    major, minor = (values[f"COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR"))
    name = known(cuda.call("cuDeviceGetName", 256, handle, gpu=device.id))
    total = known(cuda.call("cuDeviceTotalMem", handle, gpu=device.id))
    return replace(
        device,
        name=name and c_text(name),
        compute_capability=None if None in (major, minor) else f"{major}.{minor}",
        unified_memory=_flag(values["INTEGRATED"]),
        telemetry=Telemetry(memory_total_bytes=total),
    )


def _read_link(cuda: Cuda, device: Device, ours: Any, peer: Device, theirs: Any) -> Link:
    kinds = cuda.members("CUdevice_P2PAttribute")
    atomic = kinds["CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED"]
    access = cuda.call("cuDeviceCanAccessPeer", ours, theirs, gpu=device.id)
    atomics = cuda.call("cuDeviceGetP2PAttribute", atomic, ours, theirs, gpu=device.id)
    return Link(device.id, peer.id, access=_flag(known(access)), atomics=_flag(known(atomics)))


def _flag(value: object) -> bool | None:
    return None if value is None else bool(value)
