"""The one-shot helper that calls `cuInit`, which would freeze the kernel's devices."""

from devexplorer.model.records import Machine
from devexplorer.query.catalogue import read_catalogue
from devexplorer.resolver.cuda import Cuda
from devexplorer.resolver.guard import Guard


class Program:
    def __init__(self, guard: Guard) -> None:
        self._cuda = Cuda(guard)

    def catalogue(self) -> Machine:
        return read_catalogue(self._cuda)

    def between_questions(self) -> None:
        return None
