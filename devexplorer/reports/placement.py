"""Which of the cards known so far each card of another report is.

A number is trusted only within one numbering: CUDA's order need not be nvidia-smi's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from devexplorer.model.errors import DevExplorerError
from devexplorer.model.identity import uuid_digits
from devexplorer.model.vendors import NVIDIA
from devexplorer.reports.report import Numbering, Report, Values


@dataclass(slots=True, eq=False)
class Card:
    """`told_by` has the report behind each value, and `parts` the slices or tiles."""

    vendor: str
    first_seen: Report
    numbers: dict[Numbering, int] = field(default_factory=dict)
    values: Values = field(default_factory=dict)
    told_by: dict[str, Report] = field(default_factory=dict)
    parts: dict[int, "Card"] = field(default_factory=dict)


@dataclass(slots=True)
class Placement:
    """By number in the report; None is a new card. If not `exact`, equal cards may be swapped."""

    cards: dict[int, Card | None]
    exact: bool = True
    note: str | None = None


def contradiction(first: Report, second: Report, about: str) -> DevExplorerError:
    return DevExplorerError(
        f"{first} and {second} contradict each other: {about}. "
        "If they are of two machines or times, load them apart and use dx.diff."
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
        elided = [text.partition("...")[0].strip() for text in bare if "..." in text]
        return (
            all(text.startswith(min(elided, key=len)) for text in bare)
            if elided
            else bare[0] == bare[1] or "graphics device" in bare
        )
    return bool(identity({name: first}, name) == identity({name: second}, name))


def place(report: Report, known: Sequence[Card], complete: Report | None) -> Placement | None:
    """None if it cannot be told. `complete` is an earlier report that listed every card."""
    ours = {number: report.devices[number, None].values for number in report.cards()}
    cards = _twins(report, ours, known)
    if not known or all(cards.values()):
        return Placement(cards)
    if report.numbering != "none" and all(report.numbering in card.numbers for card in known):
        return Placement(cards)
    if complete and report.vendor == NVIDIA:
        if len(ours) > len(known) and not any(card.parts for card in known):
            raise contradiction(complete, report, f"they list {len(known)} and {len(ours)} GPUs")
        for name in ("uuid", "pci_bus_id"):
            strangers = [ours[number].get(name) for number, card in cards.items() if card is None]
            if any(strangers) and all(card.values.get(name) for card in known):
                other = known[0].told_by[name]
                raise contradiction(
                    other, report, f"only the second has the GPU {next(filter(None, strangers))}"
                )
        names = [card.values.get("name") for card in known]
        for name in (
            filter(None, {values.get("name") for values in ours.values()}) if all(names) else ()
        ):
            if not any(agree("name", name, other) for other in names):
                raise contradiction(
                    known[0].told_by["name"], report, f"only the second has a {name}"
                )
    in_order = sorted(known, key=lambda card: card.numbers.get("tool", 0))
    if report.numbering == "none" and complete and len(ours) == len(known):  # nvidia-smi's order
        return Placement(dict(zip(ours, in_order, strict=True)))
    return _inferred(ours, known, cards) if len(ours) == len(known) else None


def _twins(
    report: Report, ours: dict[int, Values], known: Sequence[Card]
) -> dict[int, Card | None]:
    def unique(keys: Sequence[Any]) -> dict[Any, Card]:
        """People blank identifiers out, which makes them all equal."""
        index = {key: card for key, card in zip(keys, known, strict=True) if key is not None}
        return index if len(index) == sum(key is not None for key in keys) else {}

    lookups: list[tuple[dict[Any, Card], Callable[[int], Any]]] = []
    if report.numbering == "tool":
        lookups.append(
            (unique([card.numbers.get("tool") for card in known]), lambda number: number)
        )
    for name in ("uuid", "pci_bus_id"):
        theirs = {number: identity(values, name) for number, values in ours.items()}
        if len(set(theirs.values()) - {None}) == sum(key is not None for key in theirs.values()):
            lookups.append((unique([identity(card.values, name) for card in known]), theirs.get))
    if report.numbering == "runtime":
        lookups.append(
            (unique([card.numbers.get("runtime") for card in known]), lambda number: number)
        )
    return {
        number: next(filter(None, (index.get(key(number)) for index, key in lookups)), None)
        for number in ours
    }


def _inferred(
    ours: dict[int, Values], known: Sequence[Card], twins: dict[int, Card | None]
) -> Placement | None:
    """For as many cards on each side, with no identifier in common."""
    if len(known) == 1:
        return Placement(dict.fromkeys(ours, known[0]))
    if any(twins.values()):
        return None
    addresses = {values.get("pci_bus_id"): number for number, values in ours.items()}
    if (
        None not in addresses
        and len(addresses) == len(ours)
        and all("tool" in card.numbers and card.vendor == NVIDIA for card in known)
    ):
        in_order = sorted(known, key=lambda card: card.numbers["tool"])
        numbers = (addresses[address] for address in sorted(addresses, key=str))
        note = (
            "its GPUs were matched to nvidia-smi's numbers by PCI address, which is the order that"
            " nvidia-smi uses"
        )
        return Placement(dict(zip(numbers, in_order, strict=True)), note=note)
    by_name = {card.values.get("name"): card for card in known}
    if (
        None not in by_name
        and len(by_name) == len(known)
        and {v.get("name") for v in ours.values()} == by_name.keys()
    ):
        return Placement({number: by_name[values["name"]] for number, values in ours.items()})
    first = next(iter(ours.values()))
    if all(values == first for values in ours.values()):
        return Placement(dict(zip(ours, known, strict=True)), exact=False)
    return None
