"""The state that this kernel has got itself into."""

from collections.abc import Iterator

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.finding import Finding, Rule, earlier_launches, since
from devexplorer.analysis.memory import ledger
from devexplorer.analysis.memory.pools import grow_on_demand
from devexplorer.analysis.steps import (
    FREE,
    Edit,
    Note,
    Restart,
    SetVariable,
)
from devexplorer.model import setup, units
from devexplorer.model.records import Machine
from devexplorer.model.states import BAD_FORK, CONTEXT_ACTIVE, CONTEXT_BROKEN, DRIVER_INITIALIZED

_BARE_CONTEXT_BYTES = 2**30
_RUNTIMES = {"xpu": "XPU", "rocm": "ROCm"}
_DOCKER_SHM_BYTES, _SMALL_SHM_BYTES = 64 * 2**20, 512 * 2**20
_AMPLE_SHM_BYTES = 8 * 2**30  # what the fix for a small one asks for
_NO_SPILLING = Edit(
    "To get an error instead: in NVIDIA's Control Panel, under Manage 3D settings, set CUDA -"
    " Sysmem Fallback Policy to Prefer No Sysmem Fallback."
)


def _states(machine: Machine) -> dict[str, bool]:
    return {state.name: state.value for state in machine.init_states}


def sticky_error(machine: Machine) -> Iterator[Finding]:
    labels = machine.labels()
    fresh = {
        probe.device: probe.outcome
        for probe in machine.probes
        if probe.check == "allocation and copy"
    }
    for context in (context for context in machine.contexts if context.state == "failed"):
        verdict = {
            "passed": " A fresh process can use the GPU.",
            "failed": " A fresh process fails too.",
        }
        timed_out = "LAUNCH_TIMEOUT" in (context.note or "")
        cause = (
            "A kernel ran too long for a GPU that drives a screen."
            if timed_out
            else "The usual cause is a label or an index out of range, perhaps before the line that"
            " raised."
        )
        yield Finding(
            "sticky-error",
            "error",
            f"Every CUDA call on {labels[context.device]}"
            f" fails{since(machine, CONTEXT_BROKEN, with_imports=False)}",
            f"The driver says: {context.note}. {cause}{earlier_launches(machine)}"
            + verdict.get(fresh.get(context.device, ""), ""),
            fixes.shorter_kernels(machine) if timed_out else fixes.launch_blocking(),
            needs_restart=True,
        )


def fork(machine: Machine) -> Iterator[Finding]:
    if machine.is_windows():
        return
    states = _states(machine)
    if states.get(BAD_FORK):
        builds = (_RUNTIMES.get(b.backend or "") for b in machine.frameworks if b.imported)
        runtime = next(filter(None, builds), "CUDA")
        yield Finding(
            "bad-fork",
            "error",
            f"This process cannot use {runtime}: it was forked after its parent had initialized it",
            "The driver's state does not survive a fork.",
            fixes.SPAWN,
            needs_restart=True,
        )
    elif states.get(DRIVER_INITIALIZED) and not states.get(CONTEXT_ACTIVE):  # or it is no surprise
        quiet = states.get("torch.cuda") is False
        yield Finding(
            "fork-unsafe",
            "info",
            f"Fork unsafe{since(machine, DRIVER_INITIALIZED)}: forked workers cannot use CUDA",
            "The driver is initialized, though no GPU is in use yet. Workers that stay on the CPU,"
            " as a DataLoader's do, are fine."
            + quiet
            * " torch.cuda.is_initialized() still says False: torch.cuda.is_available() or an"
            " import "
            "did it. PYTORCH_NVML_BASED_CUDA_CHECK=1 makes torch's own check harmless.",
            [*fixes.SPAWN, fixes.LAUNCHERS_FORK],
        )


def stray_context(machine: Machine) -> Iterator[Finding]:
    working = {pool.device for pool in machine.allocators if pool.reserved_bytes}
    used = [device for device in machine.devices if device.id in working]
    if not used or (machine.setup and machine.setup.unseen_users):
        return
    for device in machine.devices:
        is_active = any(c.device == device.id and c.state == "active" for c in machine.contexts)
        held = dict(ledger.ledger(machine, device, split=False))[ledger.THIS_PROCESS] or 0
        if is_active and device.id not in working and held <= _BARE_CONTEXT_BYTES:
            yield Finding(
                "stray-context",
                "warning",
                f"This kernel has a context on {device.label}, but no arrays there",
                f"Its arrays are on {', '.join(d.label for d in used)}. A context takes hundreds of"
                " MiB; some call used the default device.",
                [
                    Restart(
                        f"If nothing of yours needs {device.label}: restart, and run this first."
                    ),
                    Note("Then count from cuda:0 again."),
                    SetVariable("CUDA_VISIBLE_DEVICES", ",".join(d.uuid or "" for d in used)),
                ],
                needs_restart=True,
            )


def preallocated(machine: Machine) -> Iterator[Finding]:
    imported = {
        build.name for build in machine.frameworks if build.imported and build.backend == "cuda"
    }
    for device in machine.devices:
        parts = dict(ledger.ledger(machine, device))
        # TensorFlow has no counter that can be read passively, so its pool is the remainder.
        pools = {
            "jax": parts.get(ledger.cache_part("jax")),
            "tensorflow": parts.get(ledger.REMAINDER),
        }
        total = device.telemetry.memory_total_bytes or 0
        for name, size in pools.items():
            if name in imported and size and size > total / 2:
                rivals = sorted(imported - {name})
                yield Finding(
                    "preallocated",
                    "warning" if rivals else "info",
                    f"{name} has taken most of {device.label} in advance",
                    f"It holds {units.size(size)} of {units.size(total)} until the kernel ends,"
                    f" which {' and '.join([*rivals, 'other notebooks'])} cannot use.",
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
                f"Memory has spilled from {device.label} into the host's, which is far slower",
                f"The allocators hold {units.size(reserved)}, and the card has"
                f" {units.size(total)}.",
                [*[_NO_SPILLING] * machine.is_windows(), Edit("Use a smaller batch, and:"), FREE],
            )


def small_shm(machine: Machine) -> Iterator[Finding]:
    facts = machine.setup or setup.Setup()
    total = facts.shm_total_bytes
    struck = any(error.symptom == "shared memory" for error in machine.errors)
    if total is not None and total >= _AMPLE_SHM_BYTES and struck:
        yield Finding(
            "small-shm",
            "warning",
            "A DataLoader worker ran out of shared memory, or met a bus error",
            f"/dev/shm has {units.size(total)}, of which {units.size(facts.shm_free_bytes)} is free"
            " now. The workers' batches may have filled it. A mapped file that shrinks gives a bus"
            " error too.",
            [
                Edit(
                    "Use fewer workers, or a smaller prefetch_factor. num_workers=0 shares nothing."
                )
            ],
        )
    elif total is not None and (total < _SMALL_SHM_BYTES or struck):
        at_risk = total <= _DOCKER_SHM_BYTES and any(
            b.imported and b.name == "torch" for b in machine.frameworks
        )
        yield Finding(
            "small-shm",
            "warning" if struck or at_risk else "info",
            "/dev/shm is small, so DataLoader workers may die with a bus error",
            f"It has {total // 2**20:,} MiB, of which {(facts.shm_free_bytes or 0) // 2**20:,} are"
            " free. That is host memory, not the GPU's.",
            fixes.LARGER_SHM,
            needs_restart=True,
        )


RULES: tuple[Rule, ...] = (sticky_error, fork, stray_context, preallocated, memory_spill, small_shm)
