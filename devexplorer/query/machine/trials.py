"""Tries a failed GPU or library again in a separate helper, where a hang delays nothing else."""

from collections.abc import Collection

from devexplorer.ipc.client import Helper
from devexplorer.ipc.messages import FailedCall
from devexplorer.model.missing import Missing
from devexplorer.model.unavailable import NVML, WHOLE_DEVICE
from devexplorer.query.common import requests
from devexplorer.query.machine.cuda_queries import has_gpus, keep_query, kept_query, new_query
from devexplorer.query.machine.helpers import NVML_HELPER, NVML_PROGRAM, RECORDER
from devexplorer.resolver.variables import cuda_variables


class NvmlTrial:
    """Tries the `failing` subjects, which are GPU labels or `NVML` for the library itself.

    `indexes` includes the healthy GPUs too, because some calls are made only for pairs of GPUs.
    """

    helper = Helper(NVML_PROGRAM, one_shot=True)

    def __init__(self, failing: set[str], indexes: list[int], unreachable: Collection[str]) -> None:
        self._failing, self._unreachable = failing, unreachable
        self.helper.skipped = []
        self.answer = self.helper.submit(requests.TryGpus(indexes=indexes))

    def conclude(self) -> bool:
        """Update what the long-lived helpers skip. Returns whether anything has recovered."""
        answer = self.answer.result()
        reached: set[str] = set()
        if not isinstance(answer, Missing) and not answer.failure_of(NVML):
            lost = {unknown.device for unknown in answer.unavailable_about(WHOLE_DEVICE)}
            reached = {NVML, *(device.id for device in answer.devices if device.id not in lost)}
        has_recovered = False
        for subject in self._failing:
            now, before = _skipped_on(subject, self.helper), _skipped_on(subject, NVML_HELPER)
            if now or subject in reached:  # so that the next recording does not hang on them
                RECORDER.skip(now, instead_of=_skipped_on(subject, RECORDER))
            is_same = bool(now) and {call.key for call in now} == {call.key for call in before}
            if subject in reached and (subject in self._unreachable or not is_same):
                NVML_HELPER.skip(now, instead_of=before)
                NVML_HELPER.restart_soon()  # a handle from before a GPU was lost must not be reused
                has_recovered = True
        return has_recovered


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
