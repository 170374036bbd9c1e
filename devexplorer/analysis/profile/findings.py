"""Why a recording was slow: findings, largest gain first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from devexplorer.analysis.doctor.finding import Finding
from devexplorer.analysis.profile.fixes import fix
from devexplorer.analysis.profile.sharing import sharing
from devexplorer.model import units
from devexplorer.model.commands import file_name
from devexplorer.model.lines import LineTime, Stall, StallKind
from devexplorer.model.profile import Profile
from devexplorer.model.records import Machine
from devexplorer.model.training import LIBRARIES

SMALLEST_SHARE, _SHORTEST_SECONDS = 0.05, 0.01
_NAMED_SHARE = 0.15  # of a finding's time, for another line to be named in it
_TINY_STEP = 20e-6  # seconds of work between two waits: without them, launches would be the limit
_IN_GRAPHS = 2  # a line with more kernels than this for each launch replays CUDA graphs
_UNDERSTATED = 3  # an H200's driver gave 19% to a process that had half of its time
_TENSOR_CORES, _TF32 = 7, 8  # the first compute capabilities that have them
_STILL_RUNNING = "The GPU was still running when the code ended"


class _Case(NamedTuple):
    """All the stalls of one kind: the `worst`, its `row`, and their `total` count."""

    machine: Machine
    worst: Stall
    row: LineTime
    total: int

    @property
    def line(self) -> str:
        return place(self.row.file, self.row.line, self.machine.profile)

    @property
    def lost(self) -> str:
        return units.duration(self.worst.seconds)


class _Words(NamedTuple):
    code: str
    summary: str
    evidence: str
    fix: str


def place(file: str, line: int, profile: Profile) -> str:
    """A line's name, without its file if there is only one."""
    is_alone = all(row.file == file for row in profile.lines)
    return f"line {line}" if is_alone else f"line {line} of {file_name(file)}"


def _input(case: _Case) -> _Words:
    return _Words(
        "input-bound",
        "The GPU waits for the CPU to prepare its input",
        f"The GPU was idle {units.count(case.worst.count, 'time')}, for {case.lost} in all, while"
        f" {case.line} ran on the CPU.",
        "input",
    )


def _sync(case: _Case) -> _Words:
    worst = case.worst
    way = "read" if worst.bytes_to_host else "write" if worst.bytes_to_device else "wait"
    why = {"read": " to read a result", "write": " to copy data to it", "wait": ""}[way]
    is_tiny = case.machine.profile.gpu_seconds() < _TINY_STEP * worst.count
    return _Words(
        "sync-bound",
        "The code synchronizes with the GPU too often",
        f"On {case.line}, the CPU waited for the GPU {worst.count:,} times{why}. After each wait"
        " the GPU had nothing queued, and was idle until the CPU launched more work.",
        "read elements" if way == "read" and is_tiny else way,
    )


def _launch(case: _Case) -> _Words | None:
    launches, seconds = case.row.launches or 0, case.row.gpu_seconds or 0
    if not launches:
        return None
    return _Words(
        "launch-bound",
        "The GPU finishes its kernels faster than Python launches them",
        f"Each of the {units.count(launches, 'launch', 'launches')} on {case.line} took"
        f" {units.duration(case.row.wall_seconds / launches)} of CPU time, but gave the GPU only"
        f" {units.duration(seconds / launches)} of work.",
        "replay" if case.worst.count > _IN_GRAPHS * launches else "launch",
    )


def _pageable(case: _Case) -> _Words:
    worst = case.worst
    size = max(worst.bytes_to_device, worst.bytes_to_host)
    is_upload = size == worst.bytes_to_device
    return _Words(
        "pageable-copies",
        f"Copies {'to' if is_upload else 'from'} the GPU are slow because they use pageable memory",
        f"On {case.line}, {units.count(worst.count, 'copy', 'copies')} ({units.size(size)} in"
        " total) used pageable (not pinned) CPU memory. Such copies are slower, and block the CPU.",
        "write" if is_upload else "read pageable",
    )


def _fp32(case: _Case) -> _Words | None:
    used = {time.device for time in case.machine.profile.gpu_times if time.fp32_seconds}
    capabilities = (d.compute_capability or "" for d in case.machine.devices if d.id in used)
    majors = [int(first) for text in capabilities if (first := text.partition(".")[0]).isdecimal()]
    if (major := min(majors, default=0)) < _TENSOR_CORES:
        return None
    return _Words(
        "no-tensor-cores",
        "fp32 matmuls do not use the tensor cores",
        f"{units.count(case.total, 'matmul')} ran in fp32 on the CUDA cores, which are several"
        " times slower at matmuls than the tensor cores.",
        "fp32" if major >= _TF32 else "fp32 before Ampere",
    )


def _loading(case: _Case) -> _Words:
    return _Words(
        "warm-up",
        "The GPU waits for kernels to be compiled or loaded",
        f"The GPU was idle for {case.lost} while {case.line} compiled or loaded kernels. This"
        " happens on first use, and again for new input shapes.",
        "loading",
    )


def _first_iteration(case: _Case) -> _Words:
    return _Words(
        "warm-up",
        "The GPU waits for one slow iteration",
        f"One of the {case.row.hits:,} runs of {case.line} took far longer than the others, and"
        f" left the GPU idle.{_about_collections(case)}",
        "first iteration",
    )


def _one_off(case: _Case) -> _Words:
    is_loop = case.row.hits > 2
    ran = f"ran {case.row.hits:,} times" if is_loop else "ran"
    return _Words(
        "warm-up",
        "The GPU waits for one-time work on the CPU",
        f"The GPU was idle for {case.lost} while {case.line} {ran} on the CPU."
        + ("" if is_loop else _about_collections(case)),
        "CPU loop" if is_loop else "one-off",
    )


def _about_collections(case: _Case) -> str:
    coverage = case.machine.profile.coverage
    return (
        " Python also ran a full garbage collection. If that caused the delay, call `gc.freeze()`"
        " after building the model."
    ) * bool(coverage and coverage.full_collections)


def _queued(case: _Case) -> _Words:
    return _Words(
        "queued-work",
        _STILL_RUNNING,
        f"{units.count(case.total, 'kernel or copy', 'kernels or copies')} had not finished."
        " `%%time` would not count that work, and the next cell would seem slow.",
        "queued",
    )


_RULES: dict[StallKind, Callable[[_Case], _Words | None]] = {
    "input": _input,
    "sync": _sync,
    "launch": _launch,
    "pageable": _pageable,
    "fp32": _fp32,
    "loading": _loading,
    "first iteration": _first_iteration,
    "one-off": _one_off,
    "queued": _queued,
}


def slow_findings(machine: Machine) -> list[Finding]:
    """Without time by line, only what needs none: a shared GPU, and queued work."""
    seconds = machine.profile.coverage.seconds if machine.profile.coverage else 0
    smallest = max(SMALLEST_SHARE * seconds, _SHORTEST_SECONDS)
    found = (*_by_line(machine), *_shared(machine), *_busy_streams(machine))
    worthwhile = [f for f in found if f.seconds is None or f.seconds >= smallest]
    return sorted(_copies_once(worthwhile), key=lambda finding: -(finding.seconds or 0))


def _copies_once(findings: list[Finding]) -> list[Finding]:
    """A pageable copy also synchronizes, and one fix cures both. Name the copy if it is slow."""
    by_code = {finding.code: finding for finding in findings}
    copy, sync = by_code.get("pageable-copies"), by_code.get("sync-bound")
    if not (copy and sync and (copy.file, copy.line, copy.fix) == (sync.file, sync.line, sync.fix)):
        return findings
    copying, waiting = copy.seconds or 0, sync.seconds or 0
    kept = replace(copy, seconds=max(copying, waiting)) if 2 * copying > waiting else sync
    return [kept, *(finding for finding in findings if finding not in (copy, sync))]


def _libraries(machine: Machine) -> list[str]:
    """The frameworks that used a GPU, and the training libraries that were imported on them."""
    used = list(dict.fromkeys(p.framework for p in machine.allocators if p.reserved_bytes))
    imported = machine.setup.training_libraries if machine.setup else ()
    return used + [n for n in imported if n in LIBRARIES and LIBRARIES[n].framework in used]


def _by_line(machine: Machine) -> Iterator[Finding]:
    rows = {(row.file, row.line): row for row in machine.profile.lines}
    for kind, rule in _RULES.items():
        stalls = [x for x in machine.profile.stalls if x.kind == kind and (x.file, x.line) in rows]
        # Python's overhead between two launches is not the fault of the line where it occurs.
        blamed = [stall for stall in stalls if stall.count or kind != "launch"]
        if not blamed:
            continue
        worst, *rest = sorted(blamed, key=lambda stall: -stall.seconds)
        seconds, count = sum(x.seconds for x in stalls), sum(x.count for x in stalls)
        words = rule(_Case(machine, worst, rows[worst.file, worst.line], count))
        if words is None:
            continue
        others = [
            place(x.file, x.line, machine.profile)
            for x in rest
            if x.seconds > _NAMED_SHARE * seconds
        ]
        also = f" The same happens on {units.some(others)}." if others else ""
        yield Finding(
            words.code,
            "warning",
            words.summary,
            words.evidence + also,
            fix(words.fix, _libraries(machine)),
            file=worst.file,
            line=worst.line,
            seconds=seconds,
        )


def _shared(machine: Machine) -> Iterator[Finding]:
    """A shared GPU runs one process at a time, so our kernels start late or pause."""
    delayed = sum(stall.seconds for stall in machine.profile.stalls if stall.kind == "shared")
    for device in machine.devices:
        if device.id not in machine.with_context() or not (others := sharing(machine, device.id)):
            continue
        finding = Finding(
            "shared-gpu",
            "warning",
            f"{device.label} is shared with {others.who}",
            "Another process ran kernels at the same time. Processes take turns on a GPU, so each"
            " one runs more slowly.",
            fix("shared", []),
        )
        ours = machine.profile.gpu_time(device.id)
        if ours and machine.profile.coverage and machine.profile.lines:
            row = max(machine.profile.lines, key=lambda row: row.gpu_seconds or 0)
            fair_share = others.processes / (others.processes + 1)
            theirs = min(_UNDERSTATED * (others.share or 0), fair_share)
            seconds = delayed + ours.busy_seconds * theirs
            if others.share is None:
                waited = (
                    "Kernels started late after their launch, which is typical of a shared GPU."
                )
                finding = replace(finding, evidence=waited)
            yield replace(finding, file=row.file, line=row.line, seconds=seconds)
        elif not machine.profile.coverage and (others.share or 0) >= SMALLEST_SHARE:
            yield finding


def _busy_streams(machine: Machine) -> Iterator[Finding]:
    """A recording without a trace does not wait, and only sees that a stream is still busy."""
    span, kernel = machine.span, machine.kernel
    is_busy = any(stream.state == "busy" for stream in machine.streams)
    if span and kernel and is_busy and not (machine.profile.trace or machine.profile.gpu_times):
        later = kernel.read_at - span.started_at - span.wall_seconds
        yield Finding(
            "queued-work",
            "warning" if later >= SMALLEST_SHARE * span.wall_seconds else "info",
            _STILL_RUNNING,
            "CUDA kernels run asynchronously, so this recording misses some of their work.",
            fix("queued", _libraries(machine)),
        )
