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
    assert "Out of memory on GPU0: old outputs and tracebacks hold 38.0 GiB [oom-hidden]" in text
    assert "%gpu oom off" in outputs.shown("text/html")[0]
    assert kernel.value("dx.doctor(dx.load(dx.snapshot().save('s.json')))[0].code") == "oom-hidden"
    assert kernel.attempt("raise ValueError('memory')").displays == []
    kernel.run("%gpu free\nold_model = big(38 * 2**30)")
    wrapped = kernel.attempt(f"raise RuntimeError('step failed') from MemoryError({CUPY_ERROR!r})")
    assert "del old_model" in wrapped.shown("text/plain")[0]
    kernel.run("def uses_it(): return old_model.shape")
    assert "del old_model" not in kernel.attempt(f"uses_it(); {failing}").shown("text/plain")[0]
    kernel.run("%gpu oom off")
    assert kernel.attempt(failing).displays == []
    kernel.run("%gpu oom on\n%gpu oom on")
    assert len(kernel.attempt(failing).displays) == 1


def test_another_allocator_has_no_peak_by_line_but_keeps_the_sampled_figures(sim, start_kernel):
    kernel = start_kernel(sim)
    kernel.run("from tests.support.simulated import user; user.use_device(); user.fake_cupy();")
    kernel.run("%load_ext devexplorer\nimport cupy")
    outputs = kernel.run("%%gpu --memory -o r\nkept = cupy.ndarray(2**30)")
    for (shown,) in map(outputs.shown, ("text/plain", "text/html")):
        assert "Memory by line is not available for cupy" in shown
        assert "Peak memory" in shown
    assert "not available for cupy" in kernel.attempt("r.peak").error
    assert "--memory" in kernel.attempt("with dx.record() as r: pass\nr.peak").error
