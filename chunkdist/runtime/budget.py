"""How much memory and how many threads a job has."""

import ctypes
import platform
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.base
import dask.local
import dask.system
import dask.threaded
import psutil
from dask.utils import format_bytes, parse_bytes
from distributed.system import MEMORY_LIMIT

from chunkdist.runtime.cluster import active_client, wait_for_workers

GRAPH_BYTES = 4_000_000  # Data that may travel inside a cluster's graph.
THREAD_BYTES = 24_000_000  # With less, a thread's fixed costs would exceed its share.
PARTITION_COPIES = 4  # As read, decoded and converted.


def with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with dask's configuration under ``chunkdist`` for those left out."""
    configured = dask.config.get("chunkdist", None) or {}
    return options | {
        name: configured[name]
        for name in ("memory", "scratch", "progress")
        if options.get(name) is None and name in configured
    }


def free_memory() -> int:
    """Bytes that this process may still take, within a container's limit."""
    return min(psutil.virtual_memory().available, MEMORY_LIMIT - psutil.Process().memory_info().rss)


def require_memory(size: int, what: str, remedy: str) -> None:
    if size > 2**24 and size > (free := free_memory()):
        raise MemoryError(
            f"{what} would take {format_bytes(size)}, and {format_bytes(free)} is free. {remedy}"
        )


def memory_bytes(memory: int | str) -> int:
    try:
        size = parse_bytes(memory)
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size < 1024:
        raise ValueError(f"memory={memory!r} is not a usable size. Give one such as '2GB'.")
    return size


@dataclass(frozen=True)
class Budget:
    """The memory and threads of each process that works on a job."""

    memory: int
    threads: int
    processes: int = 1
    is_remote: bool = False
    """Whether tasks run in other processes, so that their input has to be sent."""

    @classmethod
    def of_this_process(cls, memory: int | None) -> "Budget":
        is_serial = dask.base.get_scheduler() is dask.local.get_sync
        threads = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
        return cls(memory or MEMORY_LIMIT // 4, 1 if is_serial else threads)

    @classmethod
    def of_scheduler(cls, memory: int | None) -> "Budget":
        """The budget of dask's current scheduler."""
        if client := active_client():
            workers = wait_for_workers(client)
            threads = max(worker["nthreads"] for worker in workers)
            limit = min(worker["memory_limit"] or MEMORY_LIMIT for worker in workers)
            return cls(memory or limit // 3, threads, len(workers), is_remote=True)
        is_remote = dask.base.get_scheduler() not in (None, dask.threaded.get, dask.local.get_sync)
        return replace(cls.of_this_process(memory), is_remote=is_remote)

    def with_threads_that_fit(self, partition_bytes: int = 0) -> "Budget":
        """The budget with no more threads than can each hold a partition of the input."""
        if self.is_remote:
            return self
        affordable = self.memory // max(THREAD_BYTES, PARTITION_COPIES * partition_bytes)
        return replace(self, threads=min(self.threads, max(affordable, 2)))

    def return_freed_memory(self) -> None:
        """Near the limit, give back the freed arrays that glibc keeps for each thread."""
        if psutil.Process().memory_info().rss > self.memory and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    @property
    def task_bytes(self) -> int:
        return self.memory // self.threads

    @property
    def slots(self) -> int:
        """Tasks that run at once."""
        return self.threads * self.processes

    @property
    def max_resident_bytes(self) -> int:
        """The size up to which an input may stay in memory for the whole job."""
        return self.memory // 8

    @property
    def max_gather_bytes(self) -> int:
        """The size up to which an input may be brought to the calling process."""
        resident = self.max_resident_bytes
        return min(resident, GRAPH_BYTES) if self.is_remote else resident
