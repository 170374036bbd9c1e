"""Do the installed frameworks and libraries fit the driver, the GPUs and each other?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from devexplorer.analysis.doctor.commands import set_library_path
from devexplorer.analysis.doctor.finding import Finding, Rule, Severity
from devexplorer.analysis.doctor.installs import LEAST_DRIVERS, driver_cuda, install
from devexplorer.analysis.hardware_facts import capability_of
from devexplorer.analysis.steps import (
    Edit,
    Note,
    Pip,
)
from devexplorer.analysis.support import dotted, has_code_for, numbers, wheel_lacks
from devexplorer.model.commands import file_name
from devexplorer.model.records import Device, Machine
from devexplorer.model.setup import Framework, Library, Setup

_IN_PARTS = ("cuDNN", "cuBLAS")
_FIRST_WITH_MINOR_COMPATIBILITY = 11


def _severity(machine: Machine, build: Framework) -> Severity:
    """How much a bad build matters: little, if it is only installed beside one that works."""
    others = [
        other for other in machine.frameworks if other is not build and other.backend == "cuda"
    ]
    if build.imported:
        return (
            "info"
            if build.backend == "cpu" and any(other.imported for other in others)
            else "error"
        )
    if any(other.imported for other in others):
        return "info"
    return ("info" if build.backend == "cpu" else "warning") if others else "error"


def _title(build: Framework) -> str:
    return f"{build.name} {build.version or ''}".strip()


def cpu_only_build(machine: Machine) -> Iterator[Finding]:
    setup = machine.setup or Setup()
    for build in machine.frameworks:
        if build.backend == "cpu" and machine.devices:
            yield Finding(
                "cpu-only-build",
                _severity(machine, build),
                f"{build.name} was built without CUDA",
                f"There is a GPU, but {setup.python or 'this Python'} has {_title(build)},"
                " a CPU build.",
                install(machine, build.name),
                needs_restart=build.imported,
            )


def other_python(machine: Machine) -> Iterator[Finding]:
    setup = machine.setup or Setup()
    if (
        setup.terminal_python
        and machine.devices
        and all(b.backend == "cpu" for b in machine.frameworks)
    ):
        yield Finding(
            "other-python",
            "info",
            "This kernel has no GPU framework, and `!pip` installs into another Python",
            f"The kernel runs {setup.python}, but PATH leads to {setup.terminal_python}.",
            install(machine, "torch")  # PyPI's torch for Windows has no CUDA
            if machine.is_windows()
            else [Note("Install with %pip, which uses the kernel's Python:"), Pip("install torch")],
        )


def driver_too_old(machine: Machine) -> Iterator[Finding]:
    driver = driver_cuda(machine)
    for build in machine.frameworks:
        needed = numbers(build.cuda_version)[:2]
        if needed and needed[0] >= _FIRST_WITH_MINOR_COMPATIBILITY:
            needed = needed[:1]
        if driver and needed > driver:
            least = LEAST_DRIVERS.get(needed[0])
            upgrade = f"Have the driver upgraded{f' to {least} or later' if least else ''}"
            yield Finding(
                "driver-too-old",
                _severity(machine, build),
                f"The driver is too old for {build.name}",
                f"{_title(build)} was built for CUDA {build.cuda_version}, and the driver offers"
                f" CUDA {dotted(driver)}. The version that nvcc prints does not matter.",
                [Note(f"{upgrade}, or else:"), *install(machine, build.name)],
                needs_restart=build.imported,
            )


def _lacks_code(build: Framework, device: Device) -> bool:
    """A report may give neither the build's architectures nor the card's capability."""
    capability = capability_of(device)
    known = has_code_for(build, replace(device, compute_capability=dotted(capability)))
    return wheel_lacks(build, capability) if known is None else not known


def no_kernel_image(machine: Machine) -> Iterator[Finding]:
    visible = machine.numbered() or (
        list(machine.devices) if machine.source.kind == "report" else []
    )
    for build in machine.frameworks:
        if unfit := [device for device in visible if _lacks_code(build, device)]:
            severity = _severity(machine, build)
            targets = (
                " ".join(build.architectures) or f"CUDA {build.cuda_version}, which lacks that"
            )
            yield Finding(
                "no-kernel-image",
                "warning" if severity == "error" and len(unfit) < len(visible) else severity,
                f"{build.name} has no code for {', '.join(device.label for device in unfit)}",
                f"{unfit[0].name} has compute capability {dotted(capability_of(unfit[0]))}, and "
                f"{_title(build)} was built for {targets}.",
                install(machine, build.name),
                needs_restart=build.imported,
            )


def _clashes(machine: Machine) -> Iterator[tuple[str, list[Library]]]:
    """The libraries that do not fit. Two major versions are separate, and may both be loaded."""
    groups = defaultdict(list)
    for library in machine.libraries:
        groups[library.family, numbers(library.version)[:1]].append(library)
    for (family, major), parts in groups.items():
        releases = {numbers(part.version)[:3] for part in parts}
        folders = {part.path.removesuffix(file_name(part.path)) for part in parts}
        uncertain = any(len(release) < 2 for release in releases)
        if family in _IN_PARTS and len(folders) > 1 and (len(releases) > 1 or uncertain):
            yield f"{family}'s parts come from different releases", parts
            continue
        for build in (build for build in machine.frameworks if build.imported):
            wanted = {"cuDNN": build.cudnn_version, "nvJitLink": build.cuda_version}.get(family)
            built, loaded = numbers(wanted)[:2], min(releases)[:2]
            if len(loaded) == len(built) == 2 and major == built[:1] and loaded < built:
                yield f"{family} is older than the {wanted} that {build.name} was built with", parts


def mixed_libraries(machine: Machine) -> Iterator[Finding]:
    setup = machine.setup or Setup()
    problems = [
        (
            summary,
            "; ".join(f"{p.path} ({p.version}, {p.origin})" for p in parts),
            [p.path for p in parts if p.origin != "pip"],
        )
        for summary, parts in _clashes(machine)
    ]
    shadows = list(setup.shadowing_libraries)
    has_failed = any(error.symptom == "mixed libraries" for error in machine.errors)
    if not problems and shadows and has_failed:  # a failed import unmaps them
        problems = [
            ("An import failed on the wrong copy of a CUDA library", "; ".join(shadows), shadows)
        ]
    for summary, files, strays in problems:
        blamed = {path.rpartition("/")[0] for path in (*strays, *shadows)}
        entries = [entry for entry in setup.startup_library_path if entry.rstrip("/") in blamed]
        kept = [entry for entry in setup.startup_library_path if entry not in entries]
        yield Finding(
            "mixed-libraries",
            "warning",
            summary,
            f"{files}." + (f" LD_LIBRARY_PATH's {', '.join(entries)} chose it." if entries else ""),
            [
                Note("Where Jupyter is started, or in the kernelspec; in a cell it has no effect:"),
                set_library_path(kept),
            ]
            if entries
            else [
                Edit(
                    "Remove the stray copy, or import the framework that brings its own before"
                    " all others."
                )
            ],
            needs_restart=True,
        )
    if shadows and not problems:
        yield Finding(
            "duplicate-libraries",
            "info",
            "LD_LIBRARY_PATH has second copies of libraries that pip installed",
            f"None of them clashes with what is loaded. The copies: {'; '.join(shadows)}.",
            [Note("Nothing, unless an import fails with an undefined symbol.")],
        )


RULES: tuple[Rule, ...] = (
    driver_too_old,
    cpu_only_build,
    no_kernel_image,
    mixed_libraries,
    other_python,
)
