"""The steps that change how much memory a framework's pool may take."""

import re

from devexplorer.analysis.steps import Edit, Fix, Restart, Run, SetVariable
from devexplorer.model.vendors import INTEL, device_prefix

_NEW_SETTINGS_CALL = (2, 10)  # the release of torch that renamed it
# The frameworks that take most of a GPU in advance, and the setting that stops that.
PREALLOCATING = {
    "jax": SetVariable("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
    "tensorflow": SetVariable("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
}
_NO_LIMIT = {
    "torch": "torch.{prefix}.set_per_process_memory_fraction(1.0, {ordinal})",
    "cupy": "with cupy.cuda.Device({ordinal}): cupy.get_default_memory_pool().set_limit(size=0)",
}


def before_importing(package: str, *settings: SetVariable) -> Fix:
    return [Restart(f"Restart, and run this before importing {package}:"), *settings]


def grow_on_demand(*frameworks: str) -> Fix:
    return before_importing(" or ".join(frameworks), *map(PREALLOCATING.__getitem__, frameworks))


def lift_limit(framework: str, vendor: str, ordinal: int) -> Edit:
    """Someone set the limit on purpose, perhaps to share the GPU, so this is their choice."""
    code = _NO_LIMIT.get(framework, "").format(prefix=device_prefix(vendor), ordinal=ordinal)
    return Edit(f"If the whole GPU is yours to use, raise the limit{':' if code else '.'}", code)


def expand_segments(torch_version: str | None, vendor: str, *, is_windows: bool) -> Fix:
    """Turns on torch's expandable segments in the running process, where it has them."""
    is_new = tuple(map(int, re.findall(r"\d+", torch_version or "")[:2])) >= _NEW_SETTINGS_CALL
    if is_windows or (vendor == INTEL and not is_new):
        return []
    call = (
        "_C._accelerator_setAllocatorSettings" if is_new else "cuda.memory._set_allocator_settings"
    )
    return [Run(f'import torch; torch.{call}("expandable_segments:True")')]
