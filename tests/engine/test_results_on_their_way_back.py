"""Results that are computed in another order, or are too many for a task, and then stored."""

import tracemalloc
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from samples import normal, partitioned, table
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen

import chunkdist
from chunkdist.rows import shuffle
from chunkdist.storage.scratch import StagedTable

X = normal(300, 3)


def with_hubs(queries, hubs, city):
    rng = np.random.default_rng(0)
    x = rng.random((queries, 2)) + 5
    x[rng.permutation(queries)[:hubs]] = 0
    return x, 0.01 * rng.random((city, 2))


@pytest.mark.parametrize("has_groups", [False, True])
def test_a_stored_within_bounds_what_a_task_holds(tmp_path, has_groups):
    x, city = with_hubs(3000, 40, 20_000)  # The pairs alone take 19 MB.
    options = {"by": (np.zeros(3000), np.zeros(20_000))} if has_groups else {}
    chunkdist.within(x[:99], 9, other=city[:9999], out=tmp_path / "compiles.parquet")
    tracemalloc.start()
    found = chunkdist.within(
        x, 0.1, other=city, out=tmp_path / "w.parquet", memory="16MB", **options
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6
    assert found.map_partitions(len).compute().max() == 20_000
    assert_array_equal(found["i"].compute(), np.repeat(np.flatnonzero(x[:, 0] == 0), 20_000))


@pytest.mark.parametrize("hubs_are_queries", [False, True])
def test_a_lazy_within_notices_a_few_rows_with_very_many_pairs(hubs_are_queries):
    x, city = with_hubs(3000, 40, 20_000)
    queries, corpus = (x, city) if hubs_are_queries else (city, x)
    found = chunkdist.within(queries, 0.1, other=corpus, chunks="auto", memory="100MB")
    lengths = found.map_partitions(len).compute()
    assert lengths.sum() == 800_000 and lengths.max() < 250_000


def test_many_buckets_are_reached_in_several_levels(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "FAN_OUT", 3)
    df = table(X).assign(g=np.arange(300) % 40)
    full = chosen(cdist(X, X), np.equal.outer(*[df["g"].values] * 2), True)
    assert_nearest(df.dist.nearest(3, by="g", out=tmp_path / "n.parquet", memory="60kB"), full, 3)
    assert_within(df.dist.within(9, by="g", chunks="auto", memory="60kB"), full, 9, True)


def test_reads_grow_in_step_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "FAN_OUT", 6)
    reads, read = [], StagedTable.read
    monkeypatch.setattr(StagedTable, "read", lambda table: reads.append(1) or read(table))
    counts = []
    for rows in (2000, 8000):
        keys = np.random.default_rng(0).integers(0, rows // 10, rows)
        chunkdist.nearest(
            normal(rows, 3), 1, by=keys, chunks="auto", memory="400kB"
        ).indices.compute()
        counts.append(len(reads) - sum(counts))
    assert counts[1] < 8 * counts[0]  # With one level, it would be 16 times as many.


@pytest.mark.parametrize("by", [None, "g"])
def test_labels_of_another_width_resume_to_one_schema(tmp_path, disk_fills, by):
    df, out = pd.DataFrame(X).assign(g=np.arange(300) % 5), tmp_path / "n.parquet"
    disk_fills(2)
    with pytest.raises(OSError, match="No space"):
        df.set_axis(np.arange(7, 307, dtype="int32")).dist.nearest(2, by=by, out=out, chunks=50)
    disk_fills(None)
    found = df.set_axis(np.arange(7, 307)).dist.nearest(2, by=by, out=out).compute()
    assert len({pq.read_schema(part).to_string() for part in out.glob("part-*")}) == 1
    assert_array_equal(found["target"], found["j"] + 7)


@pytest.mark.parametrize("first_is_staged", [False, True])
def test_a_sorted_search_resumes_wherever_its_labels_are(tmp_path, disk_fills, first_is_staged):
    df, out = table(X).assign(g=np.arange(300) % 5), tmp_path / "n.parquet"
    first, second = (dd.from_pandas(df, 3), df)[:: 1 if first_is_staged else -1]
    disk_fills(1)
    with pytest.raises(OSError, match="No space"):
        first.dist.nearest(2, by="g", out=out, memory="40kB")
    disk_fills(None)
    found = second.dist.nearest(2, by="g", out=out, memory="40kB").compute()
    assert len(found) == 600 and found["target"].tolist() == df.index[found["j"]].tolist()


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([f"r{n}" for n in range(300)], dtype=object),
        pd.Index(range(1000, 1300), dtype=object),
        pd.CategoricalIndex([f"r{n}" for n in range(300)]),
        pd.date_range("2020", periods=300, tz="Europe/Oslo"),
        pd.Index(pd.date_range("2020", periods=300).date),
        pd.Index([Decimal(n) for n in range(300)]),
    ],
    ids=["text", "integers", "categories", "times", "dates", "decimals"],
)
@pytest.mark.parametrize("memory", ["20kB", None])
def test_staged_labels_of_any_type_in_a_lazy_table(labels, by, memory):
    df = pd.DataFrame(X[:, :2], labels).assign(g=np.arange(300) % 5)
    with dask.config.set({"dataframe.convert-string": False}):
        corpus = partitioned(df, (100, 200))
    found = df[:9].dist.nearest(1, other=corpus, by=by, memory=memory).compute()
    assert [*map(str, found["target"])] == [*map(str, labels[:9])]
