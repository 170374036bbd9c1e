"""NVML's devices and MIG slices, as handles that can be asked for fields."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from devexplorer.model.missing import Cause, Missing
from devexplorer.query.nvml.fields import MIG_ENABLED, Call, Field
from devexplorer.resolver.nvml import Nvml

_ALL_ONES = (2**32 - 1, 2**64 - 1)  # NVML returns these for "unknown", with a success code
_EMPTY_SLOT = (2, 6)  # "invalid argument", "not found"
_NOT_REPORTED = Missing(Cause.NOT_SUPPORTED, "the driver does not report this value")
_ONLY_FOR_GPU = Missing(Cause.NOT_SUPPORTED, "reported only for the whole GPU, not per MIG slice")


class Gpu:
    """A device or a MIG slice. `handle` is `Missing` if it could not be opened, or was lost."""

    def __init__(
        self, nvml: Nvml, handle: Any, label: str, index: int, parent: str | None = None
    ) -> None:
        self.nvml, self.handle = nvml, handle
        self.id, self.index, self.parent = label, index, parent
        self.slices_failure: Missing | None = None

    def call(self, function: str, *arguments: object) -> Any:
        """`nvmlDeviceGet<function>` on this device."""
        if isinstance(self.handle, Missing):
            return self.handle
        answer = self.nvml.call(f"nvmlDeviceGet{function}", self.handle, *arguments, gpu=self.id)
        if isinstance(answer, Missing) and answer.cause is Cause.GPU_LOST:
            self.handle = answer  # using a lost GPU's handle again can crash
        return answer

    def call_with(self, function: str, peer: "Gpu", *arguments: object) -> Any:
        """`call` for a pair of devices. A failure does not tell which of the two is lost."""
        for gpu in (self, peer):
            if isinstance(gpu.handle, Missing):
                return gpu.handle
        name = f"nvmlDeviceGet{function}"
        return self.nvml.call(name, self.handle, peer.handle, *arguments, gpu=self.id)

    def read(self, fields: Iterable[Field]) -> dict[str, Any]:
        """Each field's value or `Missing`. Fields that share a call make it once."""
        answers: dict[Call, Any] = {}
        return {field.name: self._read(field, answers) for field in fields}

    def _read(self, field: Field, answers: dict[Call, Any]) -> Any:
        if self.parent and field.of == "gpu":
            return _ONLY_FOR_GPU
        if field.call not in answers:
            answer = self.call(*field.call)
            if isinstance(answer, Missing) and field.fallback and not answer.cause.ended_helper:
                answer = self.call(*field.fallback)
            answers[field.call] = answer
        answer = answers[field.call]
        if isinstance(answer, Missing):
            return answer
        value = None if answer in _ALL_ONES else field.convert(answer)
        return _NOT_REPORTED if value is None or value in _ALL_ONES else value


def find_gpus(nvml: Nvml, only: Container[int] | None = None) -> list[Gpu] | Missing:
    """Every device, or `only` some indexes, in nvidia-smi's order, each followed by its slices."""
    count = nvml.start() or nvml.call("nvmlDeviceGetCount")
    if isinstance(count, Missing):
        return count
    gpus = []
    for index in (index for index in range(count) if only is None or index in only):
        label = f"GPU{index}"
        gpu = Gpu(nvml, nvml.call("nvmlDeviceGetHandleByIndex", index, gpu=label), label, index)
        gpus += [gpu, *_slices(gpu)]
    return gpus


def _slices(gpu: Gpu) -> Iterator[Gpu]:
    if gpu.read([MIG_ENABLED])[MIG_ENABLED.name] is not True:
        return
    if isinstance(slots := gpu.call("MaxMigDeviceCount"), Missing):
        gpu.slices_failure = slots
        return
    for slot in range(slots):
        handle = gpu.call("MigDeviceHandleByIndex", slot)
        if not isinstance(handle, Missing):
            yield Gpu(gpu.nvml, handle, f"{gpu.id}/{slot}", gpu.index, parent=gpu.id)
        elif handle.code not in _EMPTY_SLOT:
            gpu.slices_failure = gpu.slices_failure or handle
