"""Asks each node of a Ray cluster, without taking a CPU or a GPU."""

from typing import Any

from devexplorer.api.cluster.answers import WorkerReply, reason_for, remote_call


def ask_ray(ray: Any, timeout_seconds: float) -> list[WorkerReply]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, num_gpus=0, max_retries=0)(remote_call())
    nodes, asked, covered = [], {}, set()
    for node in ray.nodes():
        address, host = node["NodeManagerAddress"], node["NodeManagerHostname"]
        nodes.append(reply := WorkerReply(f"node {node['NodeID'][:8]}", address, host))
        if not node["Alive"]:
            reply.problem = "Ray reports that this node is dead"
        elif (host, address) not in covered:
            covered.add((host, address))
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            asked[task.options(scheduling_strategy=there).remote("host_snapshot")] = reply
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
            failure = TimeoutError() if reference in late else error
            answers.problem = reason_for(failure, timeout_seconds)
    return nodes
