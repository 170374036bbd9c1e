"""Streams in a notebook, on a simulated driver that crashes as the real one does."""


def test_the_explorer_reads_streams_after_each_cell_on_the_users_thread(sim, start_kernel):
    kernel = start_kernel(sim)
    kernel.run("from tests.support import views; explorer = dx.explore()")
    kernel.run(
        "from tests.support.simulated import user\n"
        "user.use_device(); late = user.fake_cupy().Stream()"
    )
    shown = "explorer.snapshot().streams.set_index('names').state.get('late')"
    kernel.run(f"views.wait_for(lambda: {shown} == 'idle')")

    @kernel.run
    def _():
        import threading

        stop = threading.Event()
        worker = threading.Thread(target=lambda: stop.wait())
        worker.start()

    kernel.run(f"views.wait_for(lambda: {shown} == 'not queried'); stop.set(); worker.join()")
    kernel.run(f"views.wait_for(lambda: {shown} == 'idle')")
    threads = kernel.value(f"[c.thread for c in simulated.calls() if c.pid == {kernel.pid}]")
    assert set(threads) == {kernel.pid}
