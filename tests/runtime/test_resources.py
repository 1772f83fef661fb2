"""Memory, scratch, compiled code and threads: what a call takes, and that it gives it back."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from samples import normal
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.loops import vector
from chunkdist.runtime import progress

BUDGET = 40_000_000


def peak_bytes(job):
    """Of NumPy's, Python's and Arrow's allocations together, the second time that it runs."""
    job()
    pool, before = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    POOLS.append(pool)  # Buffers may outlive this call.
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(before)


POOLS = []


def loose_within(out):
    x = normal(2500, 4)
    x[1000:2200] = 0.01 * x[1000:2200] + 9  # Its edges come from one stretch of the rows.
    edges = chunkdist.within(x, 1, chunks="auto", memory=BUDGET)
    assert edges["distance"].count().compute() > 700_000


def stored_within(out):
    edges = chunkdist.within(
        normal(1500, 4), 99, out=f"{out}.parquet", overwrite=True, memory=BUDGET
    )
    assert edges["j"].count().compute() == 1500 * 1499 // 2


def long_labels(out):
    df = pd.DataFrame(normal(1500, 4), [f"{n:01000}" for n in range(1500)])
    df.dist.nearest(30, out=f"{out}.parquet", overwrite=True, memory=BUDGET)


def stored_matrix(out):
    chunkdist.pairwise(
        normal(3000, 50), "pearson", out=f"{out}.zarr", overwrite=True, memory=BUDGET
    )


def large_corpus(out):
    corpus = da.random.default_rng(0).random((200_000, 32), chunks=(10_000, 32))
    chunkdist.nearest(
        corpus[:500], 3, other=corpus, out=f"{out}.parquet", overwrite=True, memory=BUDGET
    )


def tall_frame(out):
    df = dd.from_map(lambda n: pd.DataFrame(normal(40_000, 8, n)).add_prefix("c"), range(20))
    df.dist.outliers(out=f"{out}.parquet", overwrite=True, memory=BUDGET)


def long_rows(out):
    x = da.random.default_rng(0).random((60, 150_000), chunks=(60, 5000))
    chunkdist.condensed(x, "correlation", memory=BUDGET)


@pytest.mark.parametrize("threads", [2, 16])
@pytest.mark.parametrize(
    "job",
    [loose_within, stored_within, long_labels, stored_matrix, large_corpus, tall_frame, long_rows],
)
def test_the_peak_stays_within_memory(job, threads, tmp_path):
    with dask.config.set(num_workers=threads):
        assert BUDGET / 50 < peak_bytes(lambda: job(tmp_path / "out")) < BUDGET


def test_compiled_loops_are_freed(monkeypatch):
    loops, compile = [], vector.Code.compile
    monkeypatch.setattr(
        vector.Code,
        "compile",
        lambda code: loops.append(weakref.ref(loop := compile(code))) or loop,
    )
    x = normal(3, 2)
    for p in np.linspace(1.01, 1.02, 30):
        assert_allclose(chunkdist.pairwise(x, "minkowski", p=p), cdist(x, x, "minkowski", p=p))
    assert loops[0]() is None
    assert loops[-1]() is not None


def staged_result(scratch):
    x = da.from_array(normal(900, 3), (100, 3))
    return chunkdist.pairwise(x, memory="20kB", chunks=450, scratch=scratch)


def test_scratch_lasts_as_long_as_anything_made_from_a_lazy_result(tmp_path):
    corner = staged_result(tmp_path)[:2, -2:]
    gc.collect()
    (folder,) = tmp_path.iterdir()
    assert folder.stat().st_mode & 0o077 == 0
    assert_allclose(corner.compute(), cdist(normal(900, 3)[:2], normal(900, 3)[-2:]))
    del corner
    gc.collect()
    assert not os.listdir(tmp_path)


def test_scratch_goes_at_exit(tmp_path):
    code = f"""if True:
        import os, chunkdist, dask.array as da
        x = da.ones((900, 3), chunks=100)
        os.kept = chunkdist.pairwise(x, memory="20kB", scratch={str(tmp_path)!r})
        assert os.listdir({str(tmp_path)!r})
    """
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("fault", ["gone", "damaged"])
def test_lost_scratch_is_named(tmp_path, fault):
    lazy = staged_result(tmp_path)
    file = max(tmp_path.glob("*/*"), key=os.path.getsize)
    file.unlink() if fault == "gone" else file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(OSError, match=rf"{file} is {fault}.*Call the verb again.*scratch="):
        lazy.compute()


@pytest.mark.parametrize("verb", ["pairwise", "nearest", "within"])
def test_progress_shows_inside_a_block_and_ctrl_c_ends_every_thread(verb, monkeypatch):
    """Each block would take minutes. The interrupt comes once the bar has moved."""
    bars, make_bar, calls = [], progress.progress_bar, []
    monkeypatch.setattr(
        progress, "progress_bar", lambda *a, **k: bars.append(make_bar(*a, **k)) or bars[-1]
    )

    def slow(u, v):
        calls.append(time.sleep(1e-5))
        return 1.0

    def interrupt():
        while not (
            bars and bars[-1].desc in ("Distances", "Searching") and 0 < bars[-1].n < bars[-1].total
        ):
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    arguments = {"pairwise": [], "nearest": [1], "within": [0]}[verb]
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(chunkdist, verb)(normal(6000, 2), *arguments, slow, progress=True)
    finally:
        signal.signal(signal.SIGINT, handler)
    for thread in threading.enumerate():
        if thread.name.startswith("chunkdist"):
            thread.join()
    assert len(calls) < 500_000


@pytest.mark.parametrize("threads", [2, 3, 4])
@pytest.mark.parametrize("queries", [9000, 11_000, 15_000, 50_000])
def test_threads_get_as_many_blocks_of_queries_each(queries, threads):
    with dask.config.set(num_workers=threads):
        found = chunkdist.nearest(normal(queries, 20), 1, other=normal(500, 20), chunks="auto")
    assert found.indices.numblocks[0] % threads == 0
