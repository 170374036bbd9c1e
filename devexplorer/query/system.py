"""What the operating system says of the driver. Helper side: a stuck driver blocks these reads."""

import os
import re
from pathlib import Path

from devexplorer.model.setup import System
from devexplorer.query.processes import in_container

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def read_system(root: Path = Path("/")) -> System:
    pci = list(root.glob("sys/bus/pci/devices/*"))
    gpus = [
        d
        for d in pci
        if _text(d / "vendor") == _NVIDIA and _text(d / "class").startswith(_DISPLAY_CLASS)
    ]
    module = re.search(r" (\d+\.\d+(?:\.\d+)?) ", _text(root / "proc/driver/nvidia/version"))
    control = root / "dev/nvidiactl"
    return System(
        pci_gpus=len(gpus) if pci else None,
        kernel_module=module[1] if module else None,
        device_nodes=os.path.exists(control),
        nodes_refused=_is_refused(control),
        imex_channels=len(list(root.glob("dev/nvidia-caps-imex-channels/*"))),
        wsl="microsoft" in _text(root / "proc/sys/kernel/osrelease").lower(),
        container=in_container(),
    )


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _is_refused(node: Path) -> bool:
    """Only opening it tells: a container's device rules do not show in its mode."""
    try:
        os.close(os.open(node, os.O_RDWR))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
