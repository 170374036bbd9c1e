"""Looking changes nothing."""

import re
from pathlib import Path

import pytest

import devexplorer as dx
from tests import simulated


def test_every_view_leaves_a_fresh_kernel_as_it_was(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2))
    kernel.run("%load_ext devexplorer\n%gpu")

    @kernel.run
    def _():
        import os
        import sys

        from tests import views

        views.open_every_view()
        assert os.getpid() not in {call.pid for call in simulated.calls()}
        assert "libcuda" not in open("/proc/self/maps").read()  # noqa: SIM115
        assert not {"cuda", "pynvml", "torch", "matplotlib.pyplot"} & sys.modules.keys()


def test_a_loaded_driver_stays_uninitialised_and_forkable(sim):
    @sim.configure(gpus=2).run
    def _():
        import os

        from cuda.bindings import driver

        from tests import views

        driver.cuDriverGetVersion()
        views.open_every_view()
        contexts = dx.snapshot().contexts
        assert list(contexts.state) == ["inactive"] * 2
        assert not contexts.driver_initialized.any()
        ours = {call.function for call in simulated.calls() if call.pid == os.getpid()}
        assert ours == {"cuDriverGetVersion", "cuDeviceGetCount"}
        if (child := os.fork()) == 0:
            os._exit(int(driver.cuInit(0)[0]))
        assert os.waitpid(child, 0)[1] == 0


def test_contexts_are_left_as_found(sim):
    @sim.configure(gpus=3, fast=2).run
    def _():
        from cuda.bindings import driver

        from tests.simulated import user

        user.fake_torch()
        user.use_device(2)
        user.use_device(0)
        contexts = dx.snapshot().contexts.set_index("device")
        assert contexts.state.to_dict() == {"GPU2": "active", "GPU0": "inactive", "GPU1": "active"}
        assert list(contexts.index[contexts.current]) == ["GPU2"]
        assert [user.library.simContextUsers(n) for n in range(3)] == [1, 0, 1]
        assert user.current_ordinal() == 0
        mode = driver.CUstreamCaptureMode(0)
        assert driver.cuThreadExchangeStreamCaptureMode(mode)[1] == mode


def test_the_kernel_is_held_to_the_documented_calls():
    from devexplorer.resolver.cuda import KERNEL_CALLS, Cuda

    with pytest.raises(ValueError, match="cuInit must not"):
        Cuda().call("cuInit", 0)
    page = (Path(__file__).parents[1] / "docs/safety.md").read_text()
    section = page.partition("## Driver calls inside the kernel")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(cu[A-Z]\w+)`", section)) == KERNEL_CALLS


def test_loading_the_extension_imports_nothing_heavy(no_driver, start_kernel):
    kernel = start_kernel(no_driver)
    kernel.run("%load_ext devexplorer\nimport sys")
    heavy = {"pandas", "matplotlib", "ipywidgets", "cuda", "pynvml", "jinja2", "numpy"}
    assert not heavy & set(kernel.value("list(sys.modules)"))
    kernel.run("%gpu")
    assert not {"pandas", "matplotlib"} & set(kernel.value("list(sys.modules)"))
