"""One GPU's `Telemetry`, from the rows of `FIELDS` that it names and from GPM."""

from collections.abc import Mapping
from typing import Any

from devexplorer.model.records import TELEMETRY_FIELDS, Telemetry
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.query.nvml.fields import named
from devexplorer.query.nvml.gpus import Gpu

_FIELDS = named(TELEMETRY_FIELDS)


def read_telemetry(gpu: Gpu, gpm: Mapping[str, Any], unavailable: UnavailableLog) -> Telemetry:
    """The GPU's values now, with GPM's, which its caller reads on a schedule of its own."""
    return Telemetry(**unavailable.take_all({**gpu.read(_FIELDS), **gpm}, gpu.id))
