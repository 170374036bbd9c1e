"""The snapshot file: a `Machine` as versioned JSON text."""

import json
from collections import Counter
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

from devexplorer.model.cleaning import cleaned
from devexplorer.model.codec import DecodeError, decode, encode
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.fields import Mark, marked
from devexplorer.model.migrations import migrate
from devexplorer.model.profile import Profile
from devexplorer.model.records import Machine

FORMAT = "devexplorer-snapshot"
VERSION = 3
# On one host. Far more than any has, so that every file saved from a real machine opens.
MAX_DEVICES = 4096
_LATEST_TIME = 9e9  # pandas timestamps end in the year 2262


def dumps(machine: Machine) -> str:
    """The file's text, without secrets. It has one record a line so that two files compare well."""
    body = encode(cleaned(replace(machine, source=replace(machine.source, file=None))))
    return _object({"format": FORMAT, "version": VERSION, **body}, "") + "\n"


def _object(entries: dict[str, Any], indent: str) -> str:
    lines = []
    for key, value in entries.items():
        if isinstance(value, list):
            item = partial(_object, indent=f"{indent}  ") if key == "profiles" else json.dumps
            rows = ",\n".join(f"{indent}  {item(row)}" for row in value)
            lines.append(f'{indent} "{key}": [\n{rows}\n{indent} ]')
        else:
            lines.append(f'{indent} "{key}": {json.dumps(value)}')
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def is_snapshot(text: str) -> bool:
    """Whether the text is a snapshot file, even a damaged one."""
    return f'"{FORMAT}"' in text


def loads(text: str, name: str) -> Machine:
    """The machine in a file's text, also from within a code fence. `name` is for errors."""
    try:
        document, _ = json.JSONDecoder().raw_decode(text, max(text.find("{"), 0))
    except (ValueError, RecursionError) as error:
        raise _damaged(name, error) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _damaged(name, "its `format` key is missing or wrong")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _damaged(name, "its `version` key is missing or wrong")
    if version > VERSION:
        raise DevExplorerError(
            f"{name} has format version {version}, but this devexplorer reads only versions up to"
            f" {VERSION}. Upgrade devexplorer to open it."
        )
    try:
        if version < VERSION:
            migrate(document)
        machine = decode(Machine, document)
        for part in (machine, *machine.members):
            _check_size(part, name)
            _check_ids(part)
            _check_references(part, part)
            _check_times(part)
            for index, profile in enumerate(part.profiles):
                _check_references(profile, part, f"profiles[{index}].")
                _check_timelines(profile, f"profiles[{index}].")
        _check_members(machine)
    except (DecodeError, RecursionError) as error:
        raise _damaged(name, error) from None
    return machine


def _damaged(name: str, cause: object) -> DevExplorerError:
    return DevExplorerError(f"{name} is damaged: {cause}. Save or copy it again.")


def _check_size(machine: Machine, name: str) -> None:
    for things, count in (("devices", len(machine.devices)), ("NICs", len(machine.nics))):
        if count > MAX_DEVICES:
            raise DevExplorerError(
                f"{name} has {count:,} {things} on one host, and the limit is {MAX_DEVICES:,}."
            )


def _check_ids(machine: Machine) -> None:
    for key in ("id", "label"):
        counts = Counter(getattr(end, key) for end in (*machine.devices, *machine.nics))
        if repeated := [value for value, count in counts.items() if count > 1]:
            raise DecodeError(f"has the {key} {repeated[0]!r} twice", "devices")


def _check_references(owner: Machine | Profile, machine: Machine, path: str = "") -> None:
    devices = {device.id for device in machine.devices}
    for table in (field.name for field in fields(owner)):
        value = getattr(owner, table)
        rows = value if isinstance(value, tuple) else filter(is_dataclass, [value])
        known = {None, *(machine.labels() if table == "links" else devices)}
        for index, row in enumerate(rows):
            for key in marked(type(row), Mark.DEVICE_ID):
                if key != "id" and (target := getattr(row, key)) not in known:
                    where = f"{path}{table}[{index}].{key}"
                    raise DecodeError(f"names the unknown device {target!r}", where)


def _check_members(machine: Machine) -> None:
    names = [
        member.hosts[0].name for member in machine.members if member.hosts and not member.members
    ]
    if len(set(names)) < len(machine.members):
        raise DecodeError("should each be one host, with a name of its own", "members")


def _check_timelines(profile: Profile, path: str) -> None:
    for index, timeline in enumerate(profile.memory_timelines):
        if any(len(each.bytes) != len(timeline.seconds) for each in timeline.series):
            raise DecodeError(
                "should have a size for each time", f"{path}memory_timelines[{index}]"
            )


def _check_times(machine: Machine) -> None:
    times = [machine.taken_at or 0, *(sample.time for sample in machine.samples)]
    if machine.kernel:
        times.append(machine.kernel.read_at)
    if machine.span:
        times += [machine.span.started_at, machine.span.wall_seconds, machine.span.interval_seconds]
    if not all(0 <= time < _LATEST_TIME for time in times):
        raise DecodeError("is out of range", "a time")
