"""Do the installed frameworks and libraries fit the driver, the GPUs and each other?"""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from devexplorer.analysis.doctor.finding import Finding, Rule, Severity
from devexplorer.analysis.support import has_code_for, numbers
from devexplorer.model.records import Machine
from devexplorer.model.setup import Framework, Library, Setup

_LEAST_DRIVERS = {11: 450, 12: 525, 13: 580}
_OLDEST_IN_CUDA_13, _BLACKWELL = (7, 5), (10, 0)
_IN_PARTS = ("cuDNN", "cuBLAS")


def _driver_major(machine: Machine) -> int | None:
    versions = [numbers(host.cuda_version) for host in machine.hosts if numbers(host.cuda_version)]
    return versions[0][0] if versions else None


def _install(machine: Machine, name: str) -> str:
    """A build that fits both the driver and the oldest GPU, for this very interpreter."""
    if (_driver_major(machine) or 12) < 12:
        return "# Current builds all need a driver for CUDA 12 or later: have it upgraded."
    capabilities = [c for d in machine.devices if (c := numbers(d.compute_capability))] or [(8, 0)]
    major = (
        13
        if (_driver_major(machine) or 12) >= 13 and min(capabilities) >= _OLDEST_IN_CUDA_13
        else 12
    )
    variant = "cu130" if major == 13 else "cu128" if max(capabilities) >= _BLACKWELL else "cu126"
    pip = f"!{shlex.quote((machine.setup or Setup()).python or 'python')} -m pip"
    return {
        "torch": "# Add torchvision and torchaudio if you use them.\n"
        + (
            f"{pip} install --force-reinstall torch --index-url"
            f" https://download.pytorch.org/whl/{variant}"
        ),
        "cupy": f"{pip} uninstall -y cupy-cuda12x cupy-cuda13x\n{pip} install cupy-cuda{major}x",
        "jax": f'{pip} install --upgrade "jax[cuda{major}]"',
        "tensorflow": f"{pip} install --upgrade 'tensorflow[and-cuda]'",
    }.get(name, f"# Install a build of it for CUDA {major}.")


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
                f"The driver works, but {setup.python or 'this Python'} has {_title(build)},"
                " a CPU build.",
                _install(machine, build.name),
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
            "# Install with %pip, which uses the kernel's Python:\n%pip install torch",
        )


def driver_too_old(machine: Machine) -> Iterator[Finding]:
    driver = _driver_major(machine)
    for build in machine.frameworks:
        needed = numbers(build.cuda_version)[:1]  # a newer minor version runs on an older driver
        if driver and needed and needed[0] > driver:
            least = _LEAST_DRIVERS.get(needed[0])
            yield Finding(
                "driver-too-old",
                _severity(machine, build),
                f"The driver is too old for {build.name}",
                f"{_title(build)} was built for CUDA {build.cuda_version}, and the driver offers"
                f" CUDA {machine.hosts[0].cuda_version}. The version that nvcc prints does not"
                " matter.",
                f"# Or have the driver upgraded{f' to {least} or later' if least else ''}.\n"
                + _install(machine, build.name),
                needs_restart=build.imported,
            )


def no_kernel_image(machine: Machine) -> Iterator[Finding]:
    visible = [device for device in machine.devices if device.ordinal is not None]
    for build in machine.frameworks:
        if unfit := [device for device in visible if has_code_for(build, device) is False]:
            severity = _severity(machine, build)
            yield Finding(
                "no-kernel-image",
                "warning" if severity == "error" and len(unfit) < len(visible) else severity,
                f"{build.name} has no code for {', '.join(device.label for device in unfit)}",
                f"{unfit[0].name} has compute capability {unfit[0].compute_capability}, and "
                f"{_title(build)} was built for {' '.join(build.architectures)}.",
                _install(machine, build.name),
                needs_restart=build.imported,
            )


def _clashes(machine: Machine) -> Iterator[tuple[str, list[Library]]]:
    """The libraries that do not fit. Two major versions are separate, and may both be loaded."""
    groups = defaultdict(list)
    for library in machine.libraries:
        groups[library.family, numbers(library.version)[:1]].append(library)
    for (family, major), parts in groups.items():
        releases = {numbers(part.version)[:3] for part in parts}
        folders = {part.path.rpartition("/")[0] for part in parts}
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
    if not problems and shadows and setup.symptom == "libraries":  # a failed import unmaps them
        problems = [
            ("An import failed on the wrong copy of a CUDA library", "; ".join(shadows), shadows)
        ]
    for summary, files, strays in problems:
        blamed = {path.rpartition("/")[0] for path in (*strays, *shadows)}
        entries = [entry for entry in setup.startup_library_path if entry.rstrip("/") in blamed]
        kept = ":".join(entry for entry in setup.startup_library_path if entry not in entries)
        yield Finding(
            "mixed-libraries",
            "error" if setup.symptom == "libraries" else "warning",
            summary,
            f"{files}." + (f" LD_LIBRARY_PATH's {', '.join(entries)} chose it." if entries else ""),
            (
                "# Where Jupyter is started, or in the kernelspec; in a cell it has no effect:\n"
                f"export LD_LIBRARY_PATH={shlex.quote(kept)}"
                if entries
                else (
                    "# Remove the stray copy, or import the framework that brings its own before"
                    " all others."
                )
            ),
            needs_restart=True,
        )
    if shadows and not problems:
        yield Finding(
            "duplicate-libraries",
            "info",
            "LD_LIBRARY_PATH has second copies of libraries that pip installed",
            f"None of them clashes with what is loaded. The copies: {'; '.join(shadows)}.",
            "# Nothing, unless an import fails with an undefined symbol.",
        )


RULES: tuple[Rule, ...] = (
    driver_too_old,
    cpu_only_build,
    no_kernel_image,
    mixed_libraries,
    other_python,
)
