"""NumPy, whose arrays are in host memory."""

import gc
from typing import Any

from devexplorer.frameworks.base import Adapter, ArrayRef, Step
from devexplorer.frameworks.inert import is_a, native
from devexplorer.model.identity import HOST


class NumPy(Adapter):
    name = "numpy"
    has_only_host_arrays = True

    def array_types(self) -> tuple[type, ...]:
        return (self.module.ndarray,)

    def _get(self, array: Any, name: str) -> Any:
        return native(self.module.ndarray, name, array)

    def _address(self, array: Any) -> int:
        return int(self._get(array, "__array_interface__")["data"][0])

    def _owner(self, array: Any) -> Any:
        while is_a(type(base := self._get(array, "base")), self.module.ndarray):
            array = base
        return array

    def describe_array(self, array: Any) -> list[ArrayRef]:
        owner = self._owner(array)
        # Not `nbytes`: a strided window over a small buffer claims far more than there is.
        shape, strides = self._get(owner, "shape"), self._get(owner, "strides")
        spans = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        extent = 0 if 0 in shape else sum(map(abs, spans)) + self._get(owner, "itemsize")
        ref = ArrayRef(
            self.name,
            HOST,
            address=self._address(array),
            bytes=self._get(array, "nbytes"),
            storage_address=self._address(owner) + sum(span for span in spans if span < 0),
            storage_bytes=extent,
            shape=self._get(array, "shape"),
            dtype=self._get(array, "dtype").name,
        )
        return [ref]

    def array_steps(self, array: Any) -> list[Step]:
        found: list[Step] = []
        if (lender := self._get(self._owner(array), "base")) is not None:
            found.append(("{}.base", lender))
        if self._get(array, "dtype").kind == "O":
            # A table's column may have millions of texts, flags or dates, which hold nothing.
            holders = set(map(id, (self.module.ndarray, dict, tuple)))  # these may be untracked
            found += [
                (f"{{}}.flat[{n}]", item)
                for n, item in enumerate(self._get(array, "flat"))
                if gc.is_tracked(item) or id(type(item)) in holders
            ]
        return found
