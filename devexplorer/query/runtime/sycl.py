"""Reads SYCL's devices, and lists each once even if several backends have it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from devexplorer.model.identity import sycl_id
from devexplorer.model.missing import known
from devexplorer.model.records import Device, Link, Machine, Telemetry
from devexplorer.model.unavailable import SYCL, UnavailableLog
from devexplorer.model.vendors import vendor_named
from devexplorer.model.xpu import xpu_property
from devexplorer.resolver.sycl import Sycl

_PREFERRED = "level_zero"
# Our names are torch.xpu's, so that the two can be set side by side.
_ATTRIBUTES = {
    "name": "name",
    "vendor": "vendor",
    "driver_version": "driver_version",
    "total_memory": "global_mem_size",
    "local_mem_size": "local_mem_size",
    "max_mem_alloc_size": "max_mem_alloc_size",
    "last_level_cache_size": "global_mem_cache_size",
    "max_clock_rate": "max_clock_frequency",
    "max_compute_units": "max_compute_units",
    "max_work_group_size": "max_work_group_size",
    "max_num_sub_groups": "max_num_sub_groups",
    "sub_group_sizes": "sub_group_sizes",
    "has_fp16": "has_aspect_fp16",
    "has_fp64": "has_aspect_fp64",
    "has_atomic64": "has_aspect_atomic64",
}
_NOT_OFFERED = "not supported by this device or its SYCL backend"


@dataclass(slots=True)
class _Found:
    handle: Any
    device: Device
    values: dict[str, Any]

    def model(self) -> tuple[object, ...]:
        """What identifies its model: dpctl has no UUID, and backends name one GPU differently."""
        is_gpu = self.device.kind == "gpu"
        number = self.values["device_id"] if is_gpu else None
        return self.device.kind, self.device.vendor, number or self.device.name


def read_sycl(sycl: Sycl) -> Machine:
    unavailable = UnavailableLog()
    handles = unavailable.take(sycl.devices(), SYCL) or []
    listed = [_read(sycl, handle, f"SYCL {n}", unavailable) for n, handle in enumerate(handles)]
    found = _with_gpus(sycl, _once_each(listed), unavailable)
    ids = {None, *(each.device.id for each in found)}
    return Machine(
        devices=tuple(each.device for each in found),
        properties=tuple(
            xpu_property(each.device.id, name, value, SYCL)
            for each in found
            for name, value in each.values.items()
        ),
        links=tuple(_links(sycl, found, unavailable)),
        unavailable=tuple(unknown for unknown in unavailable.records() if unknown.device in ids),
    )


def _read(sycl: Sycl, handle: Any, key: str, unavailable: UnavailableLog) -> _Found:
    def get(name: str, field: str = "") -> Any:
        return unavailable.take(sycl.get(handle, name, key), field or name, key)

    values = {ours: get(theirs, ours) for ours, theirs in _ATTRIBUTES.items()}
    platform, backend, kind = get("sycl_platform"), get("backend"), get("device_type")
    values["platform_name"] = platform and platform.name
    values["version"] = platform and platform.version
    values["type"] = kind and kind.name
    details = known(sycl.intel_details(handle, key)) or {}
    slices, each = details.get("gpu_slices"), details.get("gpu_subslices_per_slice")
    values |= {name: details.get(name) for name in ("device_id", "gpu_eu_count")}
    values["gpu_subslice_count"] = slices and each and slices * each
    for name in (name for name, value in values.items() if value is None):
        unavailable.add(name, _NOT_OFFERED, key)
    total, free = values["total_memory"], details.get("free_memory")
    used = None if total is None or free is None else max(total - free, 0)
    selector = known(sycl.get(handle, "filter_string", key))  # a GPU of tiles has none
    device = Device(
        key,
        key,
        vendor=vendor_named(values["vendor"] or ""),
        backend=backend.name if backend else "sycl",
        kind=values["type"] if values["type"] in ("gpu", "cpu") else "accelerator",
        name=values["name"] and values["name"].strip(),
        telemetry=Telemetry(
            memory_total_bytes=total, memory_used_bytes=used, memory_free_bytes=free
        ),
        places=(sycl_id(selector),) if selector else (),
    )
    return _Found(handle, device, values)


def _once_each(found: list[_Found]) -> list[_Found]:
    """Each device once. Platforms list them in one order, so the nth of a model is the same."""
    kept: dict[tuple[object, ...], _Found] = {}
    counts: defaultdict[tuple[object, ...], int] = defaultdict(int)
    for each in sorted(found, key=lambda each: each.device.backend != _PREFERRED):
        listing = (each.model(), each.device.backend, each.values["platform_name"])
        counts[listing] += 1
        first = kept.setdefault((each.model(), counts[listing]), each)
        if first is not each:
            first.device = replace(first.device, places=first.device.places + each.device.places)
    return list(kept.values())


def _with_gpus(sycl: Sycl, found: list[_Found], unavailable: UnavailableLog) -> list[_Found]:
    """The devices with each tile's GPU, which Level Zero by default does not list."""
    gpus: list[_Found] = []
    result = []
    for each in found:
        key = each.device.id
        is_tile = known(sycl.get(each.handle, "has_aspect_is_component", key))
        if is_tile and (whole := known(sycl.get(each.handle, "composite_device", key))):
            gpu = next((gpu for gpu in gpus if gpu.handle == whole), None)
            if gpu is None:
                gpus.append(gpu := _read(sycl, whole, f"gpu of {key}", unavailable))
                result.append(gpu)
            each.device = replace(each.device, kind="tile", parent=gpu.device.id)
        result.append(each)
    return result


def _links(sycl: Sycl, found: list[_Found], unavailable: UnavailableLog) -> Iterator[Link]:
    gpus = [each for each in found if each.device.kind in ("gpu", "tile") and each.device.places]
    for ours, theirs in permutations(gpus, 2):
        key, peer = ours.device.id, theirs.device.id
        if ours.values["platform_name"] == theirs.values["platform_name"]:
            link: dict[str, Any] = {}
            for what in ("access", "atomics"):
                answer = sycl.can_access(ours.handle, theirs.handle, what, key)
                link[what] = unavailable.take_link(answer, what, key, peer)
            yield Link(key, peer, **link)
