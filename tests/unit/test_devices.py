"""Processes and NICs, from made-up /proc and /sys files."""


def test_in_a_container_a_matching_pid_is_no_proof(monkeypatch):
    import subprocess

    from devexplorer.query.nvml import processes

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        monkeypatch.setattr(processes, "in_container", lambda: True)
        for pid in (bystander.pid, 2**23, 0):
            assert processes.identify(pid, 1)[:3] == ("outside this container", None, None)
        monkeypatch.setattr(processes, "in_container", lambda: False)
        assert processes.identify(bystander.pid, 1).command == "cat"
        assert processes.identify(2**23, 1).origin == "unknown"


def test_nics_are_placed_from_sysfs(tmp_path):
    from devexplorer.model.records import Device
    from devexplorer.query.nvml.nics import read_nics

    switch = "pci0000:00/0000:00:01.0/0000:01:00.0"
    places = {
        "bus/pci/devices/0000:03:00.0": (f"{switch}/0000:02:00.0/0000:03:00.0", 0),
        "class/infiniband/mlx5_0/device": (f"{switch}/0000:02:01.0/0000:04:00.0", 0),
        "class/infiniband/mlx5_1/device": (
            f"{switch}/0000:02:02.0/0000:05:00.0/0000:06:00.0/0000:07:00.0",
            0,
        ),
        "class/infiniband/mlx5_2/device": ("pci0000:00/0000:00:02.0/0000:08:00.0", 0),
        "class/infiniband/mlx5_3/device": ("pci0000:40/0000:40:01.0/0000:41:00.0", 0),
        "class/infiniband/mlx5_10/device": ("pci0000:80/0000:80:01.0/0000:81:00.0", 1),
    }
    for link, (path, node) in places.items():
        (target := tmp_path / "devices" / path).mkdir(parents=True)
        (target / "numa_node").write_text(f"{node}\n")
        (tmp_path / link).parent.mkdir(parents=True)
        (tmp_path / link).symlink_to(target)
    nics, links = read_nics([Device("g", "GPU0", pci_bus_id="00000000:03:00.0")], tmp_path)
    assert (nics[4].label, nics[4].name) == ("NIC4", "mlx5_10")
    assert [link.kind for link in links if link.device == "g"] == [
        "PIX",
        "PXB",
        "PHB",
        "NODE",
        "SYS",
    ]
