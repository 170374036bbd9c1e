"""Finds the device and the kind of memory of an object or an address."""

import ctypes
import math
import operator
from typing import Any, Literal, NamedTuple

from devexplorer import log
from devexplorer.frameworks import adapter_types, imported_adapters
from devexplorer.frameworks.base import Adapter, ArrayRef
from devexplorer.frameworks.inert import class_attribute, instance_dict
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import CUDA_PREFIX, HOST, cuda_id, is_device_place
from devexplorer.model.memory import Segment
from devexplorer.model.missing import Missing
from devexplorer.model.unavailable import Unavailable, UnavailableLog
from devexplorer.query.kernel.memory.heap import gc_paused
from devexplorer.query.kernel.memory.path_starts import PathStart, start_container_ids
from devexplorer.query.kernel.memory.references import References
from devexplorer.query.kernel.memory.routes import Route, find_routes, is_model
from devexplorer.query.kernel.state import read_allocators_only
from devexplorer.query.kernel.steps import registered_in, tables_in
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.passive import has_sycl_started, is_loaded

_ASKED = ("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "RANGE_START_ADDR", "RANGE_SIZE")
_HOST_TYPE = 1
_CUDA_INTERFACE = "__cuda_array_interface__"
_UNCLAIMED = "unclaimed"  # a bare address, until a runtime has been asked
_UNREADABLE = "Could not read {} ({}). Pass the address instead.".format

Registration = Literal["registered", "plain tensor", "plain container"]


class MemoryLocation(NamedTuple):
    """The location of one array or address. The allocation is the driver's, if it knows of one."""

    path: str
    kind: str
    place: str
    address: int | None
    size_bytes: int | None
    allocation_address: int | None = None
    allocation_bytes: int | None = None
    registration: Registration | None = None  # how a model holds it


def find_locations(obj: object, name: str) -> tuple[list[MemoryLocation], list[Unavailable]]:
    """Locate an array, an address or each array in a container, and list what could not be read."""
    initialized = is_loaded() and not isinstance(Cuda().call("cuDeviceGetCount"), Missing)
    unavailable = UnavailableLog()
    adapters = imported_adapters(unavailable)
    try:
        with gc_paused():
            locations = _find(obj, name, adapters, initialized)
    except DevExplorerError as error:
        if not unavailable.records():
            raise
        log.caught(error, "locating")  # probably a result of the unreadable framework
        locations = []
    if initialized:
        segments = read_allocators_only(detailed=True).segments
        locations = [_in_segment(_ask_driver(location), segments) for location in locations]
    locations = [_ask_other_runtimes(x) if x.kind == _UNCLAIMED else x for x in locations]
    return locations, list(unavailable.records())


def _find(
    obj: object, name: str, adapters: list[Adapter], initialized: bool
) -> list[MemoryLocation]:
    references = References(adapters, [], with_host=True)
    adapter = references.adapter_for(type(obj))
    if adapter and (refs := adapter.describe_array(obj)):
        return [_from_array(name, ref) for ref in refs]
    if adapter is None and (location := _from_protocol(obj, name, initialized)):
        return [location]
    stop_ids = start_container_ids() - {id(obj)}
    references.build([PathStart("variable", name, name, obj)], stop_ids, math.inf)
    routes = find_routes(references)
    arrays = [key for key in references.arrays if key in routes]
    # Arrays without a name are internals of other arrays, such as the base of a view.
    arrays = [key for key in arrays if routes[key].is_named] or arrays
    return [
        _from_array(routes[key].path, ref)._replace(
            registration=_registration(key, routes, references) if is_model(obj) else None
        )
        for key in arrays
        for ref in references.arrays[key]
    ]


def _registration(array: int, routes: dict[int, Route], references: References) -> Registration:
    """How a model holds an array. `.to()` moves only what is registered in its modules."""
    key = array
    while (previous := routes[key].previous) is not None:
        holder = references.objects[previous]
        # A gradient follows its weight.
        if key not in registered_in(holder) and previous not in references.arrays:
            is_attribute = key == array and tables_in(instance_dict(holder))
            return "plain tensor" if is_attribute else "plain container"
        key = previous
    return "registered"


def _in_segment(location: MemoryLocation, segments: tuple[Segment, ...]) -> MemoryLocation:
    """Use the segment's mapped size: for an expandable one, the driver gives the reserved size."""
    for segment in segments if location.address else ():
        start = (segment.address or 0) % 2**64
        if start <= (location.address or 0) < start + segment.size_bytes:
            return location._replace(allocation_address=start, allocation_bytes=segment.size_bytes)
    return location


def _from_array(path: str, ref: ArrayRef) -> MemoryLocation:
    otherwise = "device" if is_device_place(ref.place) else ref.place
    kind = ref.kind or ("pageable" if ref.place == HOST else otherwise)
    storage = (ref.storage_address, ref.storage_bytes) if ref.storage_address else ()
    return MemoryLocation(path, kind, ref.place, ref.address or None, ref.bytes, *storage)


def _from_protocol(obj: Any, name: str, initialized: bool) -> MemoryLocation | None:
    """An address, or another library's array. It counts as pageable until a runtime claims it."""
    if type(obj) is ctypes.c_void_p:
        obj = obj.value or 0
    elif type(obj).__name__ == "CUdeviceptr":
        obj = int(obj)
    has_index, has_length = (class_attribute(type(obj), n) for n in ("__index__", "__len__"))
    if has_index and not has_length and type(obj) is not bool:
        return MemoryLocation(name, _UNCLAIMED, HOST, _address(obj), None)
    offered = {kind.array_protocol: kind.name for kind in adapter_types() if kind.array_protocol}
    for protocol in (_CUDA_INTERFACE, *offered, "__array_interface__"):
        found = instance_dict(obj).get(protocol, class_attribute(type(obj), protocol))
        if found is None:
            continue
        if protocol in offered:
            return _from_array(name, _ask_framework(obj, offered[protocol]))
        if protocol == _CUDA_INTERFACE and not initialized and type(found) is not dict:
            raise DevExplorerError(
                f"This {type(obj).__name__} has no GPU memory yet, because CUDA is not"
                " initialized. Reading its address could initialize CUDA, so use it once first."
            )
        try:
            interface = getattr(obj, protocol)
            size = math.prod(interface["shape"]) * int(interface["typestr"][2:].partition("[")[0])
            data = interface["data"]  # an address and a flag, or a copy of the bytes, as PIL's
            address = _address(data[0]) if isinstance(data, tuple | list) else None
            return MemoryLocation(name, "pageable", HOST, address, size)
        except Exception as error:  # noqa: BLE001 (the protocol runs the user's own code)
            raise DevExplorerError(_UNREADABLE(protocol, log.caught(error, protocol))) from None
    return None


def _ask_framework(obj: object, framework: str) -> ArrayRef:
    """Locate an array that only one framework can read, through that framework's protocol."""
    unavailable = UnavailableLog()
    for adapter in (each for each in imported_adapters(unavailable) if each.name == framework):
        if ref := adapter.describe_foreign(obj):
            return ref
        for failure in unavailable.records():
            raise DevExplorerError(_UNREADABLE(adapter.array_protocol, failure.reason))
    raise DevExplorerError(
        f"Only {framework} can locate this {type(obj).__name__}, and that could start its runtime."
        f" Import {framework} and use the object once, then try again."
    )


def _address(value: Any) -> int:
    if not 0 <= (address := operator.index(value)) < 2**64:
        raise DevExplorerError(f"{address} is not an address: it must be from 0 to 2**64 - 1.")
    return address


def _ask_other_runtimes(location: MemoryLocation) -> MemoryLocation:
    """Locate an address that CUDA does not know. SYCL and ROCm offer no such query."""
    backends = [a for a in imported_adapters() if a.has_own_devices() and a.uses_own_devices()]
    if not location.address or not (backends or has_sycl_started()):
        return location._replace(kind="pageable")
    for backend in backends:
        if place := backend.place_at(location.address):
            return location._replace(kind="device", place=place)
    raise DevExplorerError(
        f"Cannot tell where {location.address:#x} is: it may be CPU memory, or belong to SYCL or"
        " ROCm, which this process is using. Pass the array instead of its address."
    )


def _ask_driver(location: MemoryLocation) -> MemoryLocation:
    """Ask CUDA about the address. The call needs no context, and is safe on any address."""
    is_foreign = is_device_place(location.place) and not location.place.startswith(CUDA_PREFIX)
    if is_foreign or not location.address:
        return location
    cuda = Cuda()
    members = cuda.members("CUpointer_attribute")
    asked = [members[f"CU_POINTER_ATTRIBUTE_{name}"] for name in _ASKED]
    answer = cuda.call("cuPointerGetAttributes", len(asked), asked, location.address)
    if isinstance(answer, Missing):
        if location.kind == "device":  # its framework has already said where it is
            return location
        raise DevExplorerError(f"The driver could not locate {location.path}: {answer.reason}.")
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
