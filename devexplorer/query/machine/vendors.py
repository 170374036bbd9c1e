"""Asks about Intel's and AMD's devices, but only where a library for them is installed."""

import os
import time
from concurrent.futures import Future
from dataclasses import dataclass

from devexplorer.ipc.client import Answer, Helper
from devexplorer.model.records import SYCL, TORCH, Machine
from devexplorer.query.kernel.builds import has_sycl, installed_frameworks
from devexplorer.query.kernel.initialization import selectors_as_read

_SELECTING = ("ZE_", "ZES_", "ONEAPI_", "SYCL_", "OCL_", "HIP_", "ROCR_", "HSA_", "CUDA_VISIBLE")
# Free memory goes stale, but each answer costs a process that imports the library.
_FRESH_SECONDS = {SYCL: 10.0, TORCH: 60.0}


@dataclass(slots=True)
class VendorQuery:
    """`earlier` stands in until `answer` has come."""

    helper: Helper
    answer: Future[Answer]
    at: float
    environment: dict[str, str]
    earlier: Future[Answer] | None = None

    def best(self) -> Future[Answer]:
        return self.answer if self.answer.done() else self.earlier or self.answer


_queries: dict[str, VendorQuery] = {}


def ask_vendors(kernel: Machine) -> dict[str, VendorQuery]:
    """By library. Once the kernel uses torch's back end itself, it is the one to tell."""
    libraries = []
    if has_sycl():
        libraries.append(SYCL)
    has_build = any(
        b.name == "torch" and b.backend in ("xpu", "rocm") for b in installed_frameworks()
    )
    if has_build and not kernel.other_devices():
        libraries.append(TORCH)
    return {library: _ask(library) for library in libraries}


def _ask(library: str) -> VendorQuery:
    as_read = selectors_as_read()  # the helper must see the devices that the kernel has
    environment = {
        name: value
        for name, value in {**os.environ, **as_read}.items()
        if name.startswith(_SELECTING) and value is not None
    }
    last, now = _queries.get(library), time.monotonic()
    if last and last.environment != environment:
        last.helper.stop()
        last = None
    if last is None or (last.answer.done() and now - last.at > _FRESH_SECONDS[library]):
        free_memory = {"ZES_ENABLE_SYSMAN": environment.get("ZES_ENABLE_SYSMAN", "1")}
        helper = last.helper if last else Helper("vendors", as_read | free_memory, one_shot=True)
        _queries[library] = VendorQuery(
            helper, helper.submit(library.lower()), now, environment, last.answer if last else None
        )
    return _queries[library]


def stop_vendor_helpers() -> None:
    while _queries:
        _queries.popitem()[1].helper.stop()


if hasattr(os, "register_at_fork"):  # the threads that would answer are not in a forked child
    os.register_at_fork(after_in_child=_queries.clear)
