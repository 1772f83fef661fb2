"""The active dask cluster, if there is one."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

import dask.base
from distributed import Client, get_worker, worker_client

T = TypeVar("T")
logger = logging.getLogger("chunkdist")


def active_client() -> Client | None:
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def wait_for_workers(client: Client) -> list[dict[str, Any]]:
    """What the scheduler knows of each worker, once there is one."""
    while not (workers := client.scheduler_info(n_workers=-1).get("workers")):
        logger.warning("Waiting for a worker to join the cluster.")
        # An adaptive cluster starts a worker only for a task, so merely waiting would hang.
        with waiting():
            client.submit(int, pure=False).result()
    return list(workers.values())


def waiting() -> AbstractContextManager:
    """A context for waiting on the cluster, in which a task frees its thread for others."""
    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()


def on_workers(client: Client | None, function: Callable[[Any], T], argument: object) -> list[T]:
    """The results of one call on each worker that answers, if there is a cluster."""
    with suppress(Exception):  # A lost cluster is for the tasks to report.
        return [*client.run(function, argument, on_error="ignore").values()] if client else []
    return []
