"""Chooses the best path for naming each object, out of all the paths that lead to it."""

import heapq
from itertools import count
from typing import NamedTuple

from devexplorer.frameworks.inert import instance_dict
from devexplorer.query.kernel.memory.path_starts import PathStart
from devexplorer.query.kernel.memory.references import GRAPH_STEP, UNNAMED_STEP, References
from devexplorer.query.kernel.steps import CONTAINER_IDS, follow, tables_in

# Steps within a model cost least, so a weight is named by its layer and not by its optimizer.
_IN_A_MODEL, _NAMED, _BY_POSITION, _UNNAMED = 1, 10, 100, 10_000


class Route(NamedTuple):
    """The best path to an object. It `is_named` if every step can be written as code."""

    cost: tuple[int, int, int]
    start: PathStart
    path: str
    is_named: bool = True
    previous: int | None = None  # the ID of the previous object on the path
    graph_of: int | None = None  # the ID of the tensor or node whose graph the path has entered

    @property
    def description(self) -> str:
        return self.start.wording.replace("{}", self.path, 1)


def is_model(obj: object) -> bool:
    return id(type(obj)) not in CONTAINER_IDS and bool(tables_in(instance_dict(obj)))


def find_routes(references: References) -> dict[int, Route]:
    """Each object's route. Prefer the best start, then the fewest steps, then the shortest text."""
    routes: dict[int, Route] = {}
    order = count()
    first_routes = (Route((r.rank, 0, len(r.path)), r, r.path) for r in references.starts)
    heap = [(route.cost, next(order), id(route.start.target), route) for route in first_routes]
    heapq.heapify(heap)
    while heap:
        _, _, key, route = heapq.heappop(heap)
        if key in routes:
            continue
        routes[key] = route
        is_node = key in references.nodes
        edges = [edge for edge in references.edges[key] if edge[1] not in routes]
        in_model = bool(edges) and not is_node and is_model(references.objects[key])
        for step, child in edges:
            onward = _extended(route, key, step, in_model=in_model, is_node=is_node)
            heapq.heappush(heap, (onward.cost, next(order), child, onward))
    return routes


def _extended(route: Route, key: int, step: str, *, in_model: bool, is_node: bool) -> Route:
    graph_of, path = route.graph_of, route.path
    is_named = not (is_node or step is UNNAMED_STEP or step is GRAPH_STEP)
    if graph_of is None:  # everything that one graph saved shares one path
        if is_node or step is GRAPH_STEP:
            graph_of, path = key, follow(path, UNNAMED_STEP if is_node else GRAPH_STEP)
        elif is_named or not path.endswith(UNNAMED_STEP[2:]):
            path = follow(path, step)
    price = _BY_POSITION if step.startswith("list(") else _IN_A_MODEL if in_model else _NAMED
    rank, length, _ = route.cost
    cost = (rank, length + (price if is_named else _UNNAMED), len(path))
    return Route(cost, route.start, path, route.is_named and is_named, key, graph_of)
