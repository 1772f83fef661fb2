"""Clusters of several processes whose workers differ, come and go."""

import os
import signal
import threading

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose
from samples import LOOPBACK, normal, table
from scipy.spatial.distance import cdist
from searches import assert_nearest, chosen

import chunkdist

X = normal(1200, 20)
FULL = chosen(cdist(X, X), is_self=True)


def without_byte_products():
    """Only for our own loops: Numba would take half a minute to compile everything else anew."""
    from unittest.mock import patch

    from chunkdist.loops.screen import byte_products
    from chunkdist.loops.vector import processor

    with patch.dict(os.environ, NUMBA_CPU_NAME="generic"):
        processor.cache_clear()
        return byte_products()


@pytest.fixture
def client(client):
    client.wait_for_workers(2)  # An earlier test may have killed one.
    return client


def test_a_worker_with_an_older_processor(client):
    old = min(client.nthreads())
    assert client.run(without_byte_products, workers=[old]) == {old: None}
    found = table(X).dist.nearest(3, chunks=300)
    assert_nearest(client.compute(found, workers=[old]).result(), FULL, 3)


def test_calls_inside_tasks(client, tmp_path):
    def task(number):
        return chunkdist.pairwise(np.eye(9), out=tmp_path / f"{number}.zarr").shape

    wait(futures := client.map(task, range(4)), timeout=60)
    assert client.gather(futures) == [(9, 9)] * 4


def test_a_worker_that_leaves_as_the_call_starts(client, tmp_path):
    worker = min(client.run(os.getpid).values())
    os.kill(worker, signal.SIGSTOP)
    (timer := threading.Timer(1, os.kill, [worker, signal.SIGKILL])).start()
    try:
        assert_allclose(chunkdist.pairwise(X[:50], out=tmp_path / "d.zarr"), cdist(X[:50], X[:50]))
    finally:
        timer.join()


def test_an_adaptive_cluster(tmp_path):
    keys = np.arange(1200) % 5
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=2, interval="0.3s", wait_count=3)
        x = da.from_array(X, (400, -1))
        found = chunkdist.nearest(x, 3, by=keys, out=tmp_path / "n.parquet", memory="1MB")
        assert_nearest(found, chosen(FULL, keys[:, None] == keys), 3)
