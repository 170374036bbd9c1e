"""Asks about Intel's and AMD's devices, but only where a library for them is installed."""

import os
import time
from concurrent.futures import Future
from dataclasses import dataclass

from devexplorer.ipc.client import Helper
from devexplorer.ipc.environment import Variables
from devexplorer.model.missing import Missing
from devexplorer.model.records import Machine
from devexplorer.model.systems import register_at_fork
from devexplorer.model.unavailable import SYCL, TORCH
from devexplorer.query.common import requests
from devexplorer.query.kernel.builds import has_sycl, installed_builds
from devexplorer.query.kernel.initialization import selectors_as_read
from devexplorer.query.machine.helpers import VENDORS_PROGRAM

_SELECTING = ("ZE_", "ZES_", "ONEAPI_", "SYCL_", "OCL_", "HIP_", "ROCR_", "HSA_", "CUDA_VISIBLE")
# Free memory goes stale, but each answer costs a process that imports the library.
_FRESH_SECONDS = {SYCL: 10.0, TORCH: 60.0}
_REQUESTS = {SYCL: requests.ReadSyclDevices(), TORCH: requests.ReadTorchDevices()}


@dataclass(slots=True)
class VendorQuery:
    """A request to one library's helper. `earlier` stands in until `answer` has come."""

    helper: Helper
    answer: Future[Machine | Missing]
    at: float
    environment: dict[str, str]
    earlier: Future[Machine | Missing] | None = None

    def best(self) -> Future[Machine | Missing]:
        return self.answer if self.answer.done() else self.earlier or self.answer


_queries: dict[str, VendorQuery] = {}


def ask_vendors(kernel: Machine, overrides: Variables) -> dict[str, VendorQuery]:
    """Ask each installed library. torch needs no helper once this process uses its devices."""
    builds = {(build.name, build.backend) for build in installed_builds()[0]}
    has_torch = bool(builds & {("torch", "xpu"), ("torch", "rocm")})
    wanted = {SYCL: has_sycl(), TORCH: has_torch and not kernel.other_devices()}
    return {library: _ask(library, overrides) for library in wanted if wanted[library]}


def _ask(library: str, overrides: Variables) -> VendorQuery:
    as_read = selectors_as_read() | overrides  # the helper must see the same devices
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
        as_read["ZES_ENABLE_SYSMAN"] = environment.get("ZES_ENABLE_SYSMAN", "1")  # for free memory
        helper = last.helper if last else Helper(VENDORS_PROGRAM, as_read, one_shot=True)
        answer, earlier = helper.submit(_REQUESTS[library]), last.answer if last else None
        _queries[library] = VendorQuery(helper, answer, now, environment, earlier)
    return _queries[library]


def stop_vendor_helpers() -> None:
    while _queries:
        _queries.popitem()[1].helper.stop()


# The threads that would answer are not in a forked child.
register_at_fork(after_in_child=_queries.clear)
