"""Large machines, made from a demo."""

from dataclasses import replace
from itertools import permutations

import devexplorer as dx
from devexplorer.analysis.fleet import cluster_of
from devexplorer.api.snapshot import machine_of
from devexplorer.model.records import Link, Property, Source

HGX = machine_of(dx.demo("hgx-h100"))
USUAL = {"pcie_width": 16, "pcie_max_width": 16, "ecc_uncorrected_errors": 0}
# As many properties as real GPUs have.
RECORDED = tuple(
    replace(fact, device=device.id)
    for fact in machine_of(dx.demo("h100")).properties
    for device in HGX.devices
    if fact.name not in USUAL
)


def host(name, driver=None, nvlink="NV18", **values_of_gpu3):
    machine = HGX
    (old,) = machine.hosts
    return replace(
        machine,
        hosts=(replace(old, name=name, driver_version=driver or old.driver_version),),
        properties=(
            *(
                Property(
                    device.id,
                    "",
                    name,
                    "NVML",
                    values_of_gpu3.get(name, usual) if device.id == "GPU3" else usual,
                )
                for device in machine.devices
                for name, usual in USUAL.items()
            ),
            *RECORDED,
        ),
        links=tuple(
            replace(k, kind=nvlink) if k.kind == "NV18" and "GPU3" in (k.device, k.peer) else k
            for k in machine.links
        ),
    )


def fleet(count):
    odd = {
        1: {"driver": "535.1"},
        2: {"pcie_width": 8},
        3: {"ecc_uncorrected_errors": 4},
        4: {"nvlink": "NV17"},
    }
    return dx.Snapshot(
        cluster_of([host(f"node{n:03}", **odd.get(n, {})) for n in range(count)], Source("cluster"))
    )


def rack(count=72):
    machine = HGX
    devices = tuple(
        replace(
            machine.devices[0], id=f"GPU{n}", label=f"GPU{n}", uuid=None, ordinal=n, smi_index=n
        )
        for n in range(count)
    )
    pairs = permutations(range(count), 2)
    links = tuple(
        Link(f"GPU{a}", f"GPU{b}", "NV18" if a // 36 == b // 36 else "SYS", True) for a, b in pairs
    )
    return dx.Snapshot(replace(machine, devices=devices, links=links, nics=(), unavailable=()))
