"""Queries and streams are read a batch at a time, and give what the whole table gives."""

import gc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal
from scipy.spatial.distance import cdist, pdist

import chunkdist

X = normal(300, 3)
DISTANCES = cdist(X, X)
NEAREST = DISTANCES.argsort()[:, 1]
IDS = np.array([f"r{n}" for n in range(len(X))])
TABLE = pa.table({"id": IDS, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2]})
SMALL = {"memory": "64kB"}  # An eighth of it does not hold the table.
SOURCES = {
    "polars": lambda table: pl.from_arrow(table).lazy(),
    "dataset": ds.dataset,
    "scanner": lambda table: ds.dataset(table).scanner(batch_size=50),
    "duckdb": duckdb.from_arrow,
    "reader": lambda table: table.to_reader(7),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_each_kind_whole_and_staged(source, tmp_path):
    assert_allclose(chunkdist.condensed(source(TABLE), columns=["c", "a"]), pdist(X[:, ::2]))
    edges = chunkdist.nearest(source(TABLE), 1, label="id", chunks=150, scratch=tmp_path, **SMALL)
    assert len([*tmp_path.glob("*/*")]) > 2
    gc.collect()
    assert_array_equal(edges.compute()["target"], IDS[NEAREST])
    del edges
    gc.collect()
    assert not [*tmp_path.iterdir()]


def test_few_batches_are_in_memory_at_once():
    most, before = 0, pa.total_allocated_bytes()

    def batches():
        nonlocal most
        for n in range(100):
            most = max(most, pa.total_allocated_bytes() - before)
            yield pa.record_batch({"x": pa.repeat(float(n), 10_000)})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"x": "f8"}), batches())
    assert chunkdist.moments(stream, memory="8MB").mean.tolist() == pytest.approx([49.5])
    assert most < 2_000_000  # Of 8 MB in all.


def test_a_stored_job_is_the_same_however_its_stream_was_read(tmp_path):
    frame = pd.DataFrame(X, pd.Index([0, 1, 2] * 100, name="site"), list("abc"))
    out, counts = tmp_path / "counts.parquet", (DISTANCES <= 1).sum(axis=1) - 1
    for options in (SMALL, {}):
        got = chunkdist.count_within(pa.table(frame).to_reader(40), 1, out=out, **options)
        assert got.compute().reset_index().to_numpy().tolist() == [
            *map(list, zip(frame.index, counts))
        ]
    assert [*tmp_path.iterdir()] == [out]


def test_a_null_in_the_last_batch_rounds_no_label():
    ids = [*range(2**60, 2**60 + len(X) - 1), None]
    stream = TABLE.set_column(0, "id", pa.array(ids)).to_reader(7)
    edges = chunkdist.nearest(stream, 1, label="id", chunks=300, **SMALL).compute()
    assert edges["source"].tolist() == [*ids[:-1], pd.NA]


def test_a_stream_that_fails_leaves_nothing_behind(tmp_path):
    def batches():
        yield from TABLE.to_batches(7) * 3
        raise ConnectionError("The server went away.")

    stream = pa.RecordBatchReader.from_batches(TABLE.schema, batches())
    with pytest.raises(ConnectionError, match="went away"):
        chunkdist.outliers(stream, label="id", out=tmp_path / "o.parquet", **SMALL)
    assert not [*tmp_path.iterdir()]
    with pytest.raises(ValueError, match="no rows"):
        chunkdist.outliers(stream, label="id", chunks=5)


def test_a_filtered_dataset_with_folders_as_keys(tmp_path):
    for group in (0, 1):
        (tmp_path / f"g={group}").mkdir()
        pd.DataFrame(X[group::2]).to_parquet(tmp_path / f"g={group}" / "t.parquet")
    dataset = ds.dataset(tmp_path, partitioning="hive").filter(ds.field("g") == 1)
    got = chunkdist.nearest(dataset, 1, by="g")["distance"]
    assert_allclose(got, np.sort(DISTANCES[1::2, 1::2])[:, 1])


def test_only_the_named_columns_are_read():
    frame = pl.DataFrame(
        {"x": [0, 3, 4], "g": [1, 2, 1], "big": pl.Series([1] * 3, dtype=pl.Int128)}
    )
    assert chunkdist.nearest(frame, 1, columns="x", by="g")["distance"].tolist() == [4, 4]
    with pytest.raises(TypeError, match=r"'big' holds Int128.*cast"):
        chunkdist.pairwise(frame.lazy())
    with pytest.raises(ValueError, match="Did you mean 'id'"):
        chunkdist.pairwise(ds.dataset(TABLE), columns="a", label="idd")


def test_tensors_are_lists_and_structs_are_refused():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 1, 3))
    assert_allclose(chunkdist.condensed(pa.table({"t": tensors})), pdist(X))
    for cells in ([{"a": 1}, {"a": 2}], [[[1]], [[2]]], [["a"], ["b"]]):
        with pytest.raises(TypeError, match="'s', with structs"):
            chunkdist.pairwise(pa.table({"x": [0, 1], "s": cells}), "gower")
        with pytest.raises(TypeError, match="no label or key"):
            chunkdist.nearest(pa.table({"x": [0, 1], "s": cells}), 1, by="s")
