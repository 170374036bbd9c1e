"""What is read from NVML for each device. A new field is one row of `FIELDS`.

Every row is in the `properties` table. One that has the name of a field of `Device` or `Telemetry`
fills that too, and one of `Telemetry` is read again on every tick.
"""

from collections.abc import Callable, Container, Iterable
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from devexplorer.model.identity import number_ranges, pci_address
from devexplorer.model.modes import COMPUTE_MODES
from devexplorer.model.systems import IS_WINDOWS

# A function's name after "nvmlDeviceGet", then its arguments after the handle.
Call = tuple[Any, ...]


class Field(NamedTuple):
    """One value, and the call that gives it.

    `convert` gives None if the answer lacks the value. `fallback` is the call for older drivers.
    """

    name: str
    group: str
    call: Call
    convert: Callable[[Any], Any] = lambda answer: answer
    unit: str | None = None
    fallback: Call | None = None
    of: Literal["gpu", "slice", "both"] = "gpu"  # whole GPUs, MIG slices or both


_THROTTLES = {
    0x002: "application clock setting",
    0x004: "power cap",
    0x008: "hardware slowdown",
    0x010: "sync boost",
    0x020: "thermal slowdown",
    0x040: "hardware thermal slowdown",
    0x080: "power brake",
    0x100: "display clock setting",
    0x200: "board limit",
    0x400: "reliability",
}
_IDLE = 0x001  # lowers the clocks, but is not throttling
_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",
}
_MASK_WORDS = 64  # of 64 bits each: 4,096 CPUs
_MEMORY_V2 = 0x02000028


def _throttles(mask: int) -> tuple[str, ...]:
    bits = (1 << position for position in range(mask.bit_length()))
    return tuple(_THROTTLES.get(bit, f"reason {bit:#x}") for bit in bits if mask & bit & ~_IDLE)


def _set_bits(words: Iterable[int]) -> str | None:
    mask = sum(word << 64 * position for position, word in enumerate(words))
    return number_ranges(bit for bit in range(mask.bit_length()) if mask >> bit & 1) or None


def bus_id(pci: Any) -> str | None:
    """The address in NVML's PCI record, unless the driver left something else there."""
    try:
        return pci_address(pci.busId)  # the bindings decode it only now
    except UnicodeDecodeError:
        return None


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


def _current(modes: list[int]) -> bool:
    return bool(modes[0])


def _fabric_state(fabric: Any) -> str | None:
    outcome = f"failed with error {fabric.status}" if fabric.status else "ready"
    return {1: "not started", 2: "in progress", 3: outcome}.get(fabric.state)


def _memory(part: str) -> Field:
    """One part of the memory. The call's first version has no `reserved`, and counts it as used."""
    return Field(
        f"memory_{part}_bytes",
        "Memory",
        ("MemoryInfo", _MEMORY_V2),
        lambda memory: getattr(memory, part, None),
        "bytes",
        fallback=("MemoryInfo",),
        of="both",
    )


MIG_ENABLED = Field("mig_enabled", "Modes", ("MigMode",), _current)
_DRIVER_MODEL = Field(
    "driver_model",
    "Modes",
    ("DriverModel",),
    lambda models: {0: "WDDM", 1: "TCC", 2: "MCDM"}.get(models[0]),
    fallback=("DriverModel_v1",),
)

FIELDS = (
    Field("uuid", "Identity", ("UUID",), of="both"),
    Field("name", "Identity", ("Name",), of="both"),
    Field("pci_bus_id", "Identity", ("PciInfo",), bus_id),
    Field("compute_capability", "Identity", ("CudaComputeCapability",), "{0[0]}.{0[1]}".format),
    Field("cpu_affinity", "Affinity", ("CpuAffinity", _MASK_WORDS), _set_bits),
    Field("numa_affinity", "Affinity", ("MemoryAffinity", _MASK_WORDS, 0), _set_bits),
    *map(_memory, ("total", "reserved", "used", "free")),
    Field("utilization_percent", "Load", ("UtilizationRates",), attrgetter("gpu"), "%"),
    Field("memory_activity_percent", "Load", ("UtilizationRates",), attrgetter("memory"), "%"),
    Field("temperature_celsius", "Power and heat", ("Temperature", 0), unit="°C"),
    Field("power_watts", "Power and heat", ("PowerUsage",), _watts, "W"),
    Field("power_limit_watts", "Power and heat", ("EnforcedPowerLimit",), _watts, "W"),
    Field("sm_clock_mhz", "Clocks", ("ClockInfo", 1), unit="MHz"),
    Field("memory_clock_mhz", "Clocks", ("ClockInfo", 2), unit="MHz"),
    Field(
        "throttle_reasons",
        "Clocks",
        ("CurrentClocksEventReasons",),
        _throttles,
        fallback=("CurrentClocksThrottleReasons",),
    ),
    Field("architecture", "Identity", ("Architecture",), _ARCHITECTURES.get),
    Field("serial_number", "Identity", ("Serial",)),
    Field("board_part_number", "Identity", ("BoardPartNumber",)),
    Field("vbios_version", "Identity", ("VbiosVersion",)),
    Field("device_minor_number", "Identity", ("MinorNumber",)),
    Field("bar1_total_bytes", "Memory", ("BAR1MemoryInfo",), attrgetter("bar1Total"), "bytes"),
    Field("max_sm_clock_mhz", "Clocks", ("MaxClockInfo", 1), unit="MHz"),
    Field("max_memory_clock_mhz", "Clocks", ("MaxClockInfo", 2), unit="MHz"),
    Field("performance_state", "Clocks", ("PerformanceState",), "P{}".format),
    Field(
        "default_power_limit_watts", "Power and heat", ("PowerManagementDefaultLimit",), _watts, "W"
    ),
    Field("slowdown_celsius", "Power and heat", ("TemperatureThreshold", 1), unit="°C"),
    Field("shutdown_celsius", "Power and heat", ("TemperatureThreshold", 0), unit="°C"),
    Field("fan_speed_percent", "Power and heat", ("FanSpeed",), unit="%"),
    Field("ecc_enabled", "ECC", ("EccMode",), _current),
    Field("ecc_corrected_errors", "ECC", ("TotalEccErrors", 0, 0)),
    Field("ecc_uncorrected_errors", "ECC", ("TotalEccErrors", 1, 0)),
    Field("ecc_lifetime_corrected_errors", "ECC", ("TotalEccErrors", 0, 1)),
    Field("ecc_lifetime_uncorrected_errors", "ECC", ("TotalEccErrors", 1, 1)),
    Field("row_remap_pending", "ECC", ("RemappedRows",), lambda rows: bool(rows[2])),
    Field("row_remap_failed", "ECC", ("RemappedRows",), lambda rows: bool(rows[3])),
    Field("fabric_state", "NVLink", ("GpuFabricInfo",), _fabric_state),
    Field("pcie_generation", "PCIe", ("CurrPcieLinkGeneration",)),
    Field("pcie_max_generation", "PCIe", ("MaxPcieLinkGeneration",)),
    Field("pcie_width", "PCIe", ("CurrPcieLinkWidth",), unit="lanes"),
    Field("pcie_max_width", "PCIe", ("MaxPcieLinkWidth",), unit="lanes"),
    Field("pcie_replays", "PCIe", ("PcieReplayCounter",)),
    Field("compute_mode", "Modes", ("ComputeMode",), COMPUTE_MODES.get),
    _DRIVER_MODEL if IS_WINDOWS else Field("persistence_mode", "Modes", ("PersistenceMode",), bool),
    MIG_ENABLED,
    Field("gpu_instance_id", "Identity", ("GpuInstanceId",), of="slice"),
    Field("compute_instance_id", "Identity", ("ComputeInstanceId",), of="slice"),
)


def named(names: Container[str]) -> tuple[Field, ...]:
    """The rows that have one of these names."""
    return tuple(field for field in FIELDS if field.name in names)
