"""Asks each worker of a Dask cluster, without taking a task slot."""

import asyncio
from collections import defaultdict
from typing import Any
from urllib.parse import urlsplit

from devexplorer.api.cluster.answers import WorkerReply, reason_for, remote_call
from devexplorer.model.errors import DevExplorerError

_DIED = "Dask lost this worker, and no new worker has replaced it"
_ON_PURPOSE = ("closing-worker", "retired")


async def ask_dask(client: Any, timeout_seconds: float) -> list[WorkerReply]:
    """Each worker's answers. It runs on the client's event loop, where methods are coroutines."""
    call = remote_call()

    async def off_the_loop(question: str) -> Any:  # or the worker would miss its heartbeats
        import asyncio

        return await asyncio.to_thread(call, question)

    deadline = asyncio.get_running_loop().time() + timeout_seconds
    host_locks: defaultdict[tuple[str | None, str], asyncio.Lock] = defaultdict(asyncio.Lock)
    answered = set()

    async def ask_worker(worker: WorkerReply) -> None:
        async def ask(question: str) -> Any:
            return (await client.run(off_the_loop, question, workers=[worker.name]))[worker.name]

        try:
            async with asyncio.timeout_at(deadline):
                worker.host = await ask("host")
                worker.uuids = await ask("visible_uuids")
            key = (worker.host, worker.address)
            async with host_locks[key]:  # if this worker fails, the next one on its host is asked
                if key not in answered:
                    async with asyncio.timeout_at(deadline):
                        worker.snapshot = await ask("host_snapshot")
                    answered.add(key)
        except Exception as error:  # noqa: BLE001 (any failure is shown in the worker's row)
            worker.problem = reason_for(error, timeout_seconds)

    try:
        names = await asyncio.wait_for(client.nthreads(), timeout_seconds)
        dead = await asyncio.wait_for(_dead_workers(client), timeout_seconds)
    except (OSError, TimeoutError) as error:
        raise DevExplorerError(
            f"Cannot reach the Dask scheduler ({reason_for(error, timeout_seconds)}). Check that"
            " the client is connected."
        ) from None
    workers = [WorkerReply(name, _address(name)) for name in sorted(names)]
    await asyncio.gather(*map(ask_worker, workers))
    gone = sorted(set(dead) - set(names))
    return workers + [WorkerReply(name, _address(name), problem=_DIED) for name in gone]


def _address(worker: str) -> str:
    return urlsplit(worker).hostname or worker


async def _events(client: Any, topic: str) -> list[dict[str, Any]]:
    return [event for _, event in await client.get_events(topic) if isinstance(event, dict)]


async def _dead_workers(client: Any) -> list[str]:
    """The workers that died and were not replaced, according to the scheduler's events."""
    dead: list[str] = []
    for event in await _events(client, "all"):
        action, name = event.get("action"), event.get("worker", "")
        if action == "remove-worker" and not event.get("expected"):
            # The scheduler keeps a departed worker's own events for an hour.
            own = [each.get("action") for each in await _events(client, name)]
            if own and not any(word in own for word in _ON_PURPOSE):
                dead.append(name)
        elif action == "add-worker" and dead:
            # A nanny restarts a worker on its host, and a cluster's manager anywhere.
            dead.remove(next((old for old in dead if _address(old) == _address(name)), dead[0]))
    return dead
