"""Finds the one device that a user means."""

import re

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import pci_address, uuid_digits
from devexplorer.model.records import CUDA, NVML, REPORT, WHOLE_HOST, Device, Machine

_FORMS = 'Name a device as "cuda:0", "GPU0", a UUID or its start, or a PCI address.'


def find_device(machine: Machine, ref: str) -> Device:
    matches = _matches(machine, ref.strip())
    if len(matches) == 1:
        return matches[0]
    if matches:
        labels = ", ".join(device.label for device in matches)
        raise DevExplorerError(f"{ref!r} fits several devices ({labels}). Give more of it.")
    if not machine.devices:
        raise DevExplorerError(f"There is no device {ref!r}. {why_no_devices(machine)}")
    present = ", ".join(
        device.label + ("" if device.ordinal is None else f" (cuda:{device.ordinal})")
        for device in machine.devices
    )
    raise DevExplorerError(f"There is no device {ref!r} among {present}. {_FORMS}")


def _matches(machine: Machine, ref: str) -> list[Device]:
    devices = machine.devices
    if ref.lower() == "cuda":
        current = [context.device for context in machine.contexts if context.current]
        return [d for d in devices if (d.id in current if current else d.ordinal == 0)]
    if ordinal := re.fullmatch(r"cuda:(\d{1,9})", ref, re.IGNORECASE):
        return [device for device in devices if device.ordinal == int(ordinal[1])]
    if labelled := [device for device in devices if device.label.lower() == ref.lower()]:
        return labelled
    if address := pci_address(ref):
        return [d for d in devices if d.pci_bus_id == address and d.parent is None]
    if re.fullmatch(r"\d{1,2}", ref):  # too easily meant as an index to be taken for a UUID
        raise DevExplorerError(
            f'{ref!r} could be "cuda:{ref}" or nvidia-smi\'s "GPU{ref}". Say which.'
        )
    digits = uuid_digits(ref)
    return [d for d in devices if digits and d.uuid and uuid_digits(d.uuid).startswith(digits)]


def why_no_devices(machine: Machine) -> str:
    """One sentence, for a machine without devices."""
    if silent := machine.reasons().get((None, WHOLE_HOST)):
        return f"This host gave no answer: {silent}."
    reasons = [gap.reason for gap in machine.unavailable if gap.field in (NVML, CUDA, REPORT)]
    causes = {reason.partition(" (")[0]: reason for reason in reversed(reasons)}  # each once
    return f"No GPU was found: {'; '.join(causes.values()) or 'the driver lists none'}."
