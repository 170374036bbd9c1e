"""Asks each worker of a Dask cluster, without taking a task slot."""

import asyncio
from collections import defaultdict
from typing import Any
from urllib.parse import urlsplit

from devexplorer.api.cluster.answers import WorkerReply, reason_for, remote_call
from devexplorer.model.errors import DevExplorerError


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
        except Exception as error:  # noqa: BLE001 (whatever befalls a worker is its row's reason)
            worker.problem = reason_for(error, timeout_seconds)
            return
        async with host_locks[
            key := (worker.host, worker.address)
        ]:  # the next tries if this one fails
            try:
                if key not in answered:
                    async with asyncio.timeout_at(deadline):
                        worker.snapshot = await ask("host_snapshot")
                    answered.add(key)
            except Exception as error:  # noqa: BLE001 (the same)
                worker.problem = reason_for(error, timeout_seconds)

    try:
        names = await asyncio.wait_for(client.nthreads(), timeout_seconds)
    except (OSError, TimeoutError) as error:
        raise DevExplorerError(
            f"Dask's scheduler does not answer ({reason_for(error, timeout_seconds)}). Check the"
            " client."
        ) from None
    workers = [WorkerReply(name, urlsplit(name).hostname or name) for name in sorted(names)]
    await asyncio.gather(*map(ask_worker, workers))
    return workers
