"""Works out which owners hold each object. A set of owners is a mask with one bit per owner.

If each of n variables refers to the one before, there are n² (owner, array) pairs, so nothing here
visits the pairs one by one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

Edges = Mapping[int, list[tuple[str, int]]]


def reached_by(edges: Edges, starts: Mapping[int, int]) -> dict[int, int]:
    """Each object's mask, given the masks of the objects that the owners refer to directly."""
    parents = defaultdict(list)
    for key, onward in edges.items():
        for _, child in onward:
            parents[child].append(key)
    # Kosaraju's algorithm: in this order, the parents that have no mask yet are in the same cycle.
    order = _postorder(edges, starts)
    reachable, masks = set(order), dict[int, int]()
    for key in reversed(order):
        if key in masks:
            continue
        cycle, mask, masks[key] = [key], 0, 0
        for member in cycle:  # the list grows during the loop
            mask = _union(mask, starts.get(member, 0))
            for parent in parents[member]:
                if parent in masks:
                    mask = _union(mask, masks[parent])
                elif parent in reachable:
                    masks[parent] = 0
                    cycle.append(parent)
        masks.update(dict.fromkeys(cycle, mask))
    return masks


def _union(first: int, second: int) -> int:
    """`first | second`, reusing an operand where possible, since most objects share a mask."""
    return first | second if first and second and first is not second else first or second


def _postorder(edges: Edges, starts: Iterable[int]) -> list[int]:
    order, seen = [], set()
    stack: list[tuple[int | None, Iterator[int]]] = [(None, iter(starts))]
    while stack:
        key, children = stack[-1]
        for child in children:
            if child not in seen:
                seen.add(child)
                stack.append((child, (onward for _, onward in edges[child])))
                break
        else:
            stack.pop()
            order += [] if key is None else [key]
    return order


def sum_by_owner(amounts: Mapping[int, int], owners: int) -> list[int]:
    """For each owner, the sum of the amounts whose mask has its bit.

    The sums are added all at once, in binary: `digits[k]` has the k-th digit of every owner's sum.
    """
    digits: defaultdict[int, int] = defaultdict(int)
    for mask, amount in amounts.items():
        for lowest in (k for k in range(amount.bit_length()) if amount >> k & 1):
            carry, k = mask, lowest
            while carry:
                digits[k], carry, k = digits[k] ^ carry, digits[k] & carry, k + 1
    rows = [f"{digits[k]:0{owners}b}"[::-1] for k in range(max(digits, default=0), -1, -1)]
    return [int("".join(column), 2) for column in zip(*rows, strict=True)][:owners]
