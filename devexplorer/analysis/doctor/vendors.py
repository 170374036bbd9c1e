"""Intel's and AMD's devices: is there none, or the wrong one?"""

import re
import shlex
from collections.abc import Iterator

from devexplorer.analysis.doctor import fixes
from devexplorer.analysis.doctor.finding import Finding, Rule, Severity, since
from devexplorer.analysis.doctor.installs import install_for_vendor
from devexplorer.analysis.steps import (
    Edit,
    Note,
    Restart,
    SetVariable,
    Terminal,
)
from devexplorer.model.records import Device, Machine
from devexplorer.model.setup import Framework, Selector, Setup, System
from devexplorer.model.states import SYCL_STARTED
from devexplorer.model.unavailable import SYCL, TORCH
from devexplorer.model.vendors import AMD, BUILT_FOR, INTEL

_ENTRY = r"(?:-1|[0-9]+|GPU-[0-9a-fA-F]+)"
_TERM = r"!?(?:\*|\w+):[\w*.]+(?:,[\w*.]+)*"
_GFX_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
# Each variable's vendor, its form, and an example of that.
_SELECTORS = {
    "ZE_AFFINITY_MASK": (
        INTEL,
        r"[0-9]+(?:\.[0-9]+){0,2}(?:, ?[0-9]+(?:\.[0-9]+){0,2})*|default",
        "0,1",
    ),
    "ONEAPI_DEVICE_SELECTOR": (INTEL, rf"{_TERM}(?:;{_TERM})*;?", "level_zero:gpu"),
    "HIP_VISIBLE_DEVICES": (AMD, rf"{_ENTRY}(?:,{_ENTRY})*", "0,1"),
    "ROCR_VISIBLE_DEVICES": (AMD, rf"{_ENTRY}(?:,{_ENTRY})*", "0,1"),
    "CUDA_VISIBLE_DEVICES": (AMD, r"[\w,/-]+", "0,1"),  # it may be meant for NVIDIA's
    _GFX_OVERRIDE: (AMD, r"[0-9]+\.[0-9]+\.[0-9]+", "10.3.0"),
}
# By PCI device id: what torch's list of architectures calls Intel's discrete cards.
_INTEL_TARGETS = {
    "pvc": range(0x0BD0, 0x0BE0),
    "dg2": range(0x5690, 0x56C0),
    "bmg": range(0xE200, 0xE230),
}


def _torch(machine: Machine) -> Framework:
    return next(
        (build for build in machine.frameworks if build.name == "torch"), Framework("torch")
    )


def _gpus(machine: Machine, vendor: str) -> list[Device]:
    return [d for d in machine.devices if d.vendor == vendor and d.kind in ("gpu", "tile")]


def _wanted(machine: Machine, vendor: str) -> bool:
    """Whether a library that looks for this vendor's devices is installed."""
    has_sycl = vendor == INTEL and bool(machine.setup and machine.setup.has_sycl)
    return has_sycl or BUILT_FOR.get(_torch(machine).backend or "") == vendor


def _expected(machine: Machine, vendor: str) -> bool:
    """Whether there should be such a GPU: dpctl alone is no sign of one."""
    has_node = any(node.vendor == vendor for node in (machine.system or System()).nodes)
    return has_node or BUILT_FOR.get(_torch(machine).backend or "") == vendor


def _in_force(machine: Machine) -> dict[str, Selector]:
    """The variables that count. HIP obeys `CUDA_VISIBLE_DEVICES` unless it has its own."""
    found = {variable.name: variable for variable in (machine.setup or Setup()).selectors}
    if (own := found.get("HIP_VISIBLE_DEVICES")) and own.value:
        found.pop("CUDA_VISIBLE_DEVICES", None)
    return found


def node_permissions(machine: Machine) -> Iterator[Finding]:
    for vendor in (AMD, INTEL):
        closed = [
            n for n in (machine.system or System()).nodes if n.vendor == vendor and not n.is_open
        ]
        if closed and _wanted(machine, vendor):
            groups = ",".join(dict.fromkeys(node.group for node in closed))
            yield Finding(
                "node-permission",
                "warning" if _gpus(machine, vendor) else "error",
                f"This kernel may not open {vendor}'s device nodes",
                ", ".join(f"{node.path} (group {node.group})" for node in closed)
                + ". A group counts only for processes that started after it was joined.",
                [
                    Terminal(f"sudo usermod -aG {shlex.quote(groups)} $USER"),
                    Restart(
                        "Then log in again and restart the Jupyter server. For a container:"
                        " --group-add."
                    ),
                ],
                needs_restart=True,
                needs_admin=True,
            )


def selectors(machine: Machine) -> Iterator[Finding]:
    for name, variable in _in_force(machine).items():
        value = variable.value
        if name not in _SELECTORS or not _wanted(machine, _SELECTORS[name][0]):
            continue
        vendor, form, example = _SELECTORS[name]
        gpus = [device for device in _gpus(machine, vendor) if device.places]
        hides_all_of_sycl = name == "ONEAPI_DEVICE_SELECTOR" and not machine.devices
        lacks_gpu = not gpus and (_expected(machine, vendor) or hides_all_of_sycl)
        if variable.changed_late:
            reader, states = (
                ("SYCL", (SYCL_STARTED, "torch.xpu"))
                if vendor == INTEL
                else ("ROCm", ("torch.cuda",))
            )
            when = next(filter(None, (since(machine, state) for state in states)), "")
            yield Finding(
                "selector-late",
                "error",
                f"{name} was changed after {reader} had read it",
                f"It is now {value!r}, but {reader} has been initialized{when}.",
                [Restart(f"Restart, and set {name} before any other import.")],
                needs_restart=True,
            )
        elif value is None:
            continue
        elif (
            not re.fullmatch(form, value)
            and (value or vendor == INTEL)
            and (value or name != "ZE_AFFINITY_MASK")
        ):
            quotes = " Quotes are part of the value: %env does not remove them." * bool(
                re.search("['\"]", value)
            )
            yield Finding(
                "selector-invalid",
                "error" if lacks_gpu else "warning",
                f"{name} is malformed",
                f"It is {value!r}, and should look like {example}.{quotes}",
                [SetVariable(name, example)],
            )
        elif name == _GFX_OVERRIDE:
            yield Finding(
                "gfx-override",
                "info",
                f"{name} makes AMD's GPUs report version {value}",
                "Their gfx targets are shown as that, too. It is a workaround, and code for"
                " another target may crash or give wrong results.",
                [Restart(f"If torch's build lists the real target, restart without {name}.")],
                needs_restart=True,
            )
        elif lacks_gpu and not any(node_permissions(machine)) and not _failures(machine):
            on_purpose = value in ("", "-1") or (
                name == "ONEAPI_DEVICE_SELECTOR" and bool(machine.other_devices())
            )
            severity: Severity = "warning" if on_purpose else "error"
            yield Finding(
                "selector-invalid",
                severity,
                f"No {vendor} GPU is seen under this {name}",
                f"It is {value!r}. Devices count from 0.",
                [SetVariable(name, None)],
            )


def _failures(machine: Machine) -> list[str]:
    return [
        f"{unknown.field}: {unknown.reason}"
        for unknown in machine.unavailable
        if unknown.device is None and unknown.subject in (SYCL, TORCH)
    ]


def nothing_found(machine: Machine) -> Iterator[Finding]:
    vendor = BUILT_FOR.get(_torch(machine).backend or "")
    if failures := _failures(machine):
        yield Finding(
            "vendor-fault",
            "warning",
            "A library for Intel's or AMD's devices gave no answer",
            f"{'; '.join(failures)}.",
            [Note("Ask again in a moment. If it stays, import dpctl or torch to see the error.")],
        )
    elif (
        vendor
        and machine.system
        and not _gpus(machine, vendor)
        and all(f.severity == "info" for f in (*node_permissions(machine), *selectors(machine)))
    ):
        has_nodes = any(node.vendor == vendor for node in machine.system.nodes)
        runtime = (
            "Level Zero and Intel's compute runtime"
            if vendor == INTEL
            else "a ROCm that supports this card"
        )
        devices = "--device /dev/dri" + " --device /dev/kfd" * (vendor == AMD)
        missing = Edit("Is there such a GPU, with its kernel driver? A container needs:", devices)
        yield Finding(
            "vendor-fault",
            "error",
            f"torch was built for {vendor}'s GPUs, and finds none",
            f"Their device nodes are {'there, and open' if has_nodes else 'missing'}.",
            [Note(f"Install {runtime}.") if has_nodes else missing],
            needs_restart=True,
            needs_admin=True,
        )


def wrong_build(machine: Machine) -> Iterator[Finding]:
    build, system = _torch(machine), machine.system or System()
    if build.backend not in ("cpu", "cuda") or machine.nvidia_only().devices or system.pci_gpus:
        return
    for vendor in (AMD, INTEL):
        if _gpus(machine, vendor) or any(node.vendor == vendor for node in system.nodes):
            yield Finding(
                "wrong-vendor-build",
                (
                    "warning" if _gpus(machine, vendor) else "info"
                ),  # it may be just a laptop's display
                f"torch cannot use this machine's {vendor} GPU",
                f"torch {build.version} is a {build.backend.upper()} build.",
                [install_for_vendor(machine, vendor)],
                needs_restart=build.imported,
            )


def missing_target(machine: Machine) -> Iterator[Finding]:
    build = _torch(machine)
    targets = [target.partition(":")[0] for target in build.architectures]
    vendor = BUILT_FOR.get(build.backend or "")
    used = (
        [d for d in _gpus(machine, vendor) if d.ordinal is not None] if vendor and targets else []
    )
    if any(target.endswith("generic") for target in targets):
        return
    needs = {device.label: _target(machine, device) for device in used}
    unfit = {
        label: need
        for label, need in needs.items()
        if need and not any(t == need or t.startswith(f"{need}-") for t in targets)
    }
    if not unfit or vendor is None:
        return
    is_fatal = vendor == AMD and len(unfit) == len(used)
    yield Finding(
        "no-kernel-image",
        "error" if is_fatal else "warning",
        f"torch has no code for {', '.join(unfit)}",
        f"That is {', '.join(dict.fromkeys(unfit.values()))}, and torch {build.version} was built"
        f" for {' '.join(targets)}."
        + " Kernels may still be compiled on first use, slowly."
        * (vendor == INTEL),
        [
            *(fixes.GFX_OVERRIDE if vendor == AMD else [Note("Install a build that lists it:")]),
            install_for_vendor(machine, vendor),
        ],
        needs_restart=build.imported,
    )


def _target(machine: Machine, device: Device) -> str | None:
    if device.vendor == AMD:
        return device.compute_capability
    number = machine.value(device.id, "device_id")
    return next(
        (name for name, ids in _INTEL_TARGETS.items() if isinstance(number, int) and number in ids),
        None,
    )


def integrated_first(machine: Machine) -> Iterator[Finding]:
    """An integrated GPU as `cuda:0`, on ROCm. torch's XPU build prefers a discrete one itself."""
    gpus = {d.ordinal: d for d in _gpus(machine, AMD) if d.ordinal is not None}
    discrete = next((n for n, device in gpus.items() if device.unified_memory is False), None)
    if discrete is None or not (first := gpus.get(0)) or not first.unified_memory:
        return
    variables = _in_force(machine)
    masks = [
        variables[n] for n in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES") if n in variables
    ]
    if any(mask.changed_late for mask in masks):
        return  # the list that torch's ordinals count in is gone
    listed = next((mask.value.split(",") for mask in masks if mask.value), [])
    entry = listed[discrete].strip() if discrete < len(listed) else discrete
    yield Finding(
        "integrated-first",
        "warning",
        f"torch's default device is the integrated GPU, {first.label}",
        f"{first.name} comes before {gpus[discrete].name}.",
        [Note("Before torch starts:"), SetVariable("HIP_VISIBLE_DEVICES", str(entry))],
        needs_restart=any(context.device == first.id for context in machine.contexts),
    )


def fork_unsafe(machine: Machine) -> Iterator[Finding]:
    state = {"xpu": "torch.xpu", "rocm": "torch.cuda"}.get(_torch(machine).backend or "")
    if state and any(s.name == state and s.value for s in machine.init_states):
        yield Finding(
            "fork-unsafe",
            "info",
            f"Fork unsafe{since(machine, state)}: forked workers cannot use {state}",
            "It is initialized. Workers that stay on the CPU, as a DataLoader's do, are fine.",
            fixes.SPAWN,
        )


RULES: tuple[Rule, ...] = (
    node_permissions,
    selectors,
    nothing_found,
    wrong_build,
    missing_target,
    integrated_first,
    fork_unsafe,
)
