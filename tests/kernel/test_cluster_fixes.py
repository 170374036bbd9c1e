"""The doctor's fixes about a cluster, run as they are printed."""

import devexplorer as dx


def test_asking_again_and_looking_at_a_host(sim, start_kernel):
    kernel = start_kernel(sim.configure(DASK_DISTRIBUTED__DIAGNOSTICS__NVML="False"))

    @kernel.run
    def _():
        import os
        import socket

        from distributed import Client, LocalCluster

        def become(host, gpus):
            socket.gethostname = lambda: host
            os.environ["SIM_GPUS"] = gpus

        def fix(code, snapshot):
            return next(finding.fix for finding in dx.doctor(snapshot) if finding.code == code)

        ours = Client(LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None))
        for worker, role in zip(ours.nthreads(), (("a{1/0}", "1"), ("b", "2")), strict=True):
            ours.run(become, *role, workers=[worker])

    try:
        slow = kernel.value("fix('silent-worker', dx.gather(ours, timeout_seconds=0.1))")
        kernel.run("dx = 0.1")
        kernel.run(slow)
        kernel.run("assert dx == 0.1; import devexplorer as dx")
        assert kernel.value("[f.code for f in dx.doctor(_) if f.code == 'silent-worker']") == []
        odd = kernel.value("fix('odd-host', _)")
        saved = kernel.value("fix('odd-host', dx.load(_.save('cluster.json')))")
        kernel.run("del dx")
        kernel.run(odd)
        assert kernel.value("(_.hosts.host.tolist(), len(_.devices))") == [["a{1/0}"], 1]
        assert all(line.startswith("#") for line in saved.splitlines())  # it has no cluster to ask
    finally:
        kernel.run("ours.cluster.close(); ours.close()")
