"""Infers the number of GPUs in a log from its timestamps alone."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

_MOST = 16
_BETWEEN_GPUS_SECONDS = 0.05  # nvidia-smi usually takes less for each
_BETWEEN_ROUNDS_SECONDS = 0.45


def devices_in_a_round(times: Sequence[float]) -> int | None:
    """The rows of one round come in a burst, and a pause follows. None if that is not clear."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    if min(gaps) < 0:
        return None
    for count in range(2, min(len(times), _MOST + 1)):
        pauses = gaps[count - 1 :: count]
        within = max(max(gaps[start::count]) for start in range(count - 1))
        if min(pauses) > 2 * within and within < _BETWEEN_ROUNDS_SECONDS:
            return count
    if len(times) <= _MOST and max(gaps) < _BETWEEN_GPUS_SECONDS:
        return len(times)
    usual = median(gaps)
    steady = min(gaps) > usual / 2
    return 1 if steady and (usual > _BETWEEN_ROUNDS_SECONDS or len(times) > _MOST) else None
