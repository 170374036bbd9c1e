"""JAX. It keeps its streams to itself."""

import sys
from typing import Any

from devexplorer.frameworks.base import Adapter
from devexplorer.frameworks.inert import is_a


class Jax(Adapter):
    name = "jax"
    modules = ("jax._src.xla_bridge",)

    def device_name(self, obj: Any) -> str | None:
        if not is_a(type(obj), sys.modules["jax"].Device):
            return None
        return f"cuda:{obj.local_hardware_id}" if obj.platform == "gpu" else str(obj.platform)
