"""The note under an out-of-memory error in a cell."""

import html

import pytest

from tests.support import doubles, simulated
from tests.support.notebook import edit, has_line
from tests.support.samples import CUPY_ERROR

FAILURE = "__import__('sys').modules['devexplorer.api.last_error'].last_failure().memory"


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
    assert has_line(text, "GPU0", "38.0 GiB", "[oom-hidden]")
    assert "%gpu notes off" in outputs.shown("text/html")[0]
    assert kernel.value("dx.doctor(dx.load(dx.snapshot().save('s.json')))[0].code") == "oom-hidden"
    assert kernel.attempt("raise ValueError('memory')").displays == []
    kernel.run("%gpu free\nold_model = big(38 * 2**30)")
    wrapped = kernel.attempt(f"raise RuntimeError('step failed') from MemoryError({CUPY_ERROR!r})")
    assert "del old_model" in wrapped.shown("text/plain")[0]
    kernel.run("def uses_it(): return old_model.shape")
    assert "del old_model" not in kernel.attempt(f"uses_it(); {failing}").shown("text/plain")[0]
    kernel.run("%gpu notes off")
    assert kernel.attempt(failing).displays == []
    kernel.run("%gpu notes on\n%gpu notes on")
    assert len(kernel.attempt(failing).displays) == 1


def test_another_allocator_has_no_peak_by_line_but_keeps_the_sampled_figures(sim, start_kernel):
    kernel = start_kernel(sim)
    kernel.run("from tests.support.simulated import user; user.use_device(); user.fake_cupy();")
    kernel.run("%load_ext devexplorer\nimport cupy")
    outputs = kernel.run("%%gpu --memory -o r\nkept = cupy.ndarray(2**30)")
    reasons = "r.snapshot.unavailable.set_index('field').reason"
    reason = kernel.value(f"{reasons}['cupy allocation history']")
    for (shown,) in map(outputs.shown, ("text/plain", "text/html")):
        assert has_line(html.unescape(shown), "cupy", reason)
        assert "Peak" in shown
    assert reason in kernel.attempt("r.peak").error
    assert "--memory" in kernel.attempt("with dx.record() as r: pass\nr.peak").error


@pytest.mark.parametrize(
    ("build", "word", "place", "label"),
    [
        ("xpu", "XPU", "xpu:1", "XPU1"),
        ("rocm", "HIP", "cuda:1", "AMD1"),
        ("rocm", "CUDA", "cuda:1", "AMD1"),  # the build decides, not the wording
    ],
)
def test_another_vendors_error_is_not_blamed_on_nvidias_gpu(
    build, word, place, label, sim, start_kernel
):
    kernel = start_kernel(doubles.install(sim.configure(gpus=2), torch=build))
    kernel.run(
        f"%load_ext devexplorer\nimport torch\nold_model = torch.Tensor(63 * 2**30, {place!r})"
    )
    error = (
        f"{word} out of memory. Tried to allocate 4.00 GiB. GPU 1 has a total capacity of 64 GiB"
    )
    (note,) = kernel.attempt(f"raise RuntimeError({error!r})").shown("text/plain")
    assert has_line(note, label, "[oom-leak]")
    kernel.run(edit(kernel.value("dx.doctor()[0].fix"), "del old_model"))
    assert kernel.value("int(dx.snapshot().allocators.reserved_bytes.sum())") == 0


def test_an_error_that_names_no_vendor_is_put_on_the_gpus_that_there_are(no_driver, start_kernel):
    kernel = start_kernel(doubles.install(no_driver, torch="rocm"))
    kernel.run("%load_ext devexplorer\nimport torch")
    (note,) = kernel.attempt("raise RuntimeError('HIP error: out of memory')").shown("text/plain")
    assert "[out-of-memory]" in note
    assert "0 B" not in note  # the free memory is unknown until torch has used the GPU
    kernel.run("old_model = torch.Tensor(63 * 2**30, 'cuda:1')")
    (note,) = kernel.attempt(f"raise MemoryError({CUPY_ERROR!r})").shown("text/plain")
    assert has_line(note, "GPU1", "`old_model`", "63.0 GiB")


def test_free_memory_is_not_given_as_zero_while_nvml_is_down(sim, start_kernel):
    kernel = start_kernel(sim.configure(faults=["18 nvmlInit* -1"]))
    kernel.run("from tests.support.simulated import user; user.use_device(); user.fake_cupy();")
    kernel.run("%load_ext devexplorer\nimport cupy\nkept = cupy.ndarray(2**30)")
    (note,) = kernel.attempt(f"raise MemoryError({CUPY_ERROR!r})").shown("text/plain")
    assert "[out-of-memory]" in note
    assert kernel.value(f"{FAILURE}.free_bytes") is None
    assert "0 B" not in note
    limited = CUPY_ERROR.replace("bytes).", "bytes, limit set to: 2,147,483,648 bytes).")
    (note,) = kernel.attempt(f"raise MemoryError({limited!r})").shown("text/plain")
    assert has_line(note, "2.0 GiB", "[oom-capped]")


def test_a_batch_that_spills_into_the_hosts_ram_does_not_fit(no_driver, start_kernel):
    kernel = start_kernel(doubles.install(no_driver, torch="xpu"))  # which refuses no size
    kernel.run("import torch\nfound = dx.max_batch(lambda n: torch.Tensor(n * 2**28, 'xpu:0'))")
    assert 255 / 1.08 <= kernel.value("found.batch_size") <= 255
    error = kernel.attempt("dx.max_batch(lambda n: torch.Tensor(n * 2**37, 'xpu:0'))").error
    assert has_line(error, "step(1)", "RAM")  # it raised nothing
