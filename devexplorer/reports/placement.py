"""Matches the GPUs of a new report to the GPUs that are already known.

A number is trusted only within one numbering, since CUDA's order may differ from nvidia-smi's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import uuid_digits
from devexplorer.model.vendors import NVIDIA
from devexplorer.reports.report import Numbering, Report, Values


@dataclass(slots=True, eq=False)
class Gpu:
    """One GPU. `sources` has the report behind each value, and `parts` its slices or tiles."""

    vendor: str
    first_seen: Report
    numbers: dict[Numbering, int] = field(default_factory=dict)
    values: Values = field(default_factory=dict)
    sources: dict[str, Report] = field(default_factory=dict)
    parts: dict[int, "Gpu"] = field(default_factory=dict)


@dataclass(slots=True)
class Placement:
    """By number in the report; None is a new GPU. Unless `exact`, equal GPUs may be swapped."""

    gpus: dict[int, Gpu | None]
    exact: bool = True
    note: str | None = None


def contradiction(first: Report, second: Report, what: str, a: Any, b: Any) -> DevExplorerError:
    return DevExplorerError(
        f"{first} and {second} contradict each other: {what} is {a} in the first and {b} in the"
        " second. If they come from different machines or times, load them separately and compare"
        " them with dx.diff()."
    )


def identity(values: Values, name: str) -> Any:
    if name != "uuid" or not values.get(name):
        return values.get(name)
    digits = uuid_digits(values[name])
    if len(digits) == 32 and digits.endswith("8086"):  # xpu-smi prints Level Zero's backwards
        return "".join(digits[start : start + 2] for start in range(30, -1, -2))
    return digits


def agree(name: str, first: Any, second: Any) -> bool:
    if name == "memory_total_bytes":  # CUDA leaves out the driver's reserve, and ECC takes a share
        return bool(abs(first - second) <= 0.15 * max(first, second))
    if name == "name":
        bare = [
            text.lower().removeprefix("nvidia ").partition(" mig ")[0] for text in (first, second)
        ]
        if elided := [text.partition("...")[0].strip() for text in bare if "..." in text]:
            return all(text.startswith(min(elided, key=len)) for text in bare)
        return bare[0] == bare[1] or "graphics device" in bare
    return bool(identity({name: first}, name) == identity({name: second}, name))


def place(report: Report, known: Sequence[Gpu], complete: Report | None) -> Placement | None:
    """None if the GPUs cannot be matched. `complete` is an earlier report that listed every GPU."""
    ours = {number: report.devices[number, None].values for number in report.gpus()}
    gpus = _same_gpus(report, ours, known)
    if not known or all(gpus.values()):
        return Placement(gpus)
    if report.numbering != "none" and all(report.numbering in gpu.numbers for gpu in known):
        return Placement(gpus)
    if complete and report.vendor == NVIDIA:
        if len(ours) > len(known) and not any(gpu.parts for gpu in known):
            raise contradiction(complete, report, "the number of GPUs", len(known), len(ours))
        for name in ("uuid", "pci_bus_id", "name"):
            theirs = [gpu.values.get(name) for gpu in known]
            for number, values in ours.items() if all(theirs) else ():
                value, is_known = values.get(name), bool(gpus[number])
                if value and name == "name":
                    is_known = any(agree(name, value, other) for other in theirs)
                if value and not is_known:
                    source = known[0].sources[name]
                    raise contradiction(source, report, f"the GPU {value}", "missing", "listed")
    in_order = sorted(known, key=lambda gpu: gpu.numbers.get("tool", 0))
    if report.numbering == "none" and complete and len(ours) == len(known):  # nvidia-smi's order
        return Placement(dict(zip(ours, in_order, strict=True)))
    return _inferred(ours, known, gpus) if len(ours) == len(known) else None


def _same_gpus(
    report: Report, ours: dict[int, Values], known: Sequence[Gpu]
) -> dict[int, Gpu | None]:
    def unique(keys: Sequence[Any]) -> dict[Any, Gpu]:
        """Empty if keys repeat, as they do when people blank out identifiers."""
        index = {key: gpu for key, gpu in zip(keys, known, strict=True) if key is not None}
        return index if len(index) == sum(key is not None for key in keys) else {}

    lookups: list[tuple[dict[Any, Gpu], Callable[[int], Any]]] = []
    for name in ("uuid", "pci_bus_id"):
        theirs = {number: identity(values, name) for number, values in ours.items()}
        if len(set(theirs.values()) - {None}) == sum(key is not None for key in theirs.values()):
            lookups.append((unique([identity(gpu.values, name) for gpu in known]), theirs.get))
    if report.numbering != "none":  # the tool's numbers are trusted most, and the runtime's least
        by_number = unique([gpu.numbers.get(report.numbering) for gpu in known])
        lookups.insert(0 if report.numbering == "tool" else len(lookups), (by_number, int))
    return {
        number: next(filter(None, (index.get(key(number)) for index, key in lookups)), None)
        for number in ours
    }


def _inferred(
    ours: dict[int, Values], known: Sequence[Gpu], matches: dict[int, Gpu | None]
) -> Placement | None:
    """Match two equally long lists of GPUs that have no identifier in common."""
    if len(known) == 1:
        return Placement(dict.fromkeys(ours, known[0]))
    if any(matches.values()):
        return None
    addresses = {values.get("pci_bus_id"): number for number, values in ours.items()}
    are_numbered = all("tool" in gpu.numbers and gpu.vendor == NVIDIA for gpu in known)
    if are_numbered and None not in addresses and len(addresses) == len(ours):
        in_order = sorted(known, key=lambda gpu: gpu.numbers["tool"])
        numbers = (addresses[address] for address in sorted(addresses, key=str))
        note = "its GPUs were matched to nvidia-smi's numbers by the order of their PCI addresses"
        return Placement(dict(zip(numbers, in_order, strict=True)), note=note)
    by_name = {gpu.values.get("name"): gpu for gpu in known}
    names = {values.get("name") for values in ours.values()}
    if None not in names and len(names) == len(known) and names == by_name.keys():
        return Placement({number: by_name[values["name"]] for number, values in ours.items()})
    first = next(iter(ours.values()))
    if all(values == first for values in ours.values()):
        return Placement(dict(zip(ours, known, strict=True)), exact=False)
    return None
