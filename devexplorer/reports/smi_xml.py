"""`nvidia-smi -q -x`."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError
from xml.parsers.expat import ErrorString

from defusedxml import ElementTree

from devexplorer.reports.lines import Format, Lines, begins_with
from devexplorer.reports.report import Entry, Report
from devexplorer.reports.smi_fields import BY_NAME, FIELDS, THROTTLES, fill, put
from devexplorer.reports.smi_table import PROCESS_KINDS
from devexplorer.reports.values import printed_time, whole

_START, _END = "<nvidia_smi_log>", "</nvidia_smi_log>"
_UNDEFINED_ENTITY = 11


def _read(lines: Lines) -> Report:
    while lines.text and _START not in lines.text:  # the document type
        lines.advance()
    first = lines.number
    root = _parse(lines)
    cards = root.findall("gpu")
    if not cards:
        raise lines.error("the XML lists no GPU", first)
    versions = {
        "driver_version": ("driver_version", "kmd_version"),
        "cuda_version": ("cuda_version", "cuda_umd_version"),
    }
    report = Report(taken_at=printed_time([_text(root, "timestamp")]))
    for name, tags in versions.items():
        if match := next(
            filter(None, (re.fullmatch(r"[0-9.]+", _text(root, tag)) for tag in tags)), None
        ):
            report.host[name] = match[0]
    if (attached := _text(root, "attached_gpus")) != str(len(cards)):
        # As after `-i`: a card's place in the file is then not its number.
        report.numbering, report.complete = "none", False
        if attached.isdecimal():
            report.notes.append(
                f"{lines.place(first)}: it has {len(cards)} of {attached[:9]} GPUs, so their"
                " numbers are unknown"
            )
    for number, card in enumerate(cards):
        try:
            _read_card(card, report, number)
        except ValueError as error:
            raise lines.error(f"in the XML's GPU {number}, {error}", first) from None
    return report


def _parse(lines: Lines) -> Element:
    """From the root element on. The document type is left out, and with it every entity."""
    kept: list[str] = []
    numbers = []
    while lines.text and not (kept and kept[-1].endswith(_END)):
        text, end, _ = lines.text.partition(_END)
        kept.append((text if kept else text[text.index(_START) :]) + end)
        numbers.append(lines.number)
        lines.advance()
    if not kept or not kept[-1].endswith(_END):
        raise lines.cut_short(f"{_END} is missing")
    try:
        root: Element = ElementTree.fromstring("\n".join(kept), forbid_dtd=True)
    except ParseError as error:
        number = numbers[min(error.position[0], len(numbers)) - 1]
        if error.code == _UNDEFINED_ENTITY:
            raise lines.error(
                "it uses an XML entity, and those are never expanded", number
            ) from None
        raise lines.cut_short(ErrorString(error.code), number) from None
    return root


def _text(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def _fields(element: Element) -> Iterator[tuple[str, str]]:
    for field in FIELDS:
        for path in field.paths.split():
            if text := _text(element, path):
                yield field.name, text


def _read_card(card: Element, report: Report, number: int) -> None:
    entry = report.device(number)
    address = (
        [("pci_bus_id", card.get("id", ""))]
        if re.fullmatch(r"\w+:\w+:\w+\.\w", card.get("id", ""))
        else []
    )
    fill(entry, [*_fields(card), *address, *_ecc_totals(card)])
    reasons = [*card.findall("clocks_event_reasons/*"), *card.findall("clocks_throttle_reasons/*")]
    states = {
        reason.tag.partition("_reason_")[2]: (reason.text or "").strip() for reason in reasons
    }
    if {"Active", "Not Active"} & set(states.values()):
        put(
            entry,
            "throttle_reasons",
            tuple(name for tag, name in THROTTLES.items() if states.get(tag) == "Active"),
        )
    slices = {}
    for position, element in enumerate(card.findall("mig_devices/mig_device")):
        part = report.device(number, whole(_text(element, "index") or str(position)))
        fill(part, _fields(element))
        slices[_instance(element)] = part
    if card.find("processes") is not None and _text(card, "processes") != "N/A":
        for owner in (entry, *slices.values()):
            owner.processes = []
        for process in card.findall("processes/process_info"):
            _add_process(slices.get(_instance(process), entry), process)


def _instance(element: Element) -> tuple[str, str]:
    return _text(element, "gpu_instance_id"), _text(element, "compute_instance_id")


def _ecc_totals(card: Element) -> Iterator[tuple[str, str]]:
    """From Turing on there is no total, but a count for each kind of memory."""
    for span, counter in (("", "volatile"), ("lifetime_", "aggregate")):
        for ours, theirs in (("corrected", "_correctable"), ("uncorrected", "_uncorrectable")):
            texts = [
                (e.text or "").strip()
                for e in card.findall(f"ecc_errors/{counter}/*")
                if theirs in e.tag
            ]
            if counts := [whole(text) for text in texts if text.isdecimal()]:
                yield f"ecc_{span}{ours}_errors", str(sum(counts))


def _add_process(owner: Entry, process: Element) -> None:
    if owner.processes is not None:
        owner.processes.append(
            {
                "pid": whole(_text(process, "pid")),
                "kind": PROCESS_KINDS.get(_text(process, "type"), "compute"),
                "command": _text(process, "process_name") or None,
                "memory_bytes": BY_NAME["memory_used_bytes"].read(_text(process, "used_memory")),
            }
        )


FORMAT = Format(
    "nvidia-smi XML", "nvidia-smi -q -x", begins_with(f"<!DOCTYPE nvidia_smi_log|{_START}"), _read
)
