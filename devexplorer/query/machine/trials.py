"""Tries a failed GPU or library again in a separate helper, where a hang delays nothing else."""

from devexplorer.ipc.client import Helper
from devexplorer.ipc.messages import FailedCall
from devexplorer.model.missing import Missing
from devexplorer.model.unavailable import NVML, WHOLE_DEVICE
from devexplorer.query.common import requests
from devexplorer.query.machine.cuda_queries import has_gpus, keep_query, kept_query, new_query
from devexplorer.query.machine.helpers import NVML_HELPER, NVML_PROGRAM, RECORDER
from devexplorer.resolver.variables import cuda_variables


class NvmlTrial:
    """Tries one subject: a GPU's label, or `NVML` for the library itself.

    `indexes` includes the healthy GPUs too, because some calls are made only for pairs of GPUs.
    """

    def __init__(self, subject: str, indexes: list[int], *, was_unreachable: bool) -> None:
        self._subject, self._was_unreachable = subject, was_unreachable
        self.helper = Helper(NVML_PROGRAM, one_shot=True)
        self.answer = self.helper.submit(requests.TryGpus(indexes=indexes))

    def conclude(self) -> bool:
        """Update what the long-lived helpers skip. Returns whether anything has recovered."""
        helpers = self.helper, NVML_HELPER, RECORDER
        now, before, in_recorder = (_skipped_on(self._subject, each) for each in helpers)
        if now and not in_recorder:  # so that the next recording does not hang on them
            RECORDER.skip(now)
        if not self._has_reached():
            return False
        if not now:
            RECORDER.skip([], instead_of=in_recorder)
        is_same = {call.key for call in now} == {call.key for call in before}
        if now and is_same and not self._was_unreachable:
            return False
        NVML_HELPER.skip(now, instead_of=before)
        NVML_HELPER.restart_soon()  # a handle from before a GPU was lost must not be reused
        return True

    def _has_reached(self) -> bool:
        answer = self.answer.result()
        if isinstance(answer, Missing) or answer.failure_of(NVML):
            return False
        lost = {unknown.device for unknown in answer.unavailable_about(WHOLE_DEVICE)}
        return self._subject in {NVML, *(device.id for device in answer.devices)} - lost


class CudaTrial:
    """Tries CUDA. The cached answer stays in use until this one arrives."""

    def __init__(self) -> None:
        self._variables = cuda_variables()
        self._query = new_query(self._variables)
        self.helper, self.answer = self._query.helper, self._query.answer

    def conclude(self) -> bool:
        """Cache the answer unless it is worse. Returns whether anything has recovered."""
        earlier = kept_query(self._variables)
        if earlier and earlier.answer.done() and has_gpus(earlier.answer) > has_gpus(self.answer):
            return False
        keep_query(self._variables, self._query)
        return earlier is None or bool(earlier.faults() - self._query.faults())


def subject_of(target: str | None) -> str:
    """The GPU that a call's target or a MIG slice belongs to, or `NVML` if there is no target."""
    return target.partition("/")[0] if target else NVML


def _skipped_on(subject: str, helper: Helper) -> list[FailedCall]:
    return [call for call in helper.skipped if subject_of(call.target) == subject]
