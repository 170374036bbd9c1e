"""Reads every device attribute that the CUDA bindings know."""

from collections.abc import Iterator
from typing import Any

from devexplorer.model.cuda_attributes import attribute_property
from devexplorer.model.records import Property
from devexplorer.model.unavailable import UnavailableLog
from devexplorer.resolver.cuda import Cuda


def read_attributes(cuda: Cuda, gpu: str, handle: Any, log: UnavailableLog) -> Iterator[Property]:
    for full_name, member in cuda.members("CUdevice_attribute").items():
        if (name := full_name.removeprefix("CU_DEVICE_ATTRIBUTE_")) != "MAX":  # the end marker
            answer = cuda.call("cuDeviceGetAttribute", member, handle, gpu=gpu)
            yield attribute_property(gpu, name, log.take(answer, name, gpu))
