"""CUDA's view of the devices, asked of a one-shot helper once for each environment."""

import time
from concurrent.futures import Future
from typing import NamedTuple
from weakref import WeakSet

from devexplorer.ipc.client import Helper
from devexplorer.ipc.environment import Variables
from devexplorer.model.missing import Missing
from devexplorer.model.records import Machine
from devexplorer.model.systems import register_at_fork
from devexplorer.model.unavailable import CUDA
from devexplorer.query.common import requests
from devexplorer.query.machine.helpers import CUDA_PROGRAM

_RETRY_FAILURE_SECONDS = 60.0


class CudaQuery(NamedTuple):
    helper: Helper
    answer: Future[Machine | Missing]
    asked_at: float

    def faults(self) -> set[object]:
        """The faults in its answer that a retry might not have, as a set for comparison."""
        if not self.answer.done():
            return set()
        answer = self.answer.result()
        faults: set[object] = {call.key for call in self.helper.skipped}
        if isinstance(answer, Missing) or any(u.may_pass for u in answer.unavailable_about(CUDA)):
            faults.add(CUDA)
        return faults


_queries: dict[frozenset[tuple[str, str | None]], CudaQuery] = {}
_overdue: WeakSet[Future[Machine | Missing]] = WeakSet()


def ask_cuda(variables: Variables) -> Future[Machine | Missing]:
    """The cached answer for an environment. An incomplete answer is requested again later."""
    query = kept_query(variables)
    if query is None or _worth_retrying(query):
        keep_query(variables, query := new_query(variables, query.helper if query else None))
    return query.answer


def new_query(variables: Variables, helper: Helper | None = None) -> CudaQuery:
    helper = helper or Helper(CUDA_PROGRAM, variables, one_shot=True)
    return CudaQuery(helper, helper.submit(requests.ReadCudaDevices()), time.monotonic())


def kept_query(variables: Variables) -> CudaQuery | None:
    return _queries.get(frozenset(variables.items()))


def keep_query(variables: Variables, query: CudaQuery) -> None:
    _queries[frozenset(variables.items())] = query


def forget_answers() -> None:
    """Drop the cached answers, except overdue ones, or a slow driver's would never be used."""
    for key, query in list(_queries.items()):
        if query.answer.done() and query.answer not in _overdue:
            _queries.pop(key, None)


def note_overdue() -> None:
    _overdue.update(query.answer for query in list(_queries.values()) if not query.answer.done())


def stop_cuda_helpers() -> None:
    while _queries:
        _queries.popitem()[1].helper.stop()


def has_gpus(done: Future[Machine | Missing]) -> bool:
    answer = done.result()
    return not isinstance(answer, Missing) and any(d.kind != "cpu" for d in answer.devices)


def _worth_retrying(query: CudaQuery) -> bool:
    aged = time.monotonic() - query.asked_at > _RETRY_FAILURE_SECONDS
    return aged and query.answer.done() and bool(query.helper.skipped or not has_gpus(query.answer))


# The threads that would answer are not in a forked child.
register_at_fork(after_in_child=_queries.clear)
