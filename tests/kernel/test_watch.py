"""`%gpu watch` and `dx.cells()`."""

import pytest

import devexplorer as dx


@pytest.fixture
def kernel(sim, start_kernel):
    kernel = start_kernel(sim.configure(gpus=2))
    kernel.run(
        "%load_ext devexplorer\nimport os\nfrom tests.support.simulated import user\n%gpu watch"
    )
    return kernel


def footer(kernel, code):
    return "".join(kernel.attempt(code).shown("text/plain"))


def hold(ours, theirs=0, pid="os.getpid()"):
    return f"simulated.set_processes((0, {pid}, {ours} * 2**30), (0, 1, {theirs} * 2**30))"


def test_only_cells_that_changed_the_gpu_get_a_footer(kernel):
    assert footer(kernel, "x = 1") == ""
    assert kernel.value(
        "list({c.function for c in simulated.calls() if c.pid == os.getpid()})"
    ) == ["cuDeviceGetCount"]
    made = footer(kernel, f"user.use_device(); user.fake_cupy(); import cupy; {hold(1)}")
    assert made == "GPU cuda:0: CUDA context created · this process +1.0 GiB → 1.0 GiB"
    assert footer(kernel, f"a = cupy.ndarray(2**31); {hold(3)}; 1 / 0") == (
        "GPU cuda:0: allocated +2.0 GiB → 2.0 GiB · reserved +2.0 GiB → 2.0 GiB · "
        "this process +2.0 GiB → 3.0 GiB"
    )
    assert footer(kernel, hold(3, theirs=9)) == ""
    assert footer(kernel, "%%capture\ndel a") == "GPU cuda:0: allocated -2.0 GiB → 0 B"
    assert "%gpu doctor" in footer(kernel, "user.library.simBreakContext(0, 710);")
    kernel.run("%gpu watch off")
    assert footer(kernel, "user.library.simBreakContext(0, 0);") == ""


def test_where_the_driver_hides_the_process_the_card_speaks_for_it(kernel):
    kernel.run(f"user.use_device(); {hold(1, pid=4_000_000)}")
    assert footer(kernel, hold(5, pid=4_000_000)) == "GPU cuda:0: whole GPU +4.0 GiB → 5.0 GiB"
    assert kernel.value("bool(dx.cells().process_bytes.isna().iloc[-1])")


def test_an_answer_that_went_unread_reaches_neither_a_later_cell_nor_a_recording(kernel):
    kernel.run(f"user.use_device(); {hold(1)}")
    for size in range(2, 5):
        kernel.run("pass")  # it needs no answer
        assert f"this process +1.0 GiB → {size}.0 GiB" in footer(kernel, hold(size))
    kernel.run("pass")
    kernel.run("with dx.record() as r: pass")
    assert kernel.value("r.samples.process_memory_bytes.max() // 2**30") == 4
    assert "samples" not in kernel.value("r.snapshot.unavailable.field.tolist()")


@pytest.mark.parametrize("fault", ["hang", "deaf", "segv"])
def test_a_helper_that_fails_on_an_early_question_costs_only_its_own_figure(fault, kernel):
    kernel.run(f"user.use_device(); {hold(1)}")
    kernel.run(f"simulated.set_faults('{fault} *RunningProcesses* -1')")
    assert footer(kernel, "pass") == ""
    assert footer(kernel, hold(2)) == "GPU cuda:0: whole GPU +1.0 GiB → 2.0 GiB"
    kernel.run("simulated.set_faults()\nwith dx.record() as r: pass")
    assert kernel.value("r.samples.memory_used_bytes.max() // 2**30") == 2


def test_the_process_is_shown_again_after_its_gpu_was_lost(kernel):
    kernel.run(f"user.use_device(); {hold(1)}")
    lost = footer(kernel, f"simulated.set_faults('15 nvmlDeviceGet* 0'); {hold(2)}")
    assert "this process" not in lost
    kernel.run(f"simulated.set_faults(); {hold(3)}")
    assert "this process +1.0 GiB → 4.0 GiB" in footer(kernel, hold(4))


def test_a_gpu_whose_context_has_ended_is_not_asked_about(kernel):
    kernel.run(f"user.use_device(1); user.use_device(0); {hold(1)}")
    kernel.run("from cuda.bindings import driver; driver.cuDevicePrimaryCtxRelease(1);")
    kernel.run("simulated.set_faults('hang *RunningProcesses* 1')")
    assert "this process +1.0 GiB" in footer(kernel, hold(2))


def test_a_leak_is_a_staircase_with_cell_numbers(kernel):
    kernel.run("user.use_device(); user.fake_cupy(); import cupy; kept = []")
    for _ in range(3):
        kernel.run("\n# <b>leak\nkept.append(cupy.ndarray(2**30))")

    @kernel.run
    def _():
        import pandas as pd

        table = dx.cells()
        assert list(table.cell) == [2, 3, 4, 5, 6]
        assert list(table.allocated_change_bytes // 2**30) == [0, 0, 1, 1, 1]
        figure = table.plot()
        figure._repr_png_()
        (axes,) = figure.axes
        stairs = {patch.get_label(): list(patch.get_data().values) for patch in axes.patches}
        assert stairs["allocated"] == [0, 0, 1, 2, 3]
        assert "".join(label.get_text() for label in axes.get_xticklabels()) == "23456"
        assert type(table[["cell"]]) is pd.DataFrame

    assert "# &lt;b&gt;leak" in kernel.run("%gpu cells").shown("text/html")[0]


def test_an_allocator_that_cannot_be_read_is_unknown_and_not_empty(kernel):
    kernel.run(f"user.use_device(); user.fake_cupy(); import cupy; {hold(1)}")
    kernel.run("a = cupy.ndarray(2**30); getter = cupy.get_default_memory_pool")
    lost = footer(kernel, "del cupy.get_default_memory_pool")
    assert lost.startswith("GPU cuda:0: the cupy allocator could not be read: AttributeError")
    assert kernel.value("bool(dx.cells().allocated_bytes.isna().iloc[-1])")
    assert footer(kernel, hold(2)) == "GPU cuda:0: this process +1.0 GiB → 2.0 GiB"
    kernel.run("dx.cells().plot()\n%gpu cells")
    found = footer(kernel, "cupy.get_default_memory_pool = getter")
    assert found == "GPU cuda:0: the allocators can be read again"
