"""Asks each node of a Ray cluster, without taking a CPU or a GPU."""

from typing import Any

from devexplorer.api.cluster.answers import WorkerReply, reason_for, remote_call


def ask_ray(ray: Any, timeout_seconds: float) -> list[WorkerReply]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, num_gpus=0, max_retries=0)(remote_call())
    nodes, asked, covered = [], {}, set()
    for node in ray.nodes():
        nodes.append(
            WorkerReply(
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
            answers.problem = reason_for(
                TimeoutError() if reference in late else error, timeout_seconds
            )
    return nodes
