"""Writes the modeled demos: `python tools/model_demos.py`.

Wiring and specifications follow the makers' published figures for these systems. Addresses,
identifiers, processes and load are made up, and each demo says so.
"""

import math
import random
import uuid
from dataclasses import replace
from itertools import permutations, starmap
from typing import NamedTuple

import devexplorer as dx
from devexplorer.api.files import DATA, bundled
from devexplorer.model.cuda_attributes import attribute_property
from devexplorer.model.memory import RoleTotal
from devexplorer.model.records import (
    GPM_FIELDS,
    Context,
    Device,
    Host,
    Link,
    Machine,
    Nic,
    Process,
    Property,
    Sample,
    Source,
    Telemetry,
)
from devexplorer.model.unavailable import NVML, Unavailable
from devexplorer.model.work import Transfer
from devexplorer.model.xpu import xpu_property
from devexplorer.query.nvml import fields as nvml_fields

MIB = 2**20
START, ROUNDS = 1_798_000_000.0, 30
GPM = tuple(name for name in GPM_FIELDS if name.endswith("_percent"))
FIELDS = {f.name: f for f in nvml_fields.FIELDS}


class GpuModel(NamedTuple):
    name: str
    architecture: str
    capability: str
    mib: int
    watts: float
    sm_mhz: int
    multiprocessors: int
    l2_mib: int
    bus_bits: int
    shared_kib: int
    threads: int
    pcie: int
    memory_mhz: int


V100 = GpuModel(
    "Tesla V100-SXM2-32GB", "Volta", "7.0", 32768, 300.0, 1530, 80, 6, 4096, 96, 2048, 3, 877
)
H100 = GpuModel(
    "NVIDIA H100 80GB HBM3", "Hopper", "9.0", 81559, 700.0, 1980, 132, 50, 5120, 228, 2048, 5, 2619
)
A100 = GpuModel(
    "NVIDIA A100-PCIE-40GB", "Ampere", "8.0", 40960, 250.0, 1410, 108, 40, 5120, 164, 2048, 4, 1215
)
A40 = GpuModel("NVIDIA A40", "Ampere", "8.6", 46068, 300.0, 1740, 84, 6, 384, 100, 1536, 4, 7251)


class Builder:
    def __init__(self, name, description, cpus):
        self.name, self.description, self.cpus = name, description, cpus
        self.random = random.Random(name)
        self.devices, self.properties, self.processes = [], [], []
        self.samples, self.unavailable = [], []

    def add(self, label, gpu, socket, ordinal, *, job=None, load=0, used_mib=0, gpm=(), **extra):
        """`job` is the command that holds `used_mib` and keeps the GPU `load` percent busy.

        `gpm` has a share of that load for each of `GPM`.
        """
        parent, index = extra.get("parent"), int(label[3])
        sliced = parent is not None or ordinal is None
        used = used_mib * MIB
        for step in range(ROUNDS):
            wave = math.sin(2 * math.pi * step / ROUNDS * 2 + index) * 8 + self.random.uniform(
                -4, 4
            )
            busy = round(min(max(load + wave, 0), 100)) if load else 0
            board = {
                "temperature_celsius": 32 + index + round(load * 0.38),
                "power_watts": round(gpu.watts * (0.14 + 0.008 * busy), 1),
                "power_limit_watts": gpu.watts,
                "throttle_reasons": (),
            }
            now = Telemetry(
                memory_total_bytes=gpu.mib * MIB,
                memory_reserved_bytes=0 if parent else 480 * MIB,
                memory_used_bytes=used,
                memory_free_bytes=(gpu.mib - (0 if parent else 480)) * MIB - used,
                utilization_percent=None if sliced else busy,
                **({} if parent else board),
                **{name: round(busy * share, 1) for name, share in zip(GPM, gpm, strict=False)},
            )
            self.samples.append(Sample(START + step, label, now))
        identifier = uuid.UUID(int=self.random.getrandbits(128), version=4)
        device = Device(
            id=label,
            label=label,
            host=f"demo-{self.name}",
            kind="mig" if parent else "gpu",
            name=gpu.name,
            uuid=f"{'MIG' if parent else 'GPU'}-{identifier}",
            pci_bus_id=f"00000000:{0x06 + 0x80 * socket + 0x14 * (index % 4):02X}:00.0",
            smi_index=index,
            ordinal=None if extra.get("hidden") else ordinal,
            compute_capability=gpu.capability,
            cpu_affinity=self.cpus[socket],
            numa_affinity=str(socket),
            unified_memory=False,
            telemetry=now,
            **{"hidden": None if ordinal is None else False, **extra},
        )
        self.devices.append(device)
        self._describe(device, gpu)
        if job:
            self.processes.append(
                Process(
                    label, 41200 + len(self.processes), "compute", "this machine", "demo", job, used
                )
            )
        if sliced:
            self.unavailable.append(
                Unavailable("utilization_percent", "not reported under MIG", label)
            )
        if device.ordinal is None:
            reason = "CUDA numbers the MIG slices of this GPU, not the GPU itself"
            if device.hidden:
                reason = "hidden: CUDA_VISIBLE_DEVICES does not name it"
            self.unavailable += [
                Unavailable(f, reason, label) for f in ("ordinal", "CUDA attributes")
            ]

    def _describe(self, device, gpu):
        facts = {name: getattr(device, name) for name in ("name", "uuid", "pci_bus_id")}
        facts |= {
            "architecture": gpu.architecture,
            "compute_capability": gpu.capability,
            "max_sm_clock_mhz": gpu.sm_mhz,
            "default_power_limit_watts": gpu.watts,
            "pcie_max_generation": gpu.pcie,
            "pcie_max_width": 16,
            "cpu_affinity": device.cpu_affinity,
            "ecc_enabled": True,
        }
        for name, value in facts.items():
            field = FIELDS[name]
            self.properties.append(Property(device.id, field.group, name, NVML, value, field.unit))
        attributes = {
            "MULTIPROCESSOR_COUNT": gpu.multiprocessors,
            "MAX_THREADS_PER_MULTIPROCESSOR": gpu.threads,
            "MAX_THREADS_PER_BLOCK": 1024,
            "WARP_SIZE": 32,
            "L2_CACHE_SIZE": gpu.l2_mib * MIB,
            "GLOBAL_MEMORY_BUS_WIDTH": gpu.bus_bits,
            "MEMORY_CLOCK_RATE": gpu.memory_mhz * 1000,
            "MAX_SHARED_MEMORY_PER_BLOCK": 48 * 1024,
            "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": gpu.shared_kib * 1024,
        }
        if device.ordinal is not None:
            self.properties += [attribute_property(device.id, *pair) for pair in attributes.items()]

    def save(self, *links, **options):
        dx.Snapshot(self.machine(*links, **options)).save(DATA / f"{self.name}.json")

    def machine(
        self, link_kind, nics=(), *, access=lambda kind, a, b: kind.startswith("NV"), visible=None
    ):
        """`link_kind` takes two labels."""
        gpus = [device.id for device in self.devices if not device.parent]
        links = []
        for a, b in permutations([*gpus, *(nic.id for nic in nics)], 2):
            kind = link_kind(a, b)
            peers = (access(kind, a, b), kind.startswith("NV")) if {a, b} <= set(gpus) else ()
            links.append(Link(a, b, kind, *peers))
        note = f"{self.description} Based on published facts; the load is made up."
        return Machine(
            source=Source("modelled", self.name, note),
            hosts=(Host(f"demo-{self.name}", "570.133.20", "12.8", visible),),
            devices=tuple(self.devices),
            nics=tuple(nics),
            properties=tuple(self.properties),
            links=tuple(links),
            processes=tuple(self.processes),
            samples=tuple(sorted(self.samples, key=lambda sample: sample.time)),
            unavailable=tuple(self.unavailable),
        )


def pcie_path(a, b, per_socket, per_switch, near="NODE"):
    if a // per_socket != b // per_socket:
        return "SYS"
    return "PIX" if a // per_switch == b // per_switch else near


def dgx1_v100():
    box = Builder(
        "dgx1-v100", "A DGX-1: eight V100s in a hybrid cube mesh.", ("0-19,40-59", "20-39,60-79")
    )
    for gpu in range(8):
        job = {"job": "python train.py", "load": 88, "used_mib": 27400} if gpu < 4 else {}
        if gpu == 6:
            job = {"job": "python evaluate.py", "load": 35, "used_mib": 9100}
        box.add(f"GPU{gpu}", V100, gpu // 4, gpu, **job)
    bonded = {1: "01 02 13 26 37 45 46 57", 2: "03 04 12 15 23 47 56 67"}
    counts = {frozenset(map(int, pair)): n for n, pairs in bonded.items() for pair in pairs.split()}

    def kind(a, b):
        count = counts.get(frozenset((int(a[3]), int(b[3]))))
        return f"NV{count}" if count else "SYS"

    box.save(kind)


def hgx_h100():
    description = "Eight H100s joined by NVSwitch, each beside its own InfiniBand NIC."
    box = Builder("hgx-h100", description, ("0-55,112-167", "56-111,168-223"))
    job = "python pretrain.py"
    for gpu in range(8):
        box.add(
            f"GPU{gpu}", H100, gpu // 4, gpu, job=job, load=62 if gpu == 5 else 93, used_mib=71300
        )

    def kind(a, b):
        return "NV18" if a[:3] == b[:3] == "GPU" else pcie_path(int(a[3]), int(b[3]), 4, 1)

    box.save(kind, [Nic(f"NIC{n}", f"NIC{n}", f"mlx5_{n}") for n in range(8)])


def h100_x4():
    """The notebook process's memory, streams and libraries are those of the recorded demo."""
    description = "Four H100s on NVLink, shared by a notebook and two other jobs."
    box, real = Builder("h100-x4", description, ("0-31", "32-63")), bundled("h100")
    own = next(process for process in real.processes if process.origin == "this kernel")
    jobs = (
        ("python -m ipykernel_launcher", 92, own.memory_bytes // MIB, (1, 0.94, 0.22, 0.68, 0.3)),
        ("python finetune.py", 34, 52100, (1, 0.8, 0.3, 0.35, 0.3)),
        ("python serve.py", 84, 72400, (1, 0.85, 0.4, 0.12, 0.74)),
        (None, 0, 0, (0,) * len(GPM)),
    )
    for gpu, (job, load, used, gpm) in enumerate(jobs):
        box.add(f"GPU{gpu}", H100, gpu // 2, gpu, job=job, load=load, used_mib=used, gpm=gpm)
        width = FIELDS["pcie_width"]
        lanes = 4 if gpu == 1 else 16
        box.properties.append(
            Property(f"GPU{gpu}", width.group, width.name, NVML, lanes, width.unit)
        )
    box.processes[0] = replace(box.processes[0], origin=own.origin)

    def kind(a, b):
        if a[:3] == b[:3] == "GPU":
            return "NV6"
        beside = (int(end[3]) * (2 if end.startswith("NIC") else 1) for end in (a, b))
        return pcie_path(*beside, 2, 2)

    def copies(a, b):
        if a and b:
            speed = round(box.random.uniform(131, 133), 1)
            return Transfer("peer access on", "verified", a, b, True, speed, 2.3, 256 * MIB)
        speed = 13.4 if "GPU1" in (a, b) else 54.0
        return Transfer("pinned", "verified", a, b, None, speed, 2.0, 256 * MIB)

    def role(holder):
        if holder.variable == "model":
            return "gradient" if holder.path.endswith(".grad") else "parameter"
        return "optimizer state" if holder.variable == "optimizer" else "other"

    held = {share.variable: share for share in real.shares}
    weights = held["model"].shared_bytes
    totals = {"parameter": weights, "optimizer state": held["optimizer"].alone_bytes}
    totals["other"] = real.live_arrays[0].bytes - sum(totals.values())
    borrowed = (
        *("streams", "allocators", "allocator_stats", "segments", "live_arrays", "shares"),
        *("libraries", "frameworks", "entry_points", "init_states"),
    )
    machine = box.machine(kind, [Nic(f"NIC{n}", f"NIC{n}", f"mlx5_{n}") for n in range(2)])
    machine = replace(
        machine,
        source=replace(
            machine.source,
            description=f"{description} Its load and its measurements are made up.",
        ),
        hosts=(replace(real.hosts[0], name="demo-h100-x4", selected_uuids=None),),
        kernel=replace(real.kernel, pid=box.processes[0].pid),
        contexts=(*real.contexts, *(Context(f"GPU{gpu}", "inactive") for gpu in (1, 2, 3))),
        holders=tuple(replace(holder, role=role(holder)) for holder in real.holders),
        roles=tuple(RoleTotal("GPU0", *total) for total in totals.items()),
        transfers=tuple(starmap(copies, permutations([None, *(d.id for d in box.devices)], 2))),
        **{table: getattr(real, table) for table in borrowed},
    )
    dx.Snapshot(machine).save(DATA / "h100-x4.json")


def pcie_mig():
    description = "A two-socket PCIe server: two A40s, two A100s, and one of those split by MIG."
    box = Builder("pcie-mig", description, ("0-31,64-95", "32-63,96-127"))
    box.add("GPU0", A40, 0, 1, job="python finetune.py", load=74, used_mib=38200)
    box.add("GPU1", A40, 0, 2)
    box.add("GPU2", A100, 1, 0, job="python serve.py", load=22, used_mib=30500)
    box.add("GPU3", A100, 1, None, used_mib=12800)
    slices = (("3g.20gb", 19968, 12800), ("2g.10gb", 9856, 0), ("2g.10gb", 9856, 0))
    for slot, (profile, mib, used) in enumerate(slices):
        gpu = A100._replace(name=f"{A100.name} MIG {profile}", mib=mib)
        job = "python embed.py" if used else None
        box.add(f"GPU3/{slot}", gpu, 1, None, job=job, used_mib=used, parent="GPU3", hidden=True)
    numbered = sorted((d for d in box.devices if d.ordinal is not None), key=lambda d: d.ordinal)
    box.save(
        lambda a, b: "PIX" if {a, b} == {"GPU0", "GPU1"} else pcie_path(int(a[3]), int(b[3]), 2, 1),
        access=lambda kind, a, b: kind == "PIX",
        visible=",".join(device.uuid[:12] for device in numbered),
    )


def max_1550():
    """Each tile is on one of two planes of Xe Links, with a tile of every other GPU."""
    host, tile_bytes, chance = "demo-max-1550", 64 * 2**30, random.Random("max-1550")
    name = "Intel(R) Data Center GPU Max 1550"
    facts = {
        "name": name,
        "type": "gpu",
        "device_id": 0x0BD5,
        "total_memory": tile_bytes,
        "gpu_eu_count": 512,
        "gpu_subslice_count": 64,
        "max_work_group_size": 1024,
        "sub_group_sizes": [16, 32],
        **dict.fromkeys(("has_fp16", "has_fp64", "has_atomic64", "has_bfloat16_conversions"), True),
        "has_subgroup_matrix_multiply_accumulate": True,
    }

    def device(label, socket, total, used, **fields):
        memory = Telemetry(total, None, used, total - used)
        cpus = {"cpu_affinity": ("0-55", "56-111")[socket], "numa_affinity": str(socket)}
        return Device(
            label, label, host, "Intel", "level_zero", name=name, telemetry=memory, **cpus, **fields
        )

    devices, planes = [], {}
    for gpu in range(4):
        label, used = (
            f"XPU{gpu}",
            [chance.randrange(30_000, 52_000) * MIB * (gpu < 3) for _ in range(2)],
        )
        address = f"00000000:{0x29 + 0x11 * (gpu % 2) + 0x71 * (gpu // 2):02X}:00.0"
        devices.append(device(label, gpu // 2, 2 * tile_bytes, sum(used), pci_bus_id=address))
        for tile in range(2):
            ordinal, identifier = 2 * gpu + tile, str(uuid.UUID(int=chance.getrandbits(128)))
            own = {
                "kind": "tile",
                "parent": label,
                "ordinal": ordinal,
                "uuid": identifier,
                "hidden": False,
            }
            devices.append(
                device(
                    f"{label}/{tile}",
                    gpu // 2,
                    tile_bytes,
                    used[tile],
                    pci_bus_id=address,
                    places=(f"xpu:{ordinal}",),
                    **own,
                )
            )
            planes[devices[-1].id] = label, (gpu + tile) % 2

    def kind(a, b):
        return (
            "MDF"
            if planes[a][0] == planes[b][0]
            else "XL8"
            if planes[a][1] == planes[b][1]
            else "XL*"
        )

    description = (
        "Four Intel Max 1550s of two tiles each, joined by Xe Links. Based on published facts;"
        " the load is made up."
    )
    machine = Machine(
        source=Source("modelled", "max-1550", description),
        taken_at=START,
        hosts=(Host(host),),
        devices=tuple(devices),
        properties=tuple(
            xpu_property(key, *fact, "torch.xpu") for key in planes for fact in facts.items()
        ),
        links=tuple(Link(a, b, kind(a, b), access=True) for a, b in permutations(planes, 2)),
        unavailable=tuple(
            Unavailable(field, "neither SYCL nor torch reports this value for this device", each.id)
            for each in devices
            for field in ("utilization_percent", "temperature_celsius", "power_watts", "processes")
        ),
    )
    dx.Snapshot(machine).save(DATA / "max-1550.json")


if __name__ == "__main__":
    for build in (dgx1_v100, h100_x4, hgx_h100, max_1550, pcie_mig):
        build()
