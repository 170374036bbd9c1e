"""Helpers that read a GPU's properties, and identify the GPU in messages and commands."""

from devexplorer.model.identity import pci_address
from devexplorer.model.records import Device, Machine


def number(machine: Machine, device: Device, name: str) -> int | None:
    value = machine.value(device.id, name)
    return value if isinstance(value, int) else None


def named(device: Device) -> str:
    return f"{device.label} ({device.pci_bus_id})" if device.pci_bus_id else device.label


def twins(machine: Machine, device: Device) -> list[Device]:
    """The other GPUs of the same model."""
    return [
        d for d in machine.devices if d.name == device.name and d is not device and not d.parent
    ]


def smi_id(device: Device) -> str | None:
    """The value for nvidia-smi's `-i`. It is never raw text from a file, which could be unsafe."""
    if device.smi_index is not None:
        return str(device.smi_index)
    return pci_address(device.pci_bus_id or "")


def smi_command(device: Device, arguments: str) -> str:
    """An nvidia-smi command for this GPU, or for all GPUs if this one cannot be identified."""
    return f"nvidia-smi {arguments}" + (f" -i {gpu}" if (gpu := smi_id(device)) else "")
