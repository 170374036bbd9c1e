"""The arguments that govern a slow driver."""

import pytest

import devexplorer as dx


def test_a_bad_wait_is_refused():
    with pytest.raises(dx.DevExplorerError, match=r"3600.*nan"):
        dx.snapshot(wait_seconds=float("nan"))
