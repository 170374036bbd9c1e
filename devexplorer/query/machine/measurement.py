"""The client side of `dx.measure()`: requests each route in turn, within a time limit."""

import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

from devexplorer.ipc.client import Helper
from devexplorer.ipc.waiting import wait
from devexplorer.model.missing import Cause, Missing
from devexplorer.model.records import Device, Machine
from devexplorer.model.work import ARRIVED, Route, Transfer
from devexplorer.query.common import requests
from devexplorer.query.machine.helpers import COPIES_PROGRAM
from devexplorer.resolver.variables import VISIBLE_DEVICES, cuda_variables

_HOST_ROUTES: tuple[Route, ...] = ("pinned", "pageable")
# Every pair is tried with access off first, since a direct copy that hangs may wedge its GPU.
_PEER_ROUTES: tuple[Route, ...] = ("peer access off", "peer access on")
_OUT_OF_TIME = "the time limit was reached"


def plan(machine: Machine, devices: Sequence[Device]) -> list[Transfer]:
    access = {(link.device, link.peer): link.access for link in machine.links}
    steps = []
    for key in (device.id for device in devices):
        for route in _HOST_ROUTES:
            steps += [Transfer(route, "skipped", *ends) for ends in ((None, key), (key, None))]
        steps.append(Transfer("on-device", "skipped", key, key))
    for route in _PEER_ROUTES:
        pairs = permutations((device.id for device in devices), 2)
        steps += [Transfer(route, "skipped", *pair, access.get(pair)) for pair in pairs]
    return steps


def run(
    steps: Sequence[Transfer],
    devices: Sequence[Device],
    skip_reasons: Mapping[str, str],
    time_limit_seconds: float,
    max_bytes: int,
) -> Generator[Transfer, None, None]:
    """Each step with its outcome. The devices in `skip_reasons` are left alone."""
    used = [device for device in devices if device.id not in skip_reasons]
    ordinals: dict[str | None, int] = {device.id: n for n, device in enumerate(used)}
    visible = ",".join(device.uuid or "" for device in used)
    helper = Helper(COPIES_PROGRAM, {**cuda_variables(), VISIBLE_DEVICES: visible}, restarts=False)
    deadline, skip_reasons = time.monotonic() + time_limit_seconds, dict(skip_reasons)
    labels = {device.id: device.label for device in devices}
    try:
        for step in steps:
            skip_reason = skip_reasons.get(step.device or "") or skip_reasons.get(step.peer or "")
            if skip_reason or (remaining := deadline - time.monotonic()) <= 0:
                yield replace(step, note=skip_reason or _OUT_OF_TIME)
                continue
            request = requests.MeasureCopy(
                route=step.route,
                source=ordinals.get(step.device),
                target=ordinals.get(step.peer),
                max_bytes=max_bytes,
            )
            asked = helper.submit(request)
            if not wait([asked], remaining):
                helper.stop()  # not the link's fault: the helper reports real hangs itself
                yield replace(step, note=_OUT_OF_TIME)
                continue
            result = _result(step, asked.result())
            if result.outcome in ("timed out", "failed"):
                helper.stop()  # its contexts may be broken
            if step.route == "pinned" and result.outcome not in ARRIVED:
                key = step.device or step.peer or ""
                skip_reasons[key] = f"copies between {labels[key]} and the host failed"
            yield result
    finally:  # on an interrupt too
        helper.stop()


def _result(step: Transfer, answer: Machine | Missing) -> Transfer:
    if isinstance(answer, Missing):
        hung = answer.cause is Cause.HUNG
        return replace(step, outcome="timed out" if hung else "failed", note=answer.reason)
    (result,) = answer.transfers
    advertised = step.advertised if result.advertised is None else result.advertised
    return replace(result, device=step.device, peer=step.peer, advertised=advertised)
