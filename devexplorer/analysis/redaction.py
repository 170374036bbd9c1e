"""Takes out what names a person or a machine, and puts the same stand-in wherever it was."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any
from uuid import UUID

from devexplorer.model.identity import uuid_digits
from devexplorer.model.records import Machine

_SECRET = re.compile(
    r"(?i)((?<![\w/])[\w-]{0,60}(?:token|secret|passw(?:or)?d|api[_-]?key)[= ])[^\s'\"]+"
)
# The first folder may have a space in it, as a Windows user's does.
_IN_A_HOME = re.compile(r"/(?:home|Users)/([^/\s:;'\"]+(?: [^/\s:;'\"]+(?=/))?[^\s:;'\"]*)")
_UUID = re.compile(
    r"(?i)(?<=GPU-|MIG-)[0-9a-f][0-9a-f-]{0,35}(?![g-z])|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
_ADDRESS = re.compile(
    r"\b(?:tcp|tls|ucx|ws|wss|inproc)://[^\s'\"<>]+|\b[0-9]{1,3}(?:\.[0-9]{1,3}){3}\b"
)
_DROPPED = {"command": None, "notebook": None, "file": None}
# Elsewhere a host's name may be a word of our own, such as "gpu".
_PROSE = {
    "reason",
    "note",
    "detail",
    "problem",
    "description",
    "configuration",
    "path",
    "python",
    "terminal_python",
    "startup_library_path",
    "shadowing_libraries",
}
_WITHOUT_TEXT = {"samples", "segments", "tallies"}


def scrub(text: str, homes: Iterable[str], users: Iterable[str]) -> str:
    """Without home folders, users' names in paths, and secrets."""
    for home in homes:
        if home != "/":
            text = re.sub(rf"{re.escape(home)}(?![\w.-])", "~", text)
    # Anyone's home, however deep the site nests them: keep only the path's end.
    text = _IN_A_HOME.sub(lambda match: "/".join(["~", *match[1].split("/")[2:][-2:]]), text)
    for user in users:
        # Only as part of a path: a user may be called "nvidia", or any other word of ours.
        in_path = rf"(?<=[/\\])([\w.-]{{0,60}}[._-])?{re.escape(user)}(?![a-z])"
        text = re.sub(in_path, r"\1USER", text, flags=re.IGNORECASE)
    return _SECRET.sub(r"\1***", text)


def homes_and_users(machine: Machine) -> tuple[list[str], list[str]]:
    parts = (machine, *machine.members)
    setups = [part.setup for part in parts if part.setup]
    users = [*(setup.user for setup in setups), *(p.user for part in parts for p in part.processes)]
    return list({s.home: 0 for s in setups if s.home}), list(dict.fromkeys(filter(None, users)))


def redacted(machine: Machine) -> Machine:
    result: Machine = _Redactor(machine).record(machine)
    return result


class _Redactor:
    def __init__(self, machine: Machine) -> None:
        parts = (machine, *machine.members)
        self._homes, users = homes_and_users(machine)
        hosts = [host.name for part in parts for host in part.hosts] + [
            w.host for w in machine.workers
        ]
        self._users = _numbered("user", users)
        self._logins = list({name: 0 for user in users for name in (user, _login(user))})
        self._hosts = _numbered("host", hosts)
        for part in parts:  # so that two files of one host agree, and those of two do not
            if (
                part.hosts
                and part.hosts[0].name
                and (uuids := [d.uuid for d in part.devices if d.uuid])
            ):
                self._hosts[part.hosts[0].name] += f"-{_digest(min(uuids))[:6]}"
        self._workers = _numbered("worker", (worker.name for worker in machine.workers))
        self._serials: dict[Any, str] = {}
        self._uuids = [uuid_digits(d.uuid) for part in parts for d in part.devices if d.uuid]
        names = sorted(
            {
                *self._hosts,
                *(host.partition(".")[0] for host in self._hosts if not host[0].isdigit()),
            },
            key=len,
            reverse=True,
        )
        self._any_host = re.compile(
            rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, names)) or '(?!)'})(?![A-Za-z0-9])",
            re.IGNORECASE,
        )
        self._text = cache(self._scrubbed)

    def record(self, record: Any) -> Any:
        kind = type(record).__name__
        changes = {
            field.name: self._field(kind, field.name, getattr(record, field.name))
            for field in fields(record)
            if field.name not in _WITHOUT_TEXT
        }
        if kind == "Property" and "serial" in record.name and record.value is not None:
            changes["value"] = self._serials.setdefault(
                record.value, f"serial{len(self._serials) + 1}"
            )
        if kind == "Machine":  # their ids may be the start of a UUID
            for name in _WITHOUT_TEXT:
                rows = getattr(record, name)
                changes[name] = tuple(
                    r
                    if (key := self._text(r.device, False)) == r.device
                    else replace(r, device=key)
                    for r in rows
                )
        return replace(record, **changes)

    def _field(self, kind: str, name: str, value: Any) -> Any:
        if name in _DROPPED:
            return _DROPPED[name]
        if isinstance(value, tuple):
            return tuple(self._field(kind, name, item) for item in value)
        if is_dataclass(value):
            return self.record(value)
        if not isinstance(value, str):
            return value
        stand_ins = {
            ("Host", "name"): self._hosts,
            ("Device", "host"): self._hosts,
            ("Worker", "host"): self._hosts,
            ("Worker", "name"): self._workers,
            ("Process", "user"): self._users,
            ("Setup", "user"): self._users,
        }.get((kind, name))
        if stand_ins is not None:
            return stand_ins.get(value, value and "other")
        if (kind, name) == ("CellRun", "source"):
            return ""
        if name in ("reason", "problem"):
            value = re.sub(r"(?s)^.*, line ([0-9]+)\)?", r"A report, line \1", value)  # its path
            value = _ADDRESS.sub(lambda match: self._workers.get(match[0], "an address"), value)
        return self._text(value, name in _PROSE)

    def _scrubbed(self, text: str, is_prose: bool) -> str:
        text = scrub(
            _UUID.sub(self._uuid, text),
            self._homes,
            self._logins if "/" in text or "\\" in text else (),
        )
        if is_prose:
            text = self._any_host.sub(lambda match: self._hosts.get(match[0], "host"), text)
        return text

    def _uuid(self, match: re.Match[str]) -> str:
        """The start of a UUID becomes the start of its stand-in, and stays as long."""
        digits = uuid_digits(match[0])
        whole = next((known for known in self._uuids if known.startswith(digits)), digits)
        return str(UUID(_digest(whole)))[: len(match[0])]


def _digest(uuid: str) -> str:
    """The same in every file, and no way back: a UUID is too random to be guessed."""
    return hashlib.sha256(uuid_digits(uuid).encode()).hexdigest()[:32]


def _login(user: str) -> str:
    """Without a domain before or after it."""
    return user.rpartition("\\")[2].partition("@")[0] or user


def _numbered(word: str, names: Iterable[str]) -> dict[str, str]:
    return {name: f"{word}{n}" for n, name in enumerate(dict.fromkeys(filter(None, names)), 1)}
