"""The list of driver calls that the kernel may make."""

import re

import pytest

from tests.support import simulated


def test_the_kernel_is_held_to_the_documented_calls():
    from devexplorer.resolver.cuda import Cuda
    from devexplorer.resolver.kernel_calls import KERNEL_CALLS

    with pytest.raises(ValueError, match="cuInit"):
        Cuda().call("cuInit", 0)
    page = (simulated.ROOT / "docs/how-it-works.md").read_text()
    section = page.partition("## Driver calls")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(cu[A-Z]\w+)`", section)) == KERNEL_CALLS


def test_the_calls_through_ctypes_are_held_to_them_too():
    from devexplorer.resolver import passive

    with pytest.raises(ValueError, match="cuInit"):
        passive._call("cuInit", 0)
