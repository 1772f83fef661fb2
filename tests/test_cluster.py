"""The same calls on a cluster of worker processes."""

import os
import pickle
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, table
from scipy.spatial.distance import cdist, pdist, squareform

import chunkdist


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client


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


def test_work_runs_on_workers_with_a_metric_defined_here(client):
    x = normal(20, 3)
    where = chunkdist.pairwise(x, lambda u, v: os.getpid(), chunks=5).compute()
    assert set(where.flat) <= set(client.run(os.getpid).values())
    own = chunkdist.Metric("own", lambda u, v: np.abs(u - v), symmetric=True)
    assert_allclose(chunkdist.pairwise(x, own, chunks=5), cdist(x, x, "cityblock"))


def test_large_input_stays_out_of_the_graph(client, tmp_path):
    df = table(normal(200_000, 8))
    df.to_parquet(tmp_path / "t.parquet")
    for data in (df, dd.read_parquet(tmp_path / "t.parquet")):
        lazy = chunkdist.nearest(df[:3], 1, other=data, chunks="auto", scratch=tmp_path)
        assert len(pickle.dumps(dict(lazy.__dask_graph__()))) < df.to_numpy().nbytes / 3
        assert lazy.compute()["target"].tolist() == df.index[:3].tolist()


def test_a_worker_killed_mid_job(client, tmp_path):
    marker = str(tmp_path / "killed")

    def fatal(u, v):
        if u[0] == 17 and not os.path.exists(marker):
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
