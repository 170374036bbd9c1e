"""Why a recording was slow: findings, largest gain first."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from devexplorer.analysis.doctor.finding import Finding
from devexplorer.analysis.profile.fixes import fix
from devexplorer.analysis.profile.sharing import sharing
from devexplorer.model import units
from devexplorer.model.commands import file_name
from devexplorer.model.lines import LineTime, Loss, LossKind
from devexplorer.model.records import Machine
from devexplorer.model.training import LIBRARIES

SMALLEST_SHARE, _SHORTEST_SECONDS = 0.05, 0.01
_NAMED_SHARE = 0.15  # of a finding's time, for another line to be named in it
_TINY_STEP = 20e-6  # seconds of work between two waits: without them, launches would be the limit
_IN_GRAPHS = 2  # a line with more kernels than this for each launch replays CUDA graphs
_UNDERSTATED = 3  # an H200's driver gave 19% to a process that had half of its time
_TENSOR_CORES, _TF32 = 7, 8  # the first compute capabilities that have them


class _Case(NamedTuple):
    """All the losses of one kind: `worst` on `row`, and their `seconds` and `total` count."""

    machine: Machine
    worst: Loss
    row: LineTime
    seconds: float
    total: int


class _Words(NamedTuple):
    code: str
    summary: str
    evidence: str
    fix: str


def place(file: str, line: int, machine: Machine) -> str:
    """A line's name, without its file if there is only one."""
    is_alone = all(row.file == file for row in machine.lines)
    return f"line {line}" if is_alone else f"{file_name(file)}, line {line}"


def _input(case: _Case) -> _Words:
    return _Words(
        "input-bound",
        "The GPU waits for input",
        f"It stood idle in {units.count(case.worst.count, 'pause')}, while the CPU did other work"
        " than launching.",
        "input",
    )


def _sync(case: _Case) -> _Words:
    worst, machine = case.worst, case.machine
    way = "read" if worst.bytes_to_host else "write" if worst.bytes_to_device else "wait"
    why = {"read": " to read a value", "write": " to copy to it", "wait": ""}[way]
    is_tiny = sum(time.busy_seconds for time in machine.gpu_times) < _TINY_STEP * worst.count
    return _Words(
        "sync-bound",
        "The code synchronizes too often",
        f"It waited for the GPU {worst.count:,} times{why}. Each time the queue ran empty, and the"
        " GPU stood idle until the CPU had launched more.",
        "read elements" if way == "read" and is_tiny else way,
    )


def _launch(case: _Case) -> _Words | None:
    launches, seconds = case.row.launches or 0, case.row.gpu_seconds or 0
    if not launches:
        return None
    return _Words(
        "launch-bound",
        "The GPU finishes its kernels faster than Python launches them",
        f"The line's {units.count(launches, 'launch', 'launches')} each took"
        f" {units.duration(case.row.wall_seconds / launches)} on the CPU, for"
        f" {units.duration(seconds / launches)} of work on the GPU.",
        "replay" if case.worst.count > _IN_GRAPHS * launches else "launch",
    )


def _pageable(case: _Case) -> _Words:
    worst = case.worst
    size = max(worst.bytes_to_device, worst.bytes_to_host)
    return _Words(
        "pageable-copies",
        "Copies go through pageable memory",
        f"The line made {units.count(worst.count, 'such copy', 'such copies')}, and moved"
        f" {units.size(size)}. They are slower than copies of pinned memory, and block the CPU.",
        "write" if size == worst.bytes_to_device else "read pageable",
    )


def _fp32(case: _Case) -> _Words | None:
    used = {time.device for time in case.machine.gpu_times if time.fp32_seconds}
    capabilities = (d.compute_capability or "" for d in case.machine.devices if d.id in used)
    majors = [int(first) for text in capabilities if (first := text.partition(".")[0]).isdecimal()]
    if (major := min(majors, default=0)) < _TENSOR_CORES:
        return None
    return _Words(
        "no-tensor-cores",
        "Matrix products in fp32 leave the tensor cores unused",
        f"{units.count(case.total, 'matrix product')} ran on the ordinary cores.",
        "fp32" if major >= _TF32 else "fp32 before Ampere",
    )


def _loading(_case: _Case) -> _Words:
    return _Words(
        "warm-up",
        "The GPU waits for code to be compiled or loaded",
        "CUDA, its libraries and compilers do this on first use, and again for new shapes.",
        "loading",
    )


def _first_pass(case: _Case) -> _Words:
    evidence = f"Of the line's {case.row.hits:,} passes, one took far longer than the others."
    return _warm_up(case, "The GPU waits for one slow pass", evidence, "first pass")


def _one_off(case: _Case) -> _Words:
    is_loop = case.row.hits > 2
    loop = f", while the line ran {case.row.hits:,} times on the CPU" * is_loop
    evidence = f"It stood idle at a stretch{loop}."
    name = "CPU loop" if is_loop else "one-off"
    return _warm_up(case, "The GPU waits for one-off work on the CPU", evidence, name)


def _warm_up(case: _Case, summary: str, evidence: str, name: str) -> _Words:
    if name != "CPU loop" and case.machine.coverage and case.machine.coverage.full_collections:
        evidence += (
            " Python also ran a full garbage collection. If that was the pause, gc.freeze() after"
            " building the model shortens it."
        )
    return _Words("warm-up", summary, evidence, name)


def _queued(case: _Case) -> _Words:
    return _Words(
        "queued-work",
        "Work was still queued at the end",
        f"The GPU had {units.count(case.total, 'kernel or copy', 'kernels or copies')} left."
        " %%time would leave them out, and the next cell would seem slow.",
        "queued",
    )


_RULES: dict[LossKind, Callable[[_Case], _Words | None]] = {
    "input": _input,
    "sync": _sync,
    "launch": _launch,
    "pageable": _pageable,
    "fp32": _fp32,
    "loading": _loading,
    "first pass": _first_pass,
    "one-off": _one_off,
    "queued": _queued,
}


def slow_findings(machine: Machine) -> list[Finding]:
    """Without time by line, only what needs none: a shared GPU, and queued work."""
    seconds = machine.coverage.seconds if machine.coverage else 0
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
    rows = {(row.file, row.line): row for row in machine.lines}
    for kind, rule in _RULES.items():
        losses = [x for x in machine.losses if x.kind == kind and (x.file, x.line) in rows]
        # Python's overhead between two launches is no fault of the line on which it falls.
        blamed = [loss for loss in losses if loss.count or kind != "launch"]
        if not blamed:
            continue
        worst, *rest = sorted(blamed, key=lambda loss: -loss.seconds)
        seconds, count = sum(x.seconds for x in losses), sum(x.count for x in losses)
        words = rule(_Case(machine, worst, rows[worst.file, worst.line], seconds, count))
        if words is None:
            continue
        others = [
            place(x.file, x.line, machine) for x in rest if x.seconds > _NAMED_SHARE * seconds
        ]
        also = f" See also {units.some(others, between='; ')}." if others else ""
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
    """A shared GPU runs one process at a time, so ours start late and are paused as they run."""
    stalled = sum(loss.seconds for loss in machine.losses if loss.kind == "stalled")
    for device in machine.devices:
        if device.id not in machine.with_context() or not (others := sharing(machine, device.id)):
            continue
        finding = Finding(
            "shared-gpu",
            "warning",
            f"{device.label} is shared with {others.who}",
            "The driver saw other kernels run than this process's. Processes take turns on a GPU.",
            fix("shared", []),
        )
        ours = next((time for time in machine.gpu_times if time.device == device.id), None)
        if ours and machine.coverage and machine.lines:
            row = max(machine.lines, key=lambda row: row.gpu_seconds or 0)
            fair_share = others.processes / (others.processes + 1)
            theirs = min(_UNDERSTATED * (others.share or 0), fair_share)
            seconds = stalled + ours.busy_seconds * theirs
            if others.share is None:
                waited = "Work that had been launched waited for its turn, as on a shared GPU."
                finding = replace(finding, evidence=waited)
            yield replace(finding, file=row.file, line=row.line, seconds=seconds)
        elif not machine.coverage and (others.share or 0) >= SMALLEST_SHARE:
            yield finding


def _busy_streams(machine: Machine) -> Iterator[Finding]:
    """A recording without a trace does not wait, and only sees that a stream is still at work."""
    span, kernel = machine.span, machine.kernel
    is_busy = any(stream.state == "busy" for stream in machine.streams)
    if span and kernel and is_busy and not (machine.trace or machine.gpu_times):
        later = kernel.read_at - span.started_at - span.wall_seconds
        yield Finding(
            "queued-work",
            "warning" if later >= SMALLEST_SHARE * span.wall_seconds else "info",
            "Work was still queued at the end",
            "The GPU was still at work after the code had ended, so these figures leave out some"
            " of it.",
            fix("queued", _libraries(machine)),
        )
