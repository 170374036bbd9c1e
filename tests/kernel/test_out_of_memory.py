"""The note under an out-of-memory error in a cell."""

from tests.support import simulated
from tests.support.samples import CUPY_ERROR


def test_the_note_appears_under_the_traceback_and_can_be_turned_off(sim, start_kernel):
    kernel = start_kernel(sim)

    @kernel.run
    def _():
        import os
        import sys

        from tests.support.simulated import user

        user.use_device()
        user.fake_cupy()
        big = sys.modules["cupy"].ndarray
        simulated.set_processes((0, os.getpid(), 39 * 2**30))
        assert big

    kernel.run("%load_ext devexplorer\nbig(38 * 2**30)")
    failing = f"raise MemoryError({CUPY_ERROR!r})"
    outputs = kernel.attempt(failing)
    (text,) = outputs.shown("text/plain")
    assert CUPY_ERROR in outputs.error
    assert "Out of memory on GPU0 (cuda:0): 38.0 GiB is held by hidden references" in text
    assert "Top holders: Out[3] 38.0 GiB." in text
    assert kernel.attempt("raise ValueError('memory')").displays == []
    kernel.run("%gpu free\nold_model = big(38 * 2**30)")
    wrapped = kernel.attempt(f"raise RuntimeError('step failed') from MemoryError({CUPY_ERROR!r})")
    assert "Delete old_model (38.0 GiB)" in wrapped.shown("text/plain")[0]
    kernel.run("%gpu oom off")
    assert kernel.attempt(failing).displays == []
    kernel.run("%gpu oom on\n%gpu oom on")
    assert len(kernel.attempt(failing).displays) == 1
