"""Streams, on a simulated driver that crashes and breaks captures as the real one does."""

import pytest

import devexplorer as dx


@pytest.mark.parametrize("cuda", [12020, 13000])
def test_streams_are_named_and_read(sim, cuda):
    @sim.configure(gpus=2, fast=1, cuda=cuda).run
    def _():
        from types import SimpleNamespace

        from tests.support.simulated import user

        cupy, numba = user.fake_cupy(), user.fake_numba()
        user.use_device(1)
        far = numba.Stream(user.new_handle(non_blocking=False))
        user.use_device(0)
        urgent = cupy.Stream(priority=-1)
        trainer = SimpleNamespace(queues={"copy": [urgent]})

        def read(name):
            row = dx.snapshot().streams.set_index("names").loc[name]
            return tuple(row[["device", "framework", "id", "priority", "flags", "state"]])

        both = "urgent, trainer.queues['copy'][0]"
        assert read(both) == ("GPU1", "cupy", 14, -1, "non-blocking", "idle")
        user.control("simSetBusy", trainer.queues["copy"][0].ptr, 1)
        assert read(both)[-1] == "busy"
        assert read("far") == ("GPU0", "numba", 13, 0, "blocking", "idle")
        assert not far.external
        standing = dx.snapshot().streams.query("framework == 'cupy' and names == ''")
        assert dict(zip(standing.device, standing.roles, strict=True)) == {
            "GPU0": "current, default",
            "GPU1": "current, default",
        }


def test_a_stream_without_proven_owner_is_listed_but_never_queried(sim):
    @sim.run
    def _():
        from cuda.bindings import driver

        from tests.support.simulated import user

        user.use_device()
        torch, cupy, numba = user.fake_torch(), user.fake_cupy(), user.fake_numba()
        handle = user.new_handle()

        class Foreign:
            def __cuda_stream__(self):
                raise SystemExit("looking ran the user's code")

        borrowed = cupy.Stream()
        borrowed.ptr, borrowed._foreign_stream_ref = handle, object()
        wrappers = [Foreign(), cupy.ExternalStream(handle), numba.Stream(handle, True)]
        torch.current = handle
        pooled = torch.Stream()
        driver.cuStreamDestroy(handle)
        streams = dx.snapshot().streams
        dead = streams[streams.handle == handle]
        assert set(dead.framework) == {"torch", "cupy", "numba"}
        assert set(dead.state) == {"not queried"}
        assert dead.note.notna().all()
        by_name = streams.set_index("names")
        assert by_name.state[f"wrappers[{len(wrappers) - 3}]"] == "not queried"
        assert (by_name.state["pooled"], by_name.handle["pooled"]) == ("idle", pooled.cuda_stream)


def test_streams_of_a_reset_context_are_never_queried(sim):
    @sim.configure(gpus=2).run
    def _():
        from cuda.bindings import driver

        from tests.support.simulated import user

        def states():
            return list(dx.snapshot().streams.query("names != ''").state)

        user.use_device(0)
        user.use_device(1)
        old = [user.fake_cupy().Stream(), user.fake_numba().Stream(user.new_handle())]
        driver.cuDevicePrimaryCtxReset(old[0].device_id)
        assert states() == ["not queried"] * 2
        user.use_device(1)
        assert states() == ["not queried"] * 2
        assert "reset" in dx.snapshot().streams.set_index("names").note["old[0]"]


def test_captures_survive(sim):
    @sim.run
    def _():
        from tests.support.simulated import user

        user.use_device()
        cupy = user.fake_cupy()
        pool = [cupy.Stream(), cupy.Stream(non_blocking=False)]
        expected = (["idle", "capturing", "idle"], ["not queried", "idle", "capturing"])
        for stream, states in zip(pool, expected, strict=True):
            user.control("simBeginCapture", stream.ptr)
            assert list(dx.snapshot().streams.sort_values("handle").state) == states
            assert user.control("simEndCapture", stream.ptr) == 0


def test_a_sticky_error_reads_as_failed(sim):
    @sim.run
    def _():
        from tests.support.simulated import user

        user.use_device()
        side = user.fake_cupy().Stream()
        user.library.simBreakContext(side.device_id, 710)
        snapshot = dx.snapshot()
        assert list(snapshot.streams.state) == ["failed", "failed"]
        assert list(snapshot.contexts.state) == ["failed"]
        assert "device-side assert" in snapshot._repr_html_()


def test_the_search_runs_no_user_code_and_keeps_nothing(sim):
    @sim.run
    def _():
        import weakref

        from tests.support.simulated import user

        user.use_device()
        cupy, touched = user.fake_cupy(), []

        def spy(*_):
            touched.append(True)
            raise AssertionError

        meta = type("Meta", (type,), dict.fromkeys(["__hash__", "__eq__", "__getattr__"], spy))
        hooks = ["__getattribute__", "__repr__", "__iter__", "__len__", "__bool__", "items"]
        hostile = meta("Hostile", (dict,), {**dict.fromkeys(hooks, spy), "__dict__": property(spy)})

        class Slotted:
            __slots__ = ("stream", "unset")

        holder = Slotted()
        holder.stream = cupy.Stream()
        maze = [hostile(inner=holder), weakref.proxy(cupy.Stream())]
        maze.append(maze)
        alive = weakref.ref(holder.stream)
        del holder
        snapshot = dx.snapshot()
        assert list(snapshot.streams.names) == ["", "maze[0]['inner'].stream"]
        assert not touched
        maze.clear()
        assert alive() is None
