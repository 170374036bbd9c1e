"""What a kernel does, as far as its name tells."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from devexplorer.model.lines import WorkKind, WorkTotal

# The first that is found wins. They fit a name whether or not it is mangled.
_KINDS: dict[WorkKind, str] = {
    "attention": r"flash|fmha|sdpa|attention_kernel",
    "convolutions": r"conv(?!ert)|fprop|dgrad|wgrad|winograd|scudnn|nchwToNhwc|nhwcToNchw",
    "matmuls": r"gemm|gemv|nvjet|matmul|splitK|triton_tem",
    "elementwise": r"elementwise|reduc|norm|softmax|multi_tensor|bn_[fb]w|pool|index|gather"
    r"|scatter|CatArray|embedding|dropout|loss|GammaBeta|triton_|fusion|wrapped_|cupy_",
}
_ON_TENSOR_CORES = (
    r"nvjet|tensorop|[sh](884|1688|16816)|[whg]mma|tensor(size)?\d|warpgroup|tf32"
    r"|gemm_fusion|triton_tem|flash|fmha|sdpa"
)
_FP32 = r"sgemm|f32f32_f32f32.*ffma"


class KernelClass(NamedTuple):
    kind: WorkKind
    uses_tensor_cores: bool = False
    is_fp32_matmul: bool = False


COPYING = KernelClass("copies")


@lru_cache(maxsize=4096)
def classify(name: str | bytes) -> KernelClass:
    text = name if isinstance(name, str) else name.decode(errors="replace")
    fitting = (kind for kind, sign in _KINDS.items() if re.search(sign, text, re.IGNORECASE))
    kind: WorkKind = next(fitting, "other")
    return KernelClass(
        kind,
        kind not in ("elementwise", "other") and bool(re.search(_ON_TENSOR_CORES, text)),
        kind == "matmuls" and bool(re.search(_FP32, text)),
    )


def summed(totals: Iterable[WorkTotal]) -> tuple[WorkTotal, ...]:
    """One for each kind, largest first."""
    sums: defaultdict[WorkKind, float] = defaultdict(float)
    for total in totals:
        sums[total.kind] += total.seconds
    return tuple(WorkTotal(*pair) for pair in sorted(sums.items(), key=lambda pair: -pair[1]))
