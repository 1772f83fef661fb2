"""The dask cluster that a job runs on, if any."""

import logging
import signal
from contextlib import ExitStack
from tempfile import TemporaryDirectory


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the workers too, but stopping them is the command's job."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def connect(scheduler: str | None, workers: int | None, cleanup: ExitStack) -> None:
    """Make a client the default until ``cleanup`` closes."""
    if not scheduler and not workers:
        return
    import dask
    from dask.system import CPU_COUNT
    from distributed import Client, LocalCluster

    from chunkdist.runtime.cluster import wait_for_workers

    if workers:
        # Private, since workers spill data there, and removed even if they are killed.
        home = dask.config.get("temporary-directory", None)
        folder = TemporaryDirectory(prefix="chunkdist-", dir=home, ignore_cleanup_errors=True)
        cluster = LocalCluster(
            local_directory=cleanup.enter_context(folder),
            n_workers=workers,
            threads_per_worker=max(1, CPU_COUNT // workers),
            host="127.0.0.1",
            # With None, the status pages would still be served, and on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "local_directory": folder.name},
            # Workers would log each refusal with a traceback; the command reports it itself.
            silence_logs=logging.CRITICAL,
        )
        cleanup.enter_context(Client(cleanup.enter_context(cluster))).run(_ignore_interrupts)
        return
    wait_for_workers(cleanup.enter_context(Client(scheduler)))
