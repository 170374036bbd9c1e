"""Where the memory of an object, or at an address, lives."""

import ctypes
import math
import operator
import sys
from typing import Any, NamedTuple

from devexplorer.frameworks import imported_adapters, own_device_backends
from devexplorer.frameworks.base import ArrayRef
from devexplorer.frameworks.dpctl import Dpctl
from devexplorer.frameworks.inert import class_attribute, instance_dict
from devexplorer.model.errors import DevExplorerError, describe_error
from devexplorer.model.identity import CUDA_PREFIX, cuda_id, is_device_place
from devexplorer.model.memory import HOST
from devexplorer.model.missing import Missing
from devexplorer.query.kernel.memory.graph import Graph
from devexplorer.query.kernel.memory.roots import Root, root_container_ids
from devexplorer.query.kernel.memory.scan import gc_paused
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.passive import has_sycl_started, is_loaded

_ASKED = ("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "RANGE_START_ADDR", "RANGE_SIZE")
_HOST_TYPE = 1
_CUDA_INTERFACE = "__cuda_array_interface__"
_SYCL_INTERFACE = "__sycl_usm_array_interface__"
_UNCLAIMED = "unclaimed"  # a bare address, until a runtime has been asked


class MemoryLocation(NamedTuple):
    """`place` is "cpu" or "cuda:N". The allocation is the driver's, where it knows the address."""

    path: str
    kind: str
    place: str
    address: int | None
    size_bytes: int | None
    allocation_address: int | None = None
    allocation_bytes: int | None = None


def find_locations(obj: object, name: str) -> list[MemoryLocation]:
    """One spot for an array or address, and one for each array inside a container."""
    initialized = is_loaded() and not isinstance(Cuda().call("cuDeviceGetCount"), Missing)
    with gc_paused():
        locations = _find(obj, name, initialized)
    if not locations:
        raise DevExplorerError(
            f"Found no array in this {type(obj).__name__}, or none that still has memory. "
            "Give an array, an address, or a model or container that holds arrays."
        )
    locations = [_ask_driver(location) for location in locations] if initialized else locations
    return [
        _ask_other_runtimes(location) if location.kind == _UNCLAIMED else location
        for location in locations
    ]


def _find(obj: object, name: str, initialized: bool) -> list[MemoryLocation]:
    graph = Graph(imported_adapters(), with_host=True)
    adapter = graph.adapter_for(type(obj))
    if adapter and (refs := graph.describe(obj, adapter)):
        return [_from_array(name, ref) for ref in refs]
    if adapter is None and (location := _from_protocol(obj, name, initialized)):
        return [location]
    graph.build([Root("variable", name, name, obj)], root_container_ids() - {id(obj)}, math.inf)
    paths = {key: graph.routes[key].path for key in graph.arrays if key in graph.routes}
    # What has no name is an array's own plumbing, such as the base of a view.
    paths = {key: path for key, path in paths.items() if "<…>" not in path} or paths
    return [_from_array(path, ref) for key, path in paths.items() for ref in graph.arrays[key]]


def _from_array(path: str, ref: ArrayRef) -> MemoryLocation:
    otherwise = "device" if is_device_place(ref.place) else ref.place
    kind = ref.kind or ("pageable" if ref.place == HOST else otherwise)
    storage = (ref.storage_address, ref.storage_bytes) if ref.storage_address else ()
    return MemoryLocation(path, kind, ref.place, ref.address or None, ref.bytes, *storage)


def _from_protocol(obj: Any, name: str, initialized: bool) -> MemoryLocation | None:
    """For now as pageable, which all memory is that the driver does not know."""
    if type(obj) is ctypes.c_void_p:
        obj = obj.value or 0
    elif type(obj).__name__ == "CUdeviceptr":
        obj = int(obj)
    is_number = class_attribute(type(obj), "__index__") and not class_attribute(
        type(obj), "__len__"
    )
    if is_number and type(obj) is not bool:
        return MemoryLocation(name, _UNCLAIMED, HOST, _address(obj), None)
    for protocol in (_CUDA_INTERFACE, _SYCL_INTERFACE, "__array_interface__"):
        found = instance_dict(obj).get(protocol, class_attribute(type(obj), protocol))
        if found is None:
            continue
        if protocol == _CUDA_INTERFACE and not initialized and type(found) is not dict:
            raise DevExplorerError(
                f"This {type(obj).__name__} has no GPU memory yet: the kernel has not initialised "
                "CUDA, and asking it might. Use it once, then ask again."
            )
        if protocol == _SYCL_INTERFACE and not ("dpctl" in sys.modules and has_sycl_started()):
            raise DevExplorerError(
                f"Only dpctl can say where this {type(obj).__name__} is, and asking might start "
                "SYCL. Import dpctl and use the object once, then ask again."
            )
        try:
            if protocol == _SYCL_INTERFACE:
                return _from_array(name, Dpctl(sys.modules["dpctl"]).describe_foreign(obj))
            interface = getattr(obj, protocol)
            size = math.prod(interface["shape"]) * int(interface["typestr"][2:].partition("[")[0])
            return MemoryLocation(name, "pageable", HOST, _address(interface["data"][0]), size)
        except Exception as error:  # noqa: BLE001 (the protocol runs the user's own code)
            message = f"Its {protocol} cannot be read ({describe_error(error)}). Give its address."
            raise DevExplorerError(message) from None
    return None


def _address(value: Any) -> int:
    if not 0 <= (address := operator.index(value)) < 2**64:
        raise DevExplorerError(f"{address} is not an address: those run from 0 to 2**64 - 1.")
    return address


def _ask_other_runtimes(location: MemoryLocation) -> MemoryLocation:
    """SYCL and ROCm cannot be asked about a bare address, so beside them it may be anywhere."""
    backends = [backend for backend in own_device_backends() if backend.is_initialized()]
    if not location.address or not (backends or has_sycl_started()):
        return location._replace(kind="pageable")
    for backend in backends:
        if place := backend.place_at(location.address):
            return location._replace(kind="device", place=place)
    raise DevExplorerError(
        f"Cannot tell where {location.address:#x} is: it may be host memory, or belong to SYCL or"
        " ROCm, which this kernel has started. Give the array instead of its address."
    )


def _ask_driver(location: MemoryLocation) -> MemoryLocation:
    """This call needs no context, and is safe on any address."""
    if not location.address or (
        is_device_place(location.place) and not location.place.startswith(CUDA_PREFIX)
    ):
        return location
    cuda = Cuda()
    members = cuda.members("CUpointer_attribute")
    asked = [members[f"CU_POINTER_ATTRIBUTE_{name}"] for name in _ASKED]
    answer = cuda.call("cuPointerGetAttributes", len(asked), asked, location.address)
    if isinstance(answer, Missing):
        if location.kind == "device":  # its framework has said as much
            return location
        raise DevExplorerError(f"The driver cannot say where {location.path} is: {answer.reason}.")
    memory_type, managed, ordinal, start, size = map(int, answer)
    if not memory_type:
        return location
    pinned = memory_type == _HOST_TYPE and not managed
    return location._replace(
        kind="managed" if managed else "pinned" if pinned else "device",
        place=HOST if pinned else cuda_id(ordinal),
        allocation_address=start or None,
        allocation_bytes=size or None,
    )
