"""Stand-ins for RMM and TensorFlow. tests/installs checks their names against the real source."""

import sys
from types import ModuleType


class UpstreamResourceAdaptor:
    upstream_mr = None


class PoolMemoryResource(UpstreamResourceAdaptor):
    def pool_size(self):
        return 8 * 2**30


class Statistics:
    current_bytes = 3 * 2**30


class StatisticsResourceAdaptor(UpstreamResourceAdaptor):
    upstream_mr = PoolMemoryResource()
    allocation_counts = Statistics()


class PhysicalDevice:
    name = "/physical_device:GPU:0"


class Context:
    _initialized = False

    def get_visible_devices(self, device_type):
        return [PhysicalDevice()]

    def get_logical_device_configuration(self, dev):
        return None

    def get_memory_info(self, dev):
        assert self._initialized, "this would have initialized TensorFlow"
        return {"GPU:0": {"current": 2**30, "peak": 2**31}}[dev]


RMM_CLASSES = (UpstreamResourceAdaptor, PoolMemoryResource, StatisticsResourceAdaptor, Statistics)
RMM_FUNCTION, TENSORFLOW_FUNCTION = "get_per_device_resource", "context_safe"
TENSORFLOW_MODULE = "tensorflow.python.eager.context"


def _install(name, members):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


def fake_rmm(resource):
    classes = {kind.__name__: kind for kind in RMM_CLASSES}
    _install("rmm.mr", classes | {RMM_FUNCTION: lambda _device: resource})


def fake_tensorflow():
    context = Context()
    _install("tensorflow", {})
    _install(TENSORFLOW_MODULE, {TENSORFLOW_FUNCTION: lambda: context})
    return context
