"""The same calls on a cluster of worker processes."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose, assert_array_equal
from samples import LOOPBACK, normal, table
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, pdist, squareform

import chunkdist
from chunkdist.runtime.budget import Budget
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call
from chunkdist.storage import scratch


def wait_until(condition):
    for _ in range(600):
        gc.collect()
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("It never happened.")


@pytest.mark.parametrize("memory", [None, "40kB"])
def test_every_verb(client, memory, capsys):
    df = table(normal(300, 4))
    lazy = dd.from_pandas(df, npartitions=5).shuffle("f0")
    got = lazy.dist.pairwise("mahalanobis", memory=memory, progress=True)
    assert "Reading: 100%" in capsys.readouterr().err
    assert_allclose(got, squareform(pdist(df.loc[got["id"].values], "mahalanobis")), rtol=1e-10)
    edges = lazy.dist.nearest(2, memory=memory).compute()
    assert {*zip(edges["source"], edges["target"])} == {
        *zip(*df.dist.nearest(2)[["source", "target"]].T.values)
    }
    scores = lazy.dist.outliers(memory=memory).compute().loc[df.index]
    assert_allclose(scores["distance"], df.dist.outliers()["distance"])
    array = da.from_array(df.to_numpy(), (70, 3))
    assert_allclose(chunkdist.condensed(array, memory=memory), pdist(df))
    assert_allclose(chunkdist.paired(array, other=array + 1, memory=memory), 2)
    assert_array_equal(
        chunkdist.graph(array, k=3, memory=memory).indices, chunkdist.graph(df, k=3).indices
    )


@pytest.mark.parametrize("memory", [None, "220kB"])
def test_groups_cells_and_summaries(client, memory, tmp_path):
    df = table(normal(900, 2)).assign(g=np.arange(900) % 7)
    lazy, plain = dd.from_pandas(df, npartitions=4), {"columns": ["f0", "f1"]}
    for verb, arguments, options in [
        ("nearest", [2], {"by": "g"}),
        ("nearest", [2], plain),
        ("within", [0.1], {"exclude": "g"}),
        ("count_within", [0.3], {"by": "g"}),
        ("clusters", [0.1], {"min_samples": 3, **plain}),
        ("silhouette", ["g"], {}),
        ("outliers", [], {"by": "g"}),
    ]:
        expected = pd.DataFrame(getattr(df.dist, verb)(*arguments, **options))
        got = getattr(lazy.dist, verb)(*arguments, memory=memory, scratch=tmp_path, **options)
        numbers = expected.select_dtypes("number").columns
        assert_allclose(pd.DataFrame(got.compute())[numbers], expected[numbers], atol=1e-12)
    stored = lazy.dist.nearest(2, by="g", memory=memory, out=tmp_path / "n.parquet").compute()
    assert stored["target"].tolist() == df.dist.nearest(2, by="g")["target"].tolist()
    found = df.dist.index(**plain).nearest(lazy, 1, memory=memory).compute()
    assert found["j"].tolist() == list(range(900))


def test_scratch_goes_when_its_result_is_collected_on_the_client_s_own_thread(client, tmp_path):
    results = [chunkdist.nearest(normal(3000, 4), 1, chunks=1500, memory="400kB", scratch=tmp_path)]
    assert list(tmp_path.iterdir())

    async def drop():
        results.clear()
        gc.collect()

    client.sync(drop)
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_sparse_rows(client, tmp_path):
    x = normal(200, 30) * (normal(200, 30, 1) > 1)
    expected = chunkdist.nearest(csr_array(x), 2).indices  # The workers then find it compiled.
    for data in (csr_array(x), da.from_array(x, (150, 20)).map_blocks(csr_array)):
        found = chunkdist.nearest(data, 2, chunks=120, memory="150kB", scratch=tmp_path)
        assert_array_equal(found.indices.compute(), expected)


def test_work_runs_on_workers_with_a_metric_defined_here(client):
    x = normal(20, 3)
    where = chunkdist.pairwise(x, lambda u, v: os.getpid(), chunks=5).compute()
    assert set(where.flat) <= set(client.run(os.getpid).values())
    own = chunkdist.Metric("own", lambda u, v: np.abs(u - v), symmetric=True)
    assert_allclose(chunkdist.pairwise(x, own, chunks=5), cdist(x, x, "cityblock"))


def test_workers_read_a_stream_that_the_caller_staged(client, tmp_path):
    stream = pa.table(table(x := normal(400, 3))).to_reader(7)
    matrix = chunkdist.pairwise(stream, chunks=200, memory="64kB", scratch=tmp_path)
    assert len([*tmp_path.glob("*/*")]) > 2
    assert_allclose(matrix, cdist(x, x), atol=1e-7)


def test_large_input_stays_out_of_the_graph(client, tmp_path):
    df = table(normal(200_000, 8))
    df.to_parquet(tmp_path / "t.parquet")
    for data in (df, dd.read_parquet(tmp_path / "t.parquet")):
        lazy = chunkdist.nearest(df[:3], 1, other=data, chunks="auto", scratch=tmp_path)
        assert len(pickle.dumps(dict(lazy.__dask_graph__()))) < df.to_numpy().nbytes / 3
        assert lazy.compute()["target"].tolist() == df.index[:3].tolist()


def test_a_worker_killed_mid_job(client, tmp_path):
    marker, caller = str(tmp_path / "killed"), os.getpid()

    def fatal(u, v):
        if u[0] == 17 and os.getpid() != caller and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return abs(u[0] - v[0])

    df = dd.from_pandas(pd.DataFrame({"x": np.arange(40.0)}), npartitions=4).shuffle("x")
    df.dist.pairwise(fatal, out=tmp_path / "d.zarr", chunks=8)
    got = xr.open_zarr(tmp_path / "d.zarr")["distance"]
    assert os.path.exists(marker)
    assert_array_equal(got, abs(got["row"] - got["row_other"]))
    client.wait_for_workers(2)


def test_places_that_workers_cannot_see_are_refused(client):
    # Each process has a memory file system of its own.
    x = da.ones((900, 3), chunks=100)
    with pytest.raises(ValueError, match=r"cannot see.*out="):
        chunkdist.pairwise(x, out="memory://private/d.zarr")
    with pytest.raises(ValueError, match=r"cannot see.*scratch="):
        chunkdist.pairwise(x, scratch="memory://private", memory="20kB")


def test_workers_write_to_an_object_store(client, s3):
    (bucket, options), df = s3, table(normal(200, 3))
    remote = {"storage_options": options, "memory": "20kB", "chunks": 100}
    got = dd.from_pandas(df, npartitions=3).dist.pairwise(out=f"{bucket}/workers.zarr", **remote)
    assert_allclose(got, cdist(df, df))


X = normal(40, 3)
PERSISTED = {
    "frame": lambda client: dd.from_pandas(table(X), npartitions=2).persist(),
    "shuffle": lambda client: (
        dd.from_pandas(table(X).reset_index(), npartitions=3).set_index("id").persist()
    ),
    "array": lambda client: da.from_array(X, (20, 2)).persist(),
    "expression": lambda client: da.from_array(X / 2, (20, -1)).persist() * 2,
    "xarray": lambda client: xr.DataArray(da.from_array(X, (20, -1))).persist(),
    "frame of futures": lambda client: dd.from_delayed(
        client.scatter([table(X)]), meta=table(X)[:0]
    ),
    "array of futures": lambda client: da.from_delayed(
        dask.delayed(client.scatter(X, hash=False)), X.shape, float
    ),
}


@pytest.mark.parametrize("memory", [None, "2kB"])
@pytest.mark.parametrize("make", PERSISTED.values(), ids=PERSISTED)
def test_persisted_input_that_the_caller_has_dropped(client, make, memory):
    lazy = chunkdist.pairwise(make(client), other=X[:2], memory=memory)
    gc.collect()
    client.submit(int, pure=False).result()  # By now the scheduler has heard of what was dropped.
    assert_allclose(lazy.compute(), cdist(X, X[:2]))


@pytest.mark.parametrize("method", ["p2p", "tasks", "disk"])
def test_a_shuffle_is_told_from_steps_that_keep_their_order(client, method):
    df = dd.from_pandas(table(X).reset_index(drop=True), npartitions=4)
    running = df.cumsum().repartition(npartitions=3)
    assert_allclose(
        running.dist.paired(other=running * 2).compute(), np.linalg.norm(X.cumsum(0), axis=1)
    )
    with dask.config.set(scheduler="threads" if method == "disk" else client):
        mixed = df.shuffle("f0", shuffle_method=method, ignore_index=True).reset_index(drop=True)
        with pytest.raises(ValueError, match="persist"):
            mixed.dist.paired(other=mixed * 2)
        fixed = mixed.persist()
        assert not fixed.dist.paired(other=fixed * 1).compute().any()


@pytest.mark.parametrize("memory", [None, "4kB"])
def test_an_open_hdf5_file(client, tmp_path, memory):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        lazy = chunkdist.pairwise(file.create_dataset("x", data=X), memory=memory, chunks=20)
    assert_allclose(lazy.compute(), cdist(X, X))


def test_a_write_that_is_tried_again_loses_no_pairs(client, tmp_path):
    def fail_now_and_then():
        from chunkdist.storage.writer import HashingStream

        write, failures = HashingStream.write, [1, 1]

        def flaky(stream, content):
            if len(content) > 1000 and failures and failures.pop():
                raise OSError("A passing error")
            return write(stream, content)

        HashingStream.write = flaky

    x = normal(400, 2)
    client.run(fail_now_and_then)
    with dask.annotate(retries=5):
        chunkdist.within(x, 2, out=tmp_path / "w.parquet", memory="5MB")
    assert len(pd.read_parquet(tmp_path / "w.parquet")) == (pdist(x) <= 2).sum()


def test_ctrl_c_ends_the_tasks_on_workers(client, tmp_path):
    started = tmp_path / "started"

    def slow(u, v):
        with suppress(ValueError):  # Only on a worker.
            get_worker()
            started.touch()
            time.sleep(0.05)
        return 1.0

    def interrupt():
        wait_until(started.exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            chunkdist.pairwise(normal(400, 2), slow, out=tmp_path / "d.zarr")
    finally:
        signal.signal(signal.SIGINT, handler)
    wait_until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_threads).values()))


def test_scratch_outlives_a_result_that_was_persisted_and_dropped(client, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "POLL_SECONDS", 0.05)
    x = normal(900, 3)
    kept = chunkdist.pairwise(
        da.from_array(x, (100, 3)), memory="20kB", chunks=450, scratch=tmp_path
    ).persist()
    gc.collect()
    assert_allclose(kept.compute(), cdist(x, x))
    assert os.listdir(tmp_path)
    del kept
    wait_until(lambda: not os.listdir(tmp_path))


def test_a_cluster_without_workers_is_waited_for_and_waves_grow(caplog):
    with (
        LocalCluster(
            n_workers=0, threads_per_worker=3, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=10_000)
        budget = Budget.of_scheduler(None)
        assert "Waiting for a worker" in caplog.text
        assert budget.threads == 3
        waves = Runner(budget, False).waves((Call(int) for _ in range(99)), 2)
        assert len(next(waves)) == 6
        cluster.adapt(minimum=2, maximum=2, interval="50ms")
        client.wait_for_workers(2)
        assert len(next(waves)) == 12


def test_the_processes_scheduler(tmp_path):
    with dask.config.set(scheduler="processes", num_workers=1):
        chunkdist.within(X, 2, out=tmp_path / "w.parquet", chunks=20, progress=True)
    assert len(pd.read_parquet(tmp_path / "w.parquet")) == (pdist(X) <= 2).sum()


def test_array_query_planning_is_refused_by_name():
    code = "import chunkdist, dask.array as da; chunkdist.pairwise(da.ones((3, 2)))"
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert "'array.query-planning'" in done.stderr.splitlines()[-1]
