"""Which MIG slices CUDA lists together, by "CUDA Device Enumeration" in NVIDIA's MIG guide."""

from devexplorer.model.records import Device, Host, Machine

ONE_SLICE = "with drivers older than 570, CUDA lists only one MIG slice and no other GPU"
ONE_FOR_EACH_INSTANCE = "CUDA lists only one MIG slice per GPU instance"


def lists_one_slice(host: Host) -> bool:
    """Whether the driver is from before R570. One of unknown version counts as that."""
    branch = (host.driver_version or "").partition(".")[0]
    return not (branch.isdecimal() and int(branch[:4]) >= 570)


def gpu_instance(machine: Machine, device: Device) -> object:
    """A key that only the slices of one GPU instance share."""
    number = machine.value(device.id, "gpu_instance_id")
    return device.id if number is None else (device.parent, number)


def why_displaced(machine: Machine, host: Host, device: Device, listed: list[Device]) -> str | None:
    """The rule that keeps CUDA from listing a device beside the `listed` ones, if one does."""
    slices = [other for other in listed if other.kind == "mig" and other.id != device.id]
    if slices and lists_one_slice(host):
        return ONE_SLICE
    taken = {gpu_instance(machine, other) for other in slices}
    return ONE_FOR_EACH_INSTANCE if gpu_instance(machine, device) in taken else None
