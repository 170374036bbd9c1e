"""`dx.gather()`: every host of a Dask or Ray cluster."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from devexplorer.analysis.fleet import cluster_of
from devexplorer.api.snapshot import Snapshot
from devexplorer.model import document
from devexplorer.model.errors import DevExplorerError, describe_error
from devexplorer.model.identity import valid_text
from devexplorer.model.records import WHOLE_HOST, Host, Machine, Source, Unavailable, Worker

TIMEOUT_SECONDS = 30.0
_LACKS_PACKAGE = "devexplorer is not installed there, or is too old"


@dataclass(slots=True)
class _Answers:
    """A worker's. Its `address` tells two hosts of one name apart."""

    name: str
    address: str
    host: str | None = None
    uuids: list[str] | None = None
    snapshot: str | None = None
    problem: str | None = None


def gather(cluster: object, *, timeout_seconds: float = TIMEOUT_SECONDS) -> Snapshot:
    """One snapshot of every host of a Dask `Client`, or of the Ray cluster if given "ray".

    It takes no task slot or GPU, and initialises CUDA in no worker. One that is dead, lacks
    devexplorer or has not answered in `timeout_seconds` is a row of `workers`, with the reason.
    Labels are "host:GPU0".

    >>> from distributed import Client
    >>> with Client(n_workers=1, dashboard_address="127.0.0.1:0") as client:
    ...     len(dx.gather(client).workers)
    1
    """
    if not isinstance(timeout_seconds, int | float) or not 0 < timeout_seconds <= 3600:
        raise DevExplorerError(
            f"The timeout must be above 0 and up to 3600 seconds, not {timeout_seconds!r}."
        )
    ray, distributed = sys.modules.get("ray"), sys.modules.get("distributed")
    if (isinstance(cluster, str) and cluster.lower() == "ray") or (ray and cluster is ray):
        if ray is None or not ray.is_initialized():
            raise DevExplorerError("This process is not connected to Ray. Call ray.init() first.")
        return Snapshot(_assembled(_ask_ray(ray, timeout_seconds), "Ray"))
    if distributed is None or not isinstance(cluster, distributed.Client):
        raise DevExplorerError(
            f'Expected a Dask Client or "ray", not {type(cluster).__name__}. For a Dask cluster,'
            " pass Client(cluster)."
        )
    if cluster.asynchronous or cluster.status != "running":
        raise DevExplorerError(
            "Expected a Dask Client that is running, and not asynchronous. Make a new Client."
        )
    return Snapshot(_assembled(cluster.sync(_ask_dask, cluster, timeout_seconds), "Dask"))


def _remote_call() -> Callable[[str], Any]:
    """A local function travels by value, so it runs even where the package is missing."""

    def call(question: str) -> Any:
        import importlib
        import socket

        if question == "host":
            return socket.gethostname()
        return getattr(importlib.import_module("devexplorer.query.worker"), question)()

    return call


def _reason(error: BaseException, timeout_seconds: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {timeout_seconds:g} s"
    if isinstance(error, ImportError) and "devexplorer" in str(error):
        return _LACKS_PACKAGE
    return valid_text(describe_error(getattr(error, "cause", None) or error))


async def _ask_dask(client: Any, timeout_seconds: float) -> list[_Answers]:
    """On the client's own event loop, where its methods give coroutines."""
    call = _remote_call()

    async def off_the_loop(question: str) -> Any:  # or the worker would miss its heartbeats
        import asyncio

        return await asyncio.to_thread(call, question)

    deadline = asyncio.get_running_loop().time() + timeout_seconds
    turns: defaultdict[tuple[str | None, str], asyncio.Lock] = defaultdict(asyncio.Lock)
    heard = set()

    async def interview(worker: _Answers) -> None:
        async def ask(question: str) -> Any:
            return (await client.run(off_the_loop, question, workers=[worker.name]))[worker.name]

        try:
            async with asyncio.timeout_at(deadline):
                worker.host = await ask("host")
                worker.uuids = await ask("visible_uuids")
        except Exception as error:  # noqa: BLE001 (whatever befalls a worker is its row's reason)
            worker.problem = _reason(error, timeout_seconds)
            return
        async with turns[key := (worker.host, worker.address)]:  # the next tries if this one fails
            try:
                if key not in heard:
                    async with asyncio.timeout_at(deadline):
                        worker.snapshot = await ask("host_snapshot")
                    heard.add(key)
            except Exception as error:  # noqa: BLE001 (the same)
                worker.problem = _reason(error, timeout_seconds)

    try:
        names = await asyncio.wait_for(client.nthreads(), timeout_seconds)
    except (OSError, TimeoutError) as error:
        raise DevExplorerError(
            f"Dask's scheduler does not answer ({_reason(error, timeout_seconds)}). Check the"
            " client."
        ) from None
    workers = [_Answers(name, urlsplit(name).hostname or name) for name in sorted(names)]
    await asyncio.gather(*map(interview, workers))
    return workers


def _ask_ray(ray: Any, timeout_seconds: float) -> list[_Answers]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, num_gpus=0, max_retries=0)(_remote_call())
    nodes, asked, covered = [], {}, set()
    for node in ray.nodes():
        nodes.append(
            _Answers(
                f"node {node['NodeID'][:8]}",
                node["NodeManagerAddress"],
                node["NodeManagerHostname"],
            )
        )
        if not node["Alive"]:
            nodes[-1].problem = "Ray says that it is dead"
        elif (key := (nodes[-1].host, nodes[-1].address)) not in covered:
            covered.add(key)
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            asked[task.options(scheduling_strategy=there).remote("host_snapshot")] = nodes[-1]
    late = list(asked)
    try:
        _, late = ray.wait(late, num_returns=len(late), timeout=timeout_seconds)
    finally:
        for reference in late:
            ray.cancel(reference)
    for reference, answers in asked.items():
        try:
            answers.snapshot = ray.get(reference, timeout=0 if reference in late else None)
        except ray.exceptions.RayError as error:
            answers.problem = _reason(
                TimeoutError() if reference in late else error, timeout_seconds
            )
    return nodes


def _assembled(workers: Iterable[_Answers], scheduler: str) -> Machine:
    workers = list(workers)
    names_at = {worker.address: worker.host for worker in workers if worker.host}
    by_host = defaultdict(list)
    for worker in workers:
        by_host[
            valid_text(worker.host or names_at.get(worker.address) or worker.address),
            worker.address,
        ].append(worker)
    if not by_host:
        raise DevExplorerError(f"The {scheduler} cluster has no workers. Wait for them to start.")
    members: list[Machine] = []
    rows: list[Worker] = []
    for (host, address), its in sorted(by_host.items()):
        name = host if sum(other == host for other, _ in by_host) == 1 else f"{host}@{address}"
        members.append(_member(name, its))
        rows += (
            Worker(w.name, name, None if w.uuids is None else tuple(w.uuids), w.problem)
            for w in its
        )
    return replace(
        cluster_of(members, Source("cluster", reports=(scheduler,))), workers=tuple(rows)
    )


def _member(name: str, workers: list[_Answers]) -> Machine:
    for worker in (worker for worker in workers if worker.snapshot):
        try:
            machine = document.loads((worker.snapshot or "").encode(), "Its snapshot")
        except DevExplorerError as error:
            worker.problem = str(error)
        else:
            devices = tuple(replace(device, host=name) for device in machine.devices)
            return replace(machine, hosts=(replace(machine.hosts[0], name=name),), devices=devices)
    reason = next(filter(None, (worker.problem for worker in workers)), "no worker answered")
    return Machine(
        Source("cluster"), hosts=(Host(name),), unavailable=(Unavailable(WHOLE_HOST, reason),)
    )
