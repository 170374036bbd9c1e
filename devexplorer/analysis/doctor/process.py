"""Rules about the state of the user's process."""

from collections.abc import Iterator
from dataclasses import replace

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.finding import Finding, Rule, earlier_launches, since
from devexplorer.analysis.memory import breakdown
from devexplorer.analysis.memory.pools import grow_on_demand
from devexplorer.analysis.steps import FREE, Edit, Note, Restart, SetVariable
from devexplorer.model import units
from devexplorer.model.records import Machine
from devexplorer.model.states import BAD_FORK, CONTEXT_ACTIVE, CONTEXT_BROKEN, DRIVER_INITIALIZED

_BARE_CONTEXT_BYTES = 2**30
_RUNTIMES = {"xpu": "XPU", "rocm": "ROCm"}
_DOCKER_SHM_BYTES, _SMALL_SHM_BYTES = 64 * 2**20, 512 * 2**20
_AMPLE_SHM_BYTES = 8 * 2**30  # the size that the fix recommends
_HIDDEN_INIT = (
    " `torch.cuda.is_initialized()` is still False, so an import or `torch.cuda.is_available()`"
    " started CUDA. With `PYTORCH_NVML_BASED_CUDA_CHECK=1`, `is_available()` does not start CUDA."
)
_SMALLER_BATCH = Edit("Use a smaller batch size, and free the cached memory:")
_NO_SPILLING = Edit(
    "To get an out-of-memory error instead, open Manage 3D settings in the NVIDIA Control Panel"
    " and set CUDA - Sysmem Fallback Policy to Prefer No Sysmem Fallback."
)


def sticky_error(machine: Machine) -> Iterator[Finding]:
    labels, when = machine.labels(), since(machine, CONTEXT_BROKEN, with_imports=False)
    fresh = {
        probe.device: probe.outcome
        for probe in machine.probes
        if probe.check == "allocation and copy"
    }
    for context in (context for context in machine.contexts if context.state == "failed"):
        verdict = {"passed": " A new process works.", "failed": " A new process fails too."}
        timed_out = "LAUNCH_TIMEOUT" in (context.note or "")
        cause = (
            "An operation ran too long for a GPU that has a display attached."
            if timed_out
            else "The usual cause is a label or an index that is out of range."
        )
        yield Finding(
            "sticky-error",
            "error",
            f"Every CUDA call on {labels[context.device]} has been failing{when}",
            f"The driver reports: {context.note}. {cause} {earlier_launches(machine)}"
            + verdict.get(fresh.get(context.device, ""), ""),
            fixes.shorter_kernels(machine) if timed_out else fixes.launch_blocking(),
            needs_restart=True,
        )


def fork(machine: Machine) -> Iterator[Finding]:
    if machine.is_windows():
        return
    states = {state.name: state.value for state in machine.init_states}
    if states.get(BAD_FORK):
        builds = (_RUNTIMES.get(b.backend or "") for b in machine.frameworks if b.imported)
        runtime = next(filter(None, builds), "CUDA")
        yield Finding(
            "bad-fork",
            "error",
            f"This process cannot use {runtime}, because it was forked after {runtime} had started",
            "A forked process cannot use the GPU driver that its parent initialized.",
            fixes.SPAWN,
            needs_restart=True,
        )
    elif states.get(DRIVER_INITIALIZED) and not states.get(CONTEXT_ACTIVE):  # else it is expected
        finding = fork_unsafe(machine, "CUDA", DRIVER_INITIALIZED)
        why = " No GPU is in use yet." + (_HIDDEN_INIT if states.get("torch.cuda") is False else "")
        steps = [*finding.steps, fixes.LAUNCHERS_FORK]
        yield replace(finding, evidence=finding.evidence + why, steps=steps)


def fork_unsafe(machine: Machine, runtime: str, state: str) -> Finding:
    evidence = (
        f"{runtime} has been initialized{since(machine, state)}. Workers that use only the CPU,"
        " as DataLoader workers usually do, are not affected."
    )
    summary = f"Worker processes that are forked from now on cannot use {runtime}"
    return Finding("fork-unsafe", "info", summary, evidence, fixes.SPAWN)


def idle_context(machine: Machine) -> Iterator[Finding]:
    working = {pool.device for pool in machine.allocators if pool.reserved_bytes}
    used = [device for device in machine.devices if device.id in working]
    if not used or (machine.setup and machine.setup.unseen_users):
        return
    for device in machine.devices:
        is_active = any(c.device == device.id and c.state == "active" for c in machine.contexts)
        held = dict(breakdown.breakdown(machine, device, split=False))[breakdown.THIS_PROCESS] or 0
        if is_active and device.id not in working and held <= _BARE_CONTEXT_BYTES:
            yield Finding(
                "stray-context",
                "warning",
                f"This process holds memory on {device.label}, but has no tensors there",
                f"The tensors are on {', '.join(d.label for d in used)}. Some call created a CUDA"
                f" context on {device.label}, which takes hundreds of MiB.",
                [
                    Restart(f"If you do not need {device.label}, restart and run this first."),
                    Note("The remaining GPUs will be numbered from cuda:0."),
                    SetVariable("CUDA_VISIBLE_DEVICES", ",".join(d.uuid or "" for d in used)),
                ],
                needs_restart=True,
            )


def preallocated(machine: Machine) -> Iterator[Finding]:
    imported = {
        build.name for build in machine.frameworks if build.imported and build.backend == "cuda"
    }
    for device in machine.devices:
        parts = dict(breakdown.breakdown(machine, device))
        # TensorFlow's counters cannot be read safely, so its pool is the unexplained remainder.
        pools = {
            "jax": parts.get(breakdown.cache_part("jax")),
            "tensorflow": parts.get(breakdown.REMAINDER),
        }
        total = device.telemetry.memory_total_bytes or 0
        for name, size in pools.items():
            if name in imported and size and size > total / 2:
                rivals = sorted(imported - {name})
                yield Finding(
                    "preallocated",
                    "warning" if rivals else "info",
                    f"{name} has preallocated most of the memory on {device.label}",
                    f"{name} holds {units.size(size)} of {units.size(total)} until this process"
                    f" ends, so {' and '.join([*rivals, 'other notebooks'])} cannot use it.",
                    grow_on_demand(name),
                    needs_restart=True,
                )


def memory_spill(machine: Machine) -> Iterator[Finding]:
    for device in machine.devices:
        reserved = sum(
            pool.reserved_bytes for pool in machine.allocators if pool.device == device.id
        )
        if reserved > (total := device.telemetry.memory_total_bytes or reserved):
            yield Finding(
                "memory-spill",
                "warning",
                f"{device.label} is full and has spilled into host memory, which is much slower",
                f"This process holds {units.size(reserved)}, but the GPU has {units.size(total)}.",
                [*[_NO_SPILLING] * machine.is_windows(), _SMALLER_BATCH, FREE],
            )


def small_shm(machine: Machine) -> Iterator[Finding]:
    if machine.setup is None or (total := machine.setup.shm_total_bytes) is None:
        return
    has_failed = any(error.symptom == "shared memory" for error in machine.errors)
    free = units.size(machine.setup.shm_free_bytes)
    evidence = f"`/dev/shm` has {units.size(total)} of host memory, and {free} is free."
    if total >= _AMPLE_SHM_BYTES and has_failed:
        yield Finding(
            "small-shm",
            "warning",
            "A DataLoader worker ran out of shared memory or hit a bus error",
            f"{evidence} The workers' batches may have filled it, or a memory-mapped file shrank.",
            [Edit("Lower num_workers or prefetch_factor. num_workers=0 uses no shared memory.")],
        )
    elif total < _SMALL_SHM_BYTES or has_failed:
        uses_torch = any(build.imported and build.name == "torch" for build in machine.frameworks)
        yield Finding(
            "small-shm",
            "warning" if has_failed or (uses_torch and total <= _DOCKER_SHM_BYTES) else "info",
            "Shared memory is small, so DataLoader workers may crash with a bus error",
            evidence,
            fixes.LARGER_SHM,
            needs_restart=True,
        )


RULES: tuple[Rule, ...] = (sticky_error, fork, idle_context, preallocated, memory_spill, small_shm)
