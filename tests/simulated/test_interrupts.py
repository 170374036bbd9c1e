"""An interrupt in the middle of a query, or as a recording starts or ends."""

import pytest

import devexplorer as dx


def test_at_any_line_of_the_watch_it_arrives_and_leaves_the_kernel_and_the_helper_as_they_were(sim):
    @sim.configure(gpus=2).run
    def _():
        import itertools
        import signal
        import sys

        from cuda.bindings import driver

        from devexplorer.query.common.requests import ReadClientBytes
        from devexplorer.query.kernel.state import read_allocators_only
        from devexplorer.query.profile.cell_watch import RECORDER, WATCH
        from tests.support.simulated import user

        def strike(frame, event, _argument):
            if event == "line" and next(lines) == fatal:
                signal.raise_signal(signal.SIGINT)
            files = ("contexts.py", "child.py", "client.py")
            return strike if frame.f_code.co_filename.endswith(files) else None

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        user.use_device(1), user.use_device(0), WATCH.start()
        helper, usual = RECORDER._child, driver.CUstreamCaptureMode(0)
        for look in (lambda: WATCH.after_cell(1, ""), read_allocators_only):
            for fatal in itertools.count():
                lines, arrived = itertools.count(), False
                sys.settrace(strike)
                try:
                    look()
                except KeyboardInterrupt:
                    arrived = True
                sys.settrace(None)
                if next(lines) <= fatal:
                    break
                assert arrived, fatal
                assert user.current_ordinal() == 0, fatal
                assert driver.cuThreadExchangeStreamCaptureMode(usual)[1] == usual, fatal
                assert RECORDER.submit(ReadClientBytes(uuids=[])).result(10) == {}, fatal
            assert fatal > 40
        assert RECORDER._child is helper


def test_a_second_one_gets_through_and_a_librarys_own_handler_stays(sim):
    @sim.run
    def _():
        import ctypes
        import signal

        import pytest

        from devexplorer.model.unavailable import UnavailableLog
        from devexplorer.query.kernel.state import initialized_driver
        from devexplorer.query.profile import cell_watch
        from tests.support.simulated import user

        def interrupt_twice():
            for count in (1, 2):
                signal.raise_signal(signal.SIGINT)
                survived.append(count)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        user.use_device()
        libc, survived = ctypes.CDLL(None), []
        libc.signal.restype, theirs = ctypes.c_void_p, ctypes.cast(libc.getpid, ctypes.c_void_p)
        libc.signal(signal.SIGINT, theirs)
        with pytest.raises(KeyboardInterrupt), initialized_driver(UnavailableLog()):
            interrupt_twice()
        assert survived == [1]
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert libc.signal(signal.SIGINT, theirs) == theirs.value

        signal.signal(signal.SIGINT, signal.default_int_handler)
        survived.clear()
        # The first call is for other vendors' devices, and the second is inside the contexts.
        steps = iter([lambda: None, interrupt_twice])
        cell_watch.imported_adapters = lambda _unavailable: next(steps)() or []
        with pytest.raises(KeyboardInterrupt):
            cell_watch.WATCH.after_cell(1, "")
        assert survived == [1]


@pytest.mark.linux
@pytest.mark.parametrize("way", ["with", "%%gpu", "run_cell_magic"])
def test_at_any_call_as_a_recording_starts_or_ends_it_leaves_nothing_on(way, sim):
    sim.environment["WAY"] = way

    @sim.configure(fast=1).run
    def _():
        import os

        from tests.support.interrupts import Notebook, interrupt_at_each_call

        notebook, options = Notebook(), "--lines --memory"
        cell = {
            "with": "with dx.record(lines=True, memory=True): x = 1",
            "%%gpu": f"%%gpu {options}\nx = 1",
            "run_cell_magic": f"get_ipython().run_cell_magic('gpu', '{options}', 'x = 1')",
        }[os.environ["WAY"]]
        notebook.run(cell)  # so that nothing is left to import
        places = []
        for place in interrupt_at_each_call(lambda: notebook.run(cell)):
            places.append(place)
            assert notebook.left_on() == [], place
        assert len(places) > 60
        notebook.run("%%gpu --lines\nx = 2")
        assert "x = 2" in set(dx.recording().lines.source)


@pytest.mark.linux
def test_one_that_is_still_pending_at_the_end_of_the_block_ends_the_recording(sim):
    @sim.configure(fast=1).run
    def _():
        import _thread

        from tests.support.interrupts import Notebook

        class Operand:
            """Python looks for no signal after an operator, such as a long `a @ b`."""

            __neg__ = staticmethod(_thread.interrupt_main)

        notebook = Notebook()
        notebook.shell.user_ns["a"] = Operand()
        for options in ("lines=True, memory=True", "trace=True"):
            result = notebook.run(f"with dx.record({options}) as r: b = -a")
            assert isinstance(result.error_in_exec, KeyboardInterrupt)
            assert notebook.left_on() == []
            assert notebook.shell.user_ns["r"]._machine.span.ending == "interrupted"


@pytest.mark.linux
def test_a_cell_that_ipython_never_reported_as_over_is_not_recorded_with_the_next(sim):
    @sim.configure(fast=1).run
    def _():
        from unittest import mock

        from tests.support.interrupts import Notebook

        notebook = Notebook()
        with mock.patch.object(notebook.shell.events, "trigger"):  # as if interrupted just before
            notebook.run("%%gpu --lines --memory\nx = 1")
        notebook.run("%%gpu --lines\nx = 2")
        assert "x = 2" in set(dx.recording().lines.source)
        assert notebook.left_on() == []


def test_looking_at_exit_or_using_an_exit_stack_does_not_end_a_recording(sim):
    @sim.configure(fast=1).run
    def _():
        import contextlib

        with contextlib.ExitStack() as stack:
            stacked = stack.enter_context(dx.record())
            with dx.record() as plain:
                for r in (stacked, plain):
                    assert hasattr(r, "__exit__")
                    assert "running" in repr(r)
        assert [r._machine.span.ending for r in (stacked, plain)] == ["finished"] * 2
