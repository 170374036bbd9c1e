"""The function that runs on each worker, and the merging of their replies into one cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from devexplorer import __version__, log
from devexplorer.analysis.fleet import cluster_of
from devexplorer.model import document
from devexplorer.model.cleaning import cleaned
from devexplorer.model.errors import DevExplorerError
from devexplorer.model.records import Host, Machine, Source, Worker
from devexplorer.model.text import valid_text
from devexplorer.model.unavailable import WHOLE_HOST, Unavailable

_LACKS_PACKAGE = f"devexplorer is not installed on this worker: install version {__version__}"
_OTHER_VERSION = "the worker has another version of devexplorer"


@dataclass(slots=True)
class WorkerReply:
    """One worker's reply. `address` tells apart two hosts that have the same name."""

    name: str
    address: str
    host: str | None = None
    uuids: list[str] | None = None
    snapshot: str | None = None
    problem: str | None = None


def remote_call() -> Callable[[str], Any]:
    """The function that a worker runs. Being local, it is pickled by value and needs no import."""

    def call(question: str) -> Any:
        import importlib
        import socket

        if question == "host":
            return socket.gethostname()
        # A folder named devexplorer, such as a Git clone, can be imported too, but has no version.
        version = getattr(importlib.import_module("devexplorer"), "__version__", None)
        if version is None:
            raise ImportError("devexplorer is not installed")
        if version != __version__:  # the client's version, pickled with this function
            raise RuntimeError(_OTHER_VERSION, version)
        return getattr(importlib.import_module("devexplorer.query.worker"), question)()

    return call


def reason_for(error: BaseException, timeout_seconds: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout_seconds:g} s"
    if isinstance(error, ImportError) and "devexplorer" in str(error):
        return _LACKS_PACKAGE
    error = getattr(error, "cause", None) or error  # Ray wraps it
    if error.args[:1] == (_OTHER_VERSION,):
        return (
            f"the worker has devexplorer {error.args[1]}, and this process has {__version__}:"
            " install the same version on both, then restart the one that you changed"
        )
    return valid_text(log.caught(error, "querying a worker"))


def assembled(workers: Iterable[WorkerReply], scheduler: str) -> Machine:
    workers = list(workers)
    names_at = {worker.address: worker.host for worker in workers if worker.host}
    by_host = defaultdict(list)
    for worker in workers:
        host = valid_text(worker.host or names_at.get(worker.address) or worker.address)
        by_host[host, worker.address].append(worker)
    if not by_host:
        raise DevExplorerError(f"The {scheduler} cluster has no workers. Wait for them to start.")
    members: list[Machine] = []
    rows: list[Worker] = []
    for (host, address), its in sorted(by_host.items()):
        name = host if sum(other == host for other, _ in by_host) == 1 else f"{host}@{address}"
        members.append(_member(name, its))
        for worker in its:
            uuids = None if worker.uuids is None else tuple(worker.uuids)
            rows.append(Worker(worker.name, name, uuids, worker.problem))
    cluster = cluster_of(members, Source("cluster", reports=(scheduler,)))
    return replace(cluster, workers=tuple(rows))


def _member(name: str, workers: list[WorkerReply]) -> Machine:
    for worker in (worker for worker in workers if worker.snapshot):
        try:
            # The worker has cleaned it, unless it runs another build with the same version.
            machine = cleaned(document.loads(worker.snapshot or "", "The worker's snapshot"))
        except DevExplorerError as error:
            worker.problem = str(error)
        else:
            devices = tuple(replace(device, host=name) for device in machine.devices)
            return replace(machine, hosts=(replace(machine.hosts[0], name=name),), devices=devices)
    reason = next(filter(None, (worker.problem for worker in workers)), "no worker answered")
    return Machine(
        Source("cluster"), hosts=(Host(name),), unavailable=(Unavailable(WHOLE_HOST, reason),)
    )
