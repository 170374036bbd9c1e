"""An interrupt in the middle of a query."""


def test_at_any_line_of_the_watch_it_arrives_and_leaves_the_kernel_and_the_helper_as_they_were(sim):
    @sim.configure(gpus=2).run
    def _():
        import itertools
        import signal
        import sys

        from cuda.bindings import driver

        from devexplorer.query.common.requests import ReadKernelBytes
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
                assert RECORDER.submit(ReadKernelBytes(uuids=[])).result(10) == {}, fatal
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
