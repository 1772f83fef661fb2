"""``include=``, and labels that are given one by one."""

import datetime

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from samples import computed, normal, partitioned, table
from scipy import sparse

import chunkdist

X, N = normal(60, 2), np.arange(60)
EXTRAS = pd.DataFrame(
    {
        "price": N * 2**55 + 1,
        "stock": pd.array(np.where(N % 5, N, None), "Int32"),
        "day": pd.date_range("2024-01-01", periods=60, tz="Europe/Oslo"),
        "size": pd.Categorical.from_codes(N % 3, ["S", "M", "L"], ordered=True),
        "name": pd.array([f"shop {n}" for n in N], "string"),
    }
)
SHOPS = pd.concat([table(X).reset_index(drop=True), EXTRAS], axis=1)
PLAIN = chunkdist.nearest(SHOPS[["f0", "f1"]], 2)


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("memory", [None, "5kB"])
def test_columns_keep_their_types(tmp_path, is_stored, memory):
    data = partitioned(SHOPS, [25, 0, 35]) if memory else SHOPS
    out = tmp_path / "n.parquet" if is_stored else None
    found = computed(data.dist.nearest(2, include=[*EXTRAS], memory=memory, out=out))
    expected = pd.concat([PLAIN, EXTRAS.take(PLAIN["j"]).reset_index(drop=True)], axis=1)
    assert_frame_equal(found.reset_index(drop=True), expected)


def test_stored_blocks_without_any_pair(tmp_path):
    options = {"include": [*EXTRAS], "chunks": 5, "out": tmp_path / "w.parquet"}
    expected = SHOPS.dist.within(0.1, include=[*EXTRAS])
    assert_frame_equal(SHOPS.dist.within(0.1, **options).compute().reset_index(drop=True), expected)
    assert_frame_equal(pd.read_parquet(options["out"]), expected)


def test_after_a_shuffle_and_by_group():
    lazy = dd.from_pandas(SHOPS.assign(kind=N % 2), npartitions=3).shuffle("name")
    options = {"columns": ["f0", "f1"], "label": "name", "by": "kind", "include": "price"}
    found = lazy.dist.within(0.4, **options).compute()
    assert (
        len(found)
        and found["price"].tolist() == EXTRAS.set_index("name")["price"][found["target"]].tolist()
    )


def test_a_column_is_a_feature_only_if_listed_and_may_have_an_edges_name():
    df = pd.DataFrame({"x": [0, 1, 3], "distance": [0, 9, 0]})
    assert df.dist.nearest(1, include="distance")["distance_other"].tolist() == [9, 0, 9]
    assert df.dist.nearest(1, include="distance", columns=[*df])["j"].tolist() == [2, 0, 0]


def test_other_kinds_of_input(tmp_path):
    days = [datetime.date(2024, 1, 1 + n % 9) for n in N]
    corpus = pa.table({"f0": X[:, 0], "f1": X[:, 1], "day": days, "tags": [[n, 1] for n in N]})
    found = chunkdist.match(
        X[::-1], other=corpus, include=["day", "tags"], out=tmp_path / "m.parquet"
    )
    found = found.compute()
    assert [*found["day"].dt.date] == days[::-1] and [tags[0] for tags in found["tags"]] == [
        *N[::-1]
    ]
    objects = pd.DataFrame({"x": [0, 1], "tags": [[1], [2, 3]], "any": [1, "a"]})
    found = objects.dist.nearest(1, include=["tags", "any"], out=tmp_path / "o.parquet").compute()
    assert [*map(list, found["tags"])] == [[2, 3], [1]] and [*found["any"]] == ["a", "1"]
    grid = xr.Dataset({"v": (("site", "band"), X), "depth": ("site", N * 2.0)})
    edges = grid.dist.within(0.3, dim="band", include="depth")
    assert len(edges) and (edges["depth"] == 2 * edges["j"]).all()


def test_a_changed_column_is_another_job(tmp_path):
    options = {"columns": ["f0", "f1"], "include": "price", "out": tmp_path / "n.parquet"}
    SHOPS.dist.nearest(1, **options)
    assert len(partitioned(SHOPS, [7, 53]).dist.nearest(1, **options)) == 60
    with pytest.raises(FileExistsError):
        SHOPS.assign(price=EXTRAS["price"].to_numpy()[::-1]).dist.nearest(1, **options)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, da.from_array, table])
def test_labels_one_by_one(wrap):
    names = EXTRAS["name"].tolist()
    found = computed(
        chunkdist.nearest(wrap(X[:5]), 1, other=wrap(X), label=range(5, 10), other_label=names)
    )
    assert found["source"].tolist() == [5, 6, 7, 8, 9] and found["target"].tolist() == names[:5]


def test_labels_on_other_results_and_an_index():
    names = pd.Index(EXTRAS["name"])
    assert chunkdist.pairwise(X, label=names).index.equals(names)
    assert chunkdist.count_within(X, 1, label=names).index.equals(names)
    index = chunkdist.index(X, label=names)
    assert index.labels.equals(names) and index.nearest(X[7], 1)["target"].tolist() == ["shop 7"]
    assert chunkdist.index(X).labels.equals(pd.RangeIndex(60))


def test_a_series_of_labels_goes_by_its_index():
    df = table(X)
    found = df.dist.nearest(1, label=pd.Series(N, df.index)[::-1])
    assert (found["source"] == found["i"]).all()


@pytest.mark.parametrize("labels", [[3, 2, 0, 1], [*"abcd"]])
def test_a_plain_series_of_keys_goes_by_position_beside_labels(labels):
    found = chunkdist.nearest(np.arange(4.0)[:, None], 1, label=labels, by=pd.Series([0, 1, 1, 0]))
    assert found["j"].tolist() == [3, 2, 1, 0]
    found = chunkdist.nearest(np.arange(4.0)[:, None], 1, label=labels, by=pd.Series([0, 1, 0, 1]))
    assert found["j"].tolist() == [2, 3, 0, 1]


def test_refusals():
    with pytest.raises(ValueError, match="label= has the length 2"):
        chunkdist.nearest(X, 1, label=["a", "b"])
    with pytest.raises(ValueError, match="include= names columns of a table"):
        chunkdist.nearest(X, 1, include="price")
    with pytest.raises(ValueError, match="Did you mean 'price'"):
        SHOPS.dist.nearest(1, columns=["f0"], include="prize")
