"""What happens to a report on its way to us, and what must then still hold."""

import re
from dataclasses import fields, is_dataclass, replace

from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Source
from devexplorer.model.unavailable import REPORT


def prefixed(prefix):
    def add(text):
        lines = enumerate(text.splitlines(keepends=True))
        return "".join(prefix.format(n=n, second=n // 7) + line for n, line in lines)

    return add


def colored(start, end):
    return lambda text: re.sub(r"(?m)^(\s*)(\S.*)$", lambda m: f"{m[1]}{start}{m[2]}{end}", text)


CHANGES = {
    "tabs as spaces": str.expandtabs,
    "tabs as one space": lambda text: text.replace("\t", " "),
    "spaces collapsed": lambda text: re.sub(r"[ \t]+", " ", text),
    "no-break spaces": lambda text: text.expandtabs().replace(" ", "\xa0"),
    "color": colored("\x1b[4m", "\x1b[0m"),
    "color's residue": colored("[1;32m", "[0m"),
    "tput": colored("\x1b[1m", "\x1b(B\x1b[m"),
    "color spelled out": colored("^[[4m", "^[[0m"),
    "prompt": lambda text: f"(base) ada@gpu-1:~/work$ ./report\n{text}\n(base) ada@gpu-1:~/work$ ",
    "fence": lambda text: f"It fails here:\n\n```text\n{text}\n```\nAny idea, please?",
    "tight fence": lambda text: f"```{text.strip()}```",
    "string": lambda text: f"'''{text.strip()}'''",
    "quoted": prefixed("> "),
    "quoted twice": prefixed("> > "),
    "indented": prefixed("    "),
    "comment": prefixed("# "),
    "log": prefixed("2026-03-01T09:59:{second}.{n}Z "),
    "logger": prefixed("[2026-03-01 09:59:{second},{n}] INFO rank=0: "),
    "compose": prefixed("trainer-1  | "),
    "worker": prefixed("(Worker pid=4242) "),
    "first line logged": lambda text: f"INFO 03-01 09:59:00 env.py:12] {text}",
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "no last line end": str.rstrip,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "twice": lambda text: f"{text}\n{text}",
}


def content(snapshot):
    """All of it but where it came from, and the line numbers in its notes."""
    machine = machine_of(snapshot)
    gaps = tuple(
        replace(gap, reason=re.sub(r".*line \d+", "", gap.reason)) for gap in machine.unavailable
    )
    unique = {
        "unavailable": tuple(dict.fromkeys(gaps)),
        "samples": tuple(dict.fromkeys(machine.samples)),
    }
    return replace(machine, source=Source(), **unique)


def claims(snapshot):
    """Each thing that it states, as a set. A report cut short may state less, but nothing else."""
    machine = machine_of(snapshot)

    def stated(record, key):
        for field in fields(record):
            value = getattr(record, field.name)
            if is_dataclass(value):
                yield from stated(value, key)
            elif value is not None and not value == () == field.default:  # both mean unknown
                yield key, field.name, value

    rows = [
        *((host, "host") for host in machine.hosts),
        *((nic, nic.id) for nic in machine.nics),
        *((link, (link.device, link.peer)) for link in machine.links),
        *((t, (t.device, t.peer, t.route)) for t in machine.transfers),
        *((p, (p.device, p.pid)) for p in machine.processes),
        *((s, (s.device, s.time)) for s in machine.samples),
        *((build, build.name) for build in machine.frameworks),
    ]
    if len({sample.time for sample in machine.samples}) < 2 or not machine.samples:
        rows += [(device, device.id) for device in machine.devices]
    return {claim for record, key in rows for claim in stated(record, key)}


def notes(snapshot):
    return [gap.reason for gap in machine_of(snapshot).unavailable if gap.field == REPORT]
