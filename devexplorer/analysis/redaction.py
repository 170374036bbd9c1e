"""Takes out what names a person or a machine, and puts the same stand-in wherever it was."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from posixpath import dirname
from typing import Any
from uuid import UUID

from devexplorer.model.cleaning import Cleaner, TextField
from devexplorer.model.commands import file_name, program
from devexplorer.model.fields import Privacy
from devexplorer.model.identity import uuid_digits
from devexplorer.model.records import Machine

# The first folder may have a space in it, as a Windows user's does under WSL.
_IN_A_HOME = re.compile(
    r"/(?:home(?:s|dirs?|[0-9]*)|[Uu]sers)/([^/\s:;'\"]+(?: [^/\s:;'\"]+(?=/))?[^\s:;'\"]*)"
)
# On a drive, or on a server's share.
_WINDOWS_HOME = re.compile(
    r"""(?ix)
    (?: (?<![\w/])[a-z]: | (?<!\\)\\{2,4}[\w.$-]{1,100}(?:\\{1,4}[\w.$-]{1,100}){0,3}? )
    (?P<slash>[\\/]{1,4}) (?:Users|home[s$]?|Documents\ and\ Settings) (?P=slash)
    (?: [^\\/:;"\n]{1,64} (?=(?P=slash))  # any name, if a folder follows; else words in capitals
      | [^\\/\s:;'"]+ (?:'\w+)? (?:,?\ (?-i:[A-Z])[^\\/\s:;'"]*){0,3} )
    (?P<last_folder> (?P=slash) [^\\/:;"\n]{1,100} (?=(?P=slash)) )*
    """
)
_ONEDRIVE = re.compile(r"(?i)(?<=[\\/]OneDrive) - [^\\/:;\"\n]{1,100}(?=[\\/])")  # the employer
# A home may be in one of these, but the other folders there are not people.
_SYSTEM_FOLDERS = {"/", "/etc", "/mnt", "/opt", "/run", "/srv", "/tmp", "/usr", "/var", "/var/lib"}
# Logins that are also parts of ordinary paths, as are all the very short ones.
_COMMON_LOGINS = {"admin", "conda", "cuda", "nvidia", "python", "root", "test", "torch", "user"}
_LEAST_DISTINCT_LETTERS = 4
# A host may have one of these names, but they are our own words, and parts of the driver's paths.
_OUR_WORDS = re.compile(r"GPU[0-9]*|gpu|CUDA|cuda|NVIDIA|nvidia|WSL|wsl")
_UUID = re.compile(
    r"(?i)(?<=GPU-|MIG-)[0-9a-f][0-9a-f-]{0,35}(?![g-z])|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?P<perhaps>(?<![\w-])[0-9a-f]{8}[0-9a-f-]{0,28}(?![\w-]))"
)
_BARE_UUID = re.compile(r"(?i)(?<![\w-])[0-9a-f]{8}")
_ADDRESS = re.compile(
    r"\b(?:tcp|tls|ucx|ws|wss|inproc)://[^\s'\"<>]+|\b[0-9]{1,3}(?:\.[0-9]{1,3}){3}\b"
)
# In the path to a variable: what shows that it has a key, and the keys themselves.
_HAS_KEY = re.compile(r"""[\w)\]]\[(?:\([^'"()]{0,80})?['"]|getattr\(|….{0,100}['"][,)\]]""")
# In these tables, the key is the name of a module or a variable, which is kept.
_KEY = re.compile(
    r"(?P<table>(?<![\w.])(?:sys\.modules|globals\(\)|get_ipython\(\)\.user_ns_hidden)\[)?"
    r"""(?P<quote>['"])(?:\\.|(?!(?P=quote)).)*(?P=quote)?"""
)
_CELL = re.compile(r"In\[[0-9]+\]")
_LEFT_OUT = (Privacy.PRIVATE, Privacy.CODE, Privacy.COMMAND)
# It names nobody, and tells the doctor that a GPU in exclusive mode can be shared.
_MPS_SERVER = "nvidia-cuda-mps-server"
_REDACTED = (
    "Redacted: the names of hosts, users, workers and source files, UUIDs, serial numbers, home"
    " folders and quoted dictionary keys are replaced. Commands, notebooks' names and source code"
    " are left out. The rest is kept, such as the names of variables, attributes, modules,"
    " functions and CUDA kernels, the keys of a ModuleDict or ParameterDict, keys that are numbers,"
    " error messages, PIDs, and the other folders in the paths of Python and libraries."
)


def _scrub(text: str, homes: list[str], users: Iterable[str]) -> str:
    """The text without home folders and users' names in paths."""
    for home in homes:
        if home != "/":
            text = re.sub(rf"{_any_spelling(home)}(?![\w.-])", "~", text)
    # Anyone's home, however deep the site nests them: keep only the path's end.
    text = _ONEDRIVE.sub("", _WINDOWS_HOME.sub(r"~\g<last_folder>", text))
    text = _IN_A_HOME.sub(lambda match: "/".join(["~", *match[1].split("/")[2:][-2:]]), text)
    for folder in {"/scratch", *(dirname(home.rstrip("/")) or "/" for home in homes)}:
        if folder not in _SYSTEM_FOLDERS:  # each of its folders is someone's
            text = re.sub(rf"(?<![\w.~-])({re.escape(folder)}/)[^/\s:;'\"]+", r"\1USER", text)
    for user in users:
        # Only as part of a path: a user may be called "nvidia", or any other word of ours.
        in_path = rf"(?<=[/\\])([\w.-]{{0,60}}[._-])?{re.escape(user)}(?![a-z])"
        if len(user) >= _LEAST_DISTINCT_LETTERS and user.lower() not in _COMMON_LOGINS:
            in_path = rf"(?<=[/\\])([\w.-]{{0,60}}){re.escape(user)}"
        text = re.sub(in_path, r"\1USER", text, flags=re.IGNORECASE)
    return text


def _any_spelling(path: str) -> str:
    """A pattern for a path. One of Windows' may be in any case, with either slash, or doubled."""
    if "\\" not in path:
        return re.escape(path)
    return "(?i:" + r"[\\/]{1,4}".join(map(re.escape, path.split("\\"))) + ")"


def _homes_and_users(machine: Machine) -> tuple[list[str], list[str]]:
    parts = (machine, *machine.members)
    setups = [part.setup for part in parts if part.setup]
    users = [*(setup.user for setup in setups), *(p.user for part in parts for p in part.processes)]
    return list({s.home: 0 for s in setups if s.home}), list(dict.fromkeys(filter(None, users)))


def redacted(machine: Machine) -> Machine:
    """A copy to share. `model/fields.py` says what happens to each kind of field."""
    said = (machine.source.description or "").partition("Redacted: ")[0].strip()
    unlabeled = replace(machine, source=replace(machine.source, description=said))
    result: Machine = _Redactor(machine).record(unlabeled)
    description = f"{result.source.description} {_REDACTED}".strip()
    return replace(result, source=replace(result.source, description=description))


class _Redactor(Cleaner):
    changes_ids = True

    def __init__(self, machine: Machine) -> None:
        super().__init__()
        parts = (machine, *machine.members)
        self._homes, users = _homes_and_users(machine)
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
        self._stand_ins = {
            Privacy.HOST: self._hosts,
            Privacy.USER: self._users,
            Privacy.WORKER: self._workers,
        }
        self._numbers: dict[str, dict[object, int]] = defaultdict(dict)
        self._uuids = [uuid_digits(d.uuid) for part in parts for d in part.devices if d.uuid]
        values = (host.visible_devices or "" for part in parts for host in part.hosts)
        self._bare_uuids = tuple(_BARE_UUID.findall(",".join(values).lower()))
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
        self._scrubbed = cache(self._scrub)

    def value(self, value: Any, field: TextField, record: Any) -> Any:
        how = field.privacy
        if how is Privacy.COMMAND and file_name(program(value or "")[0]) == _MPS_SERVER:
            return _MPS_SERVER
        if how in _LEFT_OUT:
            return field.empty
        if how is Privacy.PROPERTY and value is not None and "serial" in record.name:
            return f"serial{self._number('serials', value)}"
        return super().value(value, field, record)

    def text(self, text: str, field: TextField, record: Any) -> str:
        how = field.privacy
        if how in self._stand_ins:
            return self._stand_ins[how].get(text, text and "other")
        if how is Privacy.FILE:
            return text if _CELL.fullmatch(text) else f"file{self._number('files', text)}.py"
        if how is Privacy.MESSAGE:
            for file in sorted(getattr(record, "files", ()), key=len, reverse=True):
                # Only before its line's number: a file may be called "table", or any word of ours.
                text = re.sub(rf"(?<!\w){re.escape(file)}(?=, line [0-9])", "A report", text)
            text = _ADDRESS.sub(lambda match: self._workers.get(match[0], "an address"), text)
        return self._scrubbed(super().text(text, field, record), how)

    def _number(self, group: str, value: object) -> int:
        """The values of each group are numbered from 1, in the order in which they are met."""
        numbers = self._numbers[group]
        return numbers.setdefault(value, len(numbers) + 1)

    def _scrub(self, text: str, how: Privacy | None) -> str:
        if how is not Privacy.MESSAGE and _HAS_KEY.search(text):
            text = self._without_keys(text)
        logins = self._logins if "/" in text or "\\" in text else ()
        scrubbed = _scrub(_UUID.sub(self._uuid, text), self._homes, logins)
        if how in (Privacy.PROSE, Privacy.MESSAGE):
            scrubbed = self._any_host.sub(self._host, scrubbed)
        return self._kept_apart(text, scrubbed) if how is Privacy.PROSE else scrubbed

    def _without_keys(self, path: str) -> str:
        """A long path has lost its middle, so in its end a key cannot be told from the rest."""
        start, gap, _ = path.partition("…")
        return _KEY.sub(self._key, start) + gap

    def _key(self, match: re.Match[str]) -> str:
        return match[0] if match["table"] else f"'key{self._number('keys', match[0])}'"

    def _kept_apart(self, path: str, scrubbed: str) -> str:
        """Two folders must not become one: the doctor tells by folder that libraries are mixed."""
        old, new = (each.removesuffix(file_name(each)) for each in (path, scrubbed))
        if not new or (number := self._number(f"folders that become {new}", old)) == 1:
            return scrubbed
        return re.sub("~|USER", rf"\g<0>{number}", scrubbed, count=1)

    def _host(self, match: re.Match[str]) -> str:
        return match[0] if _OUR_WORDS.fullmatch(match[0]) else self._hosts.get(match[0], "host")

    def _uuid(self, match: re.Match[str]) -> str:
        """A UUID's stand-in. The start of a UUID becomes as long a start of its stand-in."""
        digits = uuid_digits(match[0])
        whole = next((known for known in self._uuids if known.startswith(digits)), None)
        if whole is None and match["perhaps"]:
            return match[0]
        stand_in = _digest(whole := whole or digits)
        if whole.startswith(self._bare_uuids):  # CUDA reads it as a number if it starts as one
            stand_in = whole[0] + stand_in[1:]
        return (str(UUID(stand_in)) if "-" in match[0] else stand_in)[: len(match[0])]


def _digest(uuid: str) -> str:
    """A UUID's stand-in, the same in every file. A UUID is too random to be guessed from it."""
    return hashlib.sha256(uuid_digits(uuid).encode()).hexdigest()[:32]


def _login(user: str) -> str:
    """A user's name without a domain before or after it."""
    return user.rpartition("\\")[2].partition("@")[0] or user


def _numbered(word: str, names: Iterable[str]) -> dict[str, str]:
    return {name: f"{word}{n}" for n, name in enumerate(dict.fromkeys(filter(None, names)), 1)}
