"""The helper of one `dx.measure()`. It is asked route by route, so a hang costs only that one."""

from devexplorer.ipc.guard import Guard
from devexplorer.model.records import Machine
from devexplorer.model.work import Route, Transfer
from devexplorer.query.runtime.copies import Copier
from devexplorer.resolver.cuda import Cuda


class Program:
    def __init__(self, guard: Guard) -> None:
        self._cuda = Cuda(guard)
        self._copier: Copier | None = None

    def measure(
        self, route: Route, source: int | None, target: int | None, max_bytes: int
    ) -> Machine:
        self._copier = self._copier or Copier(self._cuda, max_bytes)
        return Machine(
            transfers=(self._copier.measure(Transfer(route, "skipped"), source, target),)
        )

    def between_questions(self) -> None:
        return None
