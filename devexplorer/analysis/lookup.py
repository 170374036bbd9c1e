"""Finds the one device that a user means."""

import re

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import CUDA_PREFIX, HIP_PREFIX, pci_address, sycl_id, uuid_digits
from devexplorer.model.missing import Cause
from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import (
    CUDA,
    NVML,
    REPORT,
    SYCL,
    TORCH,
    WHOLE_HOST,
    no_devices_field,
)
from devexplorer.model.vendors import device_prefix

_FORMS = 'Use a name such as "cuda:0" or "GPU0", a UUID or its prefix, or a PCI address.'


def find_device(machine: Machine, ref: str) -> Device:
    matches = _matches(machine, ref.strip())
    if len(matches) == 1:
        return matches[0]
    if matches:
        labels = ", ".join(device.label for device in matches)
        raise DevExplorerError(f"{ref!r} matches several devices ({labels}). Use one of those.")
    if not machine.devices:
        raise DevExplorerError(f"There is no device {ref!r}. {why_no_devices(machine)}")
    present = ", ".join(
        device.label
        + ("" if device.ordinal is None else f" ({device_prefix(device.vendor)}:{device.ordinal})")
        for device in machine.devices
    )
    silent = "".join(
        f" {library}'s devices may be missing ({reason})."
        for library in (TORCH, SYCL)
        if (reason := machine.reasons().get((None, library)))
    )
    raise DevExplorerError(f"There is no device {ref!r} among {present}.{silent} {_FORMS}")


def _matches(machine: Machine, ref: str) -> list[Device]:
    devices = machine.devices
    if placed := [d for d in devices if {ref, sycl_id(ref)} & set(d.places)]:
        return placed
    if named := re.fullmatch(r"(cuda|xpu|hip)(?::(\d{1,9}))?", ref.lower()):
        word = CUDA_PREFIX if named[1] == HIP_PREFIX else named[1]
        of_kind = [
            d
            for d in devices
            if device_prefix(d.vendor) == word and (named[1] != HIP_PREFIX or not d.is_cuda)
        ]
        current = {context.device for context in machine.contexts if context.current}
        in_use = [] if named[2] else [device for device in of_kind if device.id in current]
        return in_use or [device for device in of_kind if device.ordinal == int(named[2] or 0)]
    if labeled := [device for device in devices if device.label.lower() == ref.lower()]:
        return labeled
    if address := pci_address(ref):
        return [d for d in devices if d.pci_bus_id == address and d.parent is None]
    if re.fullmatch(r"\d{1,2}", ref):  # probably an index, so never taken for a UUID prefix
        as_cuda = _matches(machine, f"cuda:{ref}")
        if not as_cuda or as_cuda != _matches(machine, f"GPU{int(ref)}"):
            raise DevExplorerError(
                f'{ref!r} is ambiguous. Write "cuda:{ref}", or "GPU{ref}" as in nvidia-smi.'
            )
        return as_cuda
    digits = uuid_digits(ref)
    return [d for d in devices if digits and d.uuid and uuid_digits(d.uuid).startswith(digits)]


def why_no_devices(machine: Machine) -> str:
    """One sentence that says why a machine has no devices."""
    if silent := machine.failure_of(WHOLE_HOST):
        return f"This host did not respond: {silent.reason}."
    subjects = {NVML, CUDA, SYCL, TORCH, REPORT}
    has_nvidia_gpu = machine.system and machine.system.pci_gpus
    if machine.failure_of(no_devices_field(TORCH)) and not has_nvidia_gpu:
        subjects -= {NVML, CUDA}  # NVIDIA's driver is not needed here
    failures = [
        unknown
        for unknown in reversed(machine.unavailable)
        if unknown.subject in subjects or unknown.cause is Cause.NONE_LISTED
    ]
    # Each reason once. NVML and CUDA word a missing driver differently.
    reasons = {f.cause if f.cause is Cause.NO_DRIVER else f.reason: f.reason for f in failures}
    return f"No GPU was found: {'; '.join(reasons.values()) or 'the driver reports no devices'}."
