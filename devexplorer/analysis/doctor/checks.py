"""Which of the doctor's checks had their facts, so that unchecked never passes for healthy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from devexplorer.analysis.doctor.installs import driver_cuda
from devexplorer.analysis.health import why_unresponsive
from devexplorer.model.missing import Cause
from devexplorer.model.records import Device, Machine
from devexplorer.model.unavailable import BUILD, CUDA
from devexplorer.model.vendors import AMD, INTEL, NVIDIA

_IN_FULL = {"nvidia-smi -q", "nvidia-smi XML"}  # what these lack, the card does not tell


@dataclass(frozen=True, slots=True)
class Check:
    """One thing that the doctor looks at, the facts that it `needs`, and the `command` for them.

    Without one that `is_main`, having no findings does not mean that the machine is healthy.

    >>> check = dx.doctor(dx.parse("GPU0 GPU1\\nGPU0 X NV4\\nGPU1 NV4 X\\n")).unchecked[0]
    >>> check.name, check.command
    ('driver', 'nvidia-smi')
    """

    name: str
    needs: str
    command: str
    is_main: bool = False


class Coverage(NamedTuple):
    checked: list[Check]
    unchecked: list[Check]

    @property
    def is_enough(self) -> bool:
        return not any(check.is_main for check in self.unchecked)


def _cards(machine: Machine) -> list[Device]:
    return [device for device in machine.devices if device.kind == "gpu"]


def _each_card(has_facts: Callable[[Machine, Device], object]) -> Callable[[Machine], bool]:
    return lambda machine: (
        bool(cards := _cards(machine)) and all(has_facts(machine, card) for card in cards)
    )


def _knows(name: str) -> Callable[[Machine], object]:
    """A card that lacks the feature, as most GeForce cards lack ECC, has nothing to check."""

    def has_facts(machine: Machine, card: Device) -> bool:
        value = getattr(card.telemetry, name, machine.value(card.id, name))
        gaps = (gap for gap in machine.unavailable_about(name) if gap.device == card.id)
        return value is not None or any(gap.cause is Cause.NOT_SUPPORTED for gap in gaps)

    return lambda machine: _IN_FULL & set(machine.source.reports) or _each_card(has_facts)(machine)


def _answers(machine: Machine, card: Device) -> bool:
    now = card.telemetry
    readings = now.utilization_percent, now.temperature_celsius, now.memory_used_bytes
    return any(each is not None for each in readings) or bool(why_unresponsive(machine, card))


def _cuda_failed(machine: Machine) -> bool:
    failure = machine.failure_of(CUDA)
    return failure is not None and failure.cause is not Cause.STARTING


def _knows_driver(machine: Machine) -> bool:
    return bool(driver_cuda(machine)) or _cuda_failed(machine)


def _tried_cuda(machine: Machine) -> bool:
    was_asked = any(host.selected_uuids is not None for host in machine.hosts)
    return was_asked or bool(machine.numbered()) or _cuda_failed(machine)


def _knows_builds(machine: Machine) -> bool:
    has_looked = machine.setup is not None and not machine.unavailable_about(BUILD)
    return has_looked or any(build.backend for build in machine.frameworks)


def _knows_links(machine: Machine) -> bool:
    return any(link.kind for link in machine.links) or any(
        fact.group == "NVLink" for fact in machine.properties
    )


_BUILDS = Check("builds", "the frameworks' builds", "python -m torch.utils.collect_env", True)
_SAVE = "devexplorer save machine.json --redact"  # the file is meant for someone else
_READINGS = "each card's load, temperature and memory"
# Each check, the test for its facts, and the least number of cards for which it applies.
_Row = tuple[Check, Callable[[Machine], object], int]
_CHECKS: dict[str, tuple[_Row, ...]] = {
    NVIDIA: (
        (Check("driver", "the driver's version", "nvidia-smi", True), _knows_driver, 0),
        (Check("cards", _READINGS, "nvidia-smi", True), _each_card(_answers), 0),
        (
            Check("CUDA", "whether CUDA starts", _SAVE, True),
            _tried_cuda,
            0,
        ),
        (_BUILDS, _knows_builds, 0),
        (Check("ECC", "memory error counts", "nvidia-smi -q"), _knows("ecc_enabled"), 0),
        (Check("throttling", "clock events", "nvidia-smi -q"), _knows("throttle_reasons"), 0),
        (Check("PCIe", "each link's width", "nvidia-smi -q"), _knows("pcie_width"), 0),
        (Check("NVLink", "the links that are up", "nvidia-smi nvlink -s"), _knows_links, 2),
        (Check("copies", "measured copies", "%gpu measure"), lambda m: m.transfers, 0),
        (Check("real work", "the deep checks", "%gpu doctor --deep"), lambda m: m.probes, 0),
    ),
    AMD: (
        (Check("cards", _READINGS, "rocm-smi", True), _each_card(_answers), 0),
        (_BUILDS, _knows_builds, 0),
    ),
    INTEL: (
        (Check("cards", _READINGS, _SAVE, True), _each_card(_answers), 0),
        (_BUILDS, _knows_builds, 0),
    ),
}


def coverage(machine: Machine) -> Coverage:
    """In a cluster, a check has run only if it has on every host that has a GPU."""
    has_run: dict[Check, bool] = {}
    for host in [each for each in machine.members if each.devices] or [machine]:
        cards = _cards(host)
        told = {error.vendor for error in host.errors} & _CHECKS.keys() - {NVIDIA}
        vendors = {card.vendor for card in cards} & _CHECKS.keys() or told or {NVIDIA}
        own = host.nvidia_only() if NVIDIA in vendors else host
        for check, has_facts, least in _CHECKS[next(v for v in _CHECKS if v in vendors)]:
            if len(cards) >= least:
                has_run[check] = has_run.get(check, True) and bool(has_facts(own))
    return Coverage(*([c for c in has_run if has_run[c] is state] for state in (True, False)))
