"""Labels, column types, alignment and refusals."""

import datetime
import inspect
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, normal, partitioned, table, values
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.containers import frames

X = normal(12, 4)
DISTANCES = cdist(X, X)


def grid(seed=0):
    coords = {"time": pd.date_range("2000", periods=20), "lat": [10, 20, 30], "lon": [1.0, 2, 3, 4]}
    return xr.DataArray(normal(20, 12, seed).reshape(20, 3, 4), coords)


def test_accessor_forwards_with_a_signature():
    df = table(X)
    assert "nan_policy" in inspect.signature(df.dist.pairwise).parameters
    assert "nearest" in dir(df.dist)
    assert "memory :" in df.dist.pairwise.__doc__


def test_accessor_gives_way_to_anything_named_dist():
    df = pd.DataFrame({"dist": [1.0, 2.0]})
    df.dist = df.dist * 2
    assert df["dist"].tolist() == [2, 4]
    assert xr.Dataset({"dist": ("x", [5])}).dist.item() == 5
    assert xr.DataArray([1], {"dist": [7]}).dist.item() == 7
    assert xr.DataArray([1], attrs={"dist": "km"}).dist == "km"


def test_zarr_memmap_masked_and_nested_lists(tmp_path):
    np.save(tmp_path / "x.npy", X)
    stored = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(5, 3))
    assert_allclose(chunkdist.pairwise(stored).compute(), DISTANCES)
    assert_allclose(chunkdist.pairwise(stored, between="columns"), cdist(X.T, X.T))
    assert_allclose(chunkdist.pairwise(np.load(tmp_path / "x.npy", mmap_mode="r")), DISTANCES)
    assert_allclose(chunkdist.pairwise(X.tolist()), DISTANCES)
    masked = np.ma.masked_equal([[0, 0], [3, 4], [9, 1]], 9)
    assert_array_equal(chunkdist.pairwise(masked)[0], [0, 5, np.nan])


def test_every_kind_of_number():
    df = pd.DataFrame(
        {
            "nullable": pd.array([1, 2, None], "Int8"),
            "flag": pd.array([True, False, True], "boolean"),
            "arrow": pd.array([0.5, 1.5, 0], "float32[pyarrow]"),
            "decimal": [Decimal("1.5"), Decimal("2.5"), None],
            "exact": pd.array([Decimal(1), Decimal(2), None], pd.ArrowDtype(pa.decimal128(4, 1))),
            "sparse": pd.arrays.SparseArray([0.0, 1, 0]),
        }
    )
    assert_array_equal(df.dist.pairwise("cityblock").iloc[0], [0, 6, np.nan])


@pytest.mark.parametrize(
    "column",
    [["1", "2"], pd.to_datetime(["2020", "2021"]), pd.Categorical([1, 2]), [1j, 2], [1.5, "2"],
     pd.to_timedelta([1, 2]), pd.array(["1", "2"], "string[pyarrow]")],
)  # fmt: skip
def test_other_columns_are_refused_by_name(column):
    df = pd.DataFrame({"x": [0, 3], "odd": column})
    with pytest.raises(TypeError, match="odd"):
        df.dist.pairwise()
    assert df.dist.pairwise(numeric_only=True).iloc[0, 1] == 3


@pytest.mark.parametrize("kind", ["arrays", "lists", "arrow", "fixed", "parquet", "large"])
def test_embedding_columns(kind, tmp_path, monkeypatch):
    cells = list(X[:, 1:]) if kind != "lists" else X[:, 1:].tolist()
    types = {"arrow": pa.list_(pa.float64()), "fixed": pa.list_(pa.float64(), 3)}
    column = pd.array(cells, pd.ArrowDtype(types[kind])) if kind in types else cells
    df = pd.DataFrame({"first": X[:, 0], "rest": column})
    if kind == "parquet":
        df.to_parquet(tmp_path / "e.parquet", row_group_size=5)
        df = dd.read_parquet(tmp_path / "e.parquet", split_row_groups=True)
    if kind == "large":
        monkeypatch.setattr(frames, "CONVERTED_AT_ONCE", 0)
    both = ["first", "rest"]
    assert_allclose(values(df.dist.pairwise(columns=both)), DISTANCES)
    assert_allclose(values(df.dist.pairwise(other=df[both[::-1]], columns=both)), DISTANCES)
    with pytest.raises(ValueError, match="'first' would be features beside the list"):
        df.dist.pairwise()


def test_missing_ragged_and_text_lists():
    df = pd.DataFrame({"e": [None, [0, 0], [3, 4], [1, None]]}, list("abcd"))
    assert_array_equal(df.dist.pairwise().loc["b"], [np.nan, 0, 5, np.nan])
    with pytest.raises(ValueError, match="3 values in row 'c'"):
        df.assign(e=[[0, 0], [1, 1], [1, 2, 3], [1, 1]]).dist.pairwise()
    with pytest.raises(TypeError, match="'e'"):
        df.assign(e=[[0, 0], [1, 1], ["1", "2"], [1, 1]]).dist.pairwise()


def test_lists_that_dask_turned_into_text():
    with pytest.raises(TypeError, match="convert-string"):
        dd.from_pandas(pd.DataFrame({"e": list(X)})).dist.pairwise()


def test_label_and_columns():
    df = table(X).assign(name=list("abcdefghijkl"), note="text")
    for data in (df, dd.from_pandas(df, npartitions=3)):
        got = computed(data.dist.pairwise(label="name", columns=["f0", "f1"]))
        got = got.to_pandas() if isinstance(got, xr.DataArray) else got
        assert got.loc["a", "c"] == pytest.approx(np.hypot(*(X[0, :2] - X[2, :2])))


def test_an_index_that_restarts_becomes_the_row_number():
    df = partitioned(pd.DataFrame(X), (5, 0, 7)).reset_index(drop=True)
    assert df.dist.pairwise()["row_other"].values.tolist() == list(range(12))
    assert df.dist.nearest(1)["source"].compute().tolist() == list(range(12))


def test_multiindex_labels():
    df = pd.DataFrame(X, pd.MultiIndex.from_product([list("abc"), range(4)], names=["g", "n"]))
    assert df.dist.pairwise().loc[("b", 0), ("a", 1)] == pytest.approx(DISTANCES[4, 1])
    lazy = df.dist.pairwise(chunks=5).sel(g="b", n=0).sel(g_other="a", n_other=1)
    assert float(lazy) == pytest.approx(DISTANCES[4, 1])
    assert computed(df.dist.nearest(1, chunks=5))["source"].tolist() == df.index.tolist()


def test_one_sample_as_other():
    df = table(X)
    got = df.dist.pairwise(other=df.iloc[3, ::-1])
    assert got.columns.tolist() == [df.index[3]]
    assert_allclose(got.iloc[:, 0], DISTANCES[3])
    assert_allclose(chunkdist.pairwise(X, other=X[3])[:, 0], DISTANCES[3])
    for data in (df, dd.from_pandas(df, npartitions=2)):
        got = data.dist.pairwise("pearson", between="columns", other=df["f1"][::-1])
        assert_allclose(values(got)[:, 0], df.corrwith(df["f1"]))


def test_labelled_parameters_align_by_name():
    df, w = table(X), np.array([1.0, 2, 0, 4])
    named = pd.Series(w, df.columns)[::-1]
    for given in (named, named.to_dict()):
        assert_allclose(df.dist.pairwise(w=given), cdist(X, X, w=w))
    assert_allclose(df.dist.pairwise("seuclidean", V=named + 1), cdist(X, X, "seuclidean", V=w + 1))
    inverse = pd.DataFrame(np.linalg.inv(df.cov()), df.columns, df.columns)
    got = df.dist.pairwise("mahalanobis", VI=inverse.iloc[::-1, [1, 0, 3, 2]])
    assert_allclose(got, cdist(X, X, "mahalanobis", VI=inverse))


@pytest.mark.parametrize("chunks", [None, {"time": 7, "lat": 2, "lon": 3}])
def test_grids(chunks):
    field = grid() if chunks is None else grid().chunk(chunks)
    cells = grid().values.reshape(20, 12)
    got = field.dist.pairwise("pearson", dim="time", chunks=chunks and 3)
    assert (got.name, got.dims) == ("similarity", ("lat", "lon", "lat_other", "lon_other"))
    assert_allclose(got.values.reshape(12, 12), np.corrcoef(cells.T), atol=1e-13)
    one = field.dist.pairwise("pearson", dim="time", other=field.sel(lat=20, lon=2))
    assert_allclose(one, got.sel(lat_other=20, lon_other=2), atol=1e-13)
    area = np.cos(np.radians(field["lat"]))
    flipped = field.transpose("lon", "time", "lat").sortby("lat", ascending=False)
    got = field.dist.pairwise(dim=["lat", "lon"], w=area[::-1], other=flipped)
    assert_allclose(got, cdist(cells, cells, w=np.repeat(area.values, 4)))
    got = field.dist.paired("correlation", other=grid(1), dim="time")
    assert_allclose(got, 1 - xr.corr(grid(), grid(1), "time"))


def test_paired_grids_in_another_order_of_dimensions():
    field = xr.DataArray(normal(9, 5).reshape(3, 3, 5), dims=("y", "x", "t"))
    assert not field.dist.paired(other=field.transpose("x", "t", "y"), dim="t").any()


def test_datasets():
    data = xr.Dataset({"a": grid(), "b": grid(1)})
    stacked = np.hstack([data[name].values.reshape(20, 12).T for name in "ab"])
    got = data.dist.pairwise(dim="time", other=data[["b", "a"]], w={"b": 2, "a": 1})
    assert_allclose(got.values.reshape(12, 12), cdist(stacked, stacked, w=[1] * 20 + [2] * 20))
    sites = xr.Dataset.from_dataframe(table(X).assign(kind=list("ab") * 6))
    assert_allclose(sites.dist.pairwise(numeric_only=True), DISTANCES)
    assert_allclose(sites.dist.pairwise("gower"), sites.to_dataframe().dist.pairwise("gower"))
    assert sites.dist.moments(numeric_only=True).mean.sel(variable="f1") == pytest.approx(
        X[:, 1].mean()
    )


def test_gower_on_every_kind_of_column():
    df = pd.DataFrame(
        {
            "number": [0.0, 1, 4],
            "text": ["a", "b", None],
            "flag": [True, True, False],
            "day": [datetime.date(2020, 1, day) for day in (1, 2, 9)],
            "time": pd.to_datetime(["2020-01-01", None, "2020-01-03"], utc=True),
            "size": pd.Categorical(["S", "M", "L"], ["S", "M", "L"], ordered=True),
            "colour": pd.Categorical(["red", "red", "blue"]),
        }
    )
    expected = [0, (1 / 4 + 1 + 0 + 1 / 8 + 1 / 2 + 0) / 6, 1]
    assert_allclose(df.dist.pairwise("gower").iloc[0], expected)
    assert_allclose(df.dist.pairwise("gower", other=df.iloc[0]).iloc[:, 0], expected)
    lazy = dd.from_pandas(df.drop(columns="day"), npartitions=3)
    assert_allclose(lazy.dist.pairwise("gower"), df.drop(columns="day").dist.pairwise("gower"))
    fitted, new = df.dist.fit("gower"), df[:2].astype({"size": str, "colour": str})
    assert new.dist.pairwise(fitted).iloc[0, 1] == pytest.approx(expected[1])


@pytest.mark.parametrize("names", [("lng", "lat"), ("pickup_longitude", "pickupLatitude")])
def test_haversine_columns_by_name(names):
    df = pd.DataFrame([[100.0, 0], [190, 0]], columns=names)
    assert df.dist.pairwise("haversine").iloc[0, 1] == pytest.approx(np.pi / 2 * 6371.0088)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "Mahalanobs"}, "Did you mean 'mahalanobis'"),
        ({"metric": X}, "other="),
        ({"weights": 1}, "no option 'weights'"),
        ({"vi": 1}, "Did you mean VI="),
        ({"p": 3}, "euclidean has no parameter p=.*minkowski"),
        ({"metric": "minkowski", "p": 0.5}, "p=0.5"),
        ({"metric": "minkowski", "p": np.nan}, "p=nan"),
        ({"w": [1, 1, -2, 1]}, "-2.0 for feature 'f2'"),
        ({"w": [1, 1]}, r"shape \(2,\).*4 features"),
        ({"w": [0] * 4}, "zero"),
        ({"w": {"f0": 1, "f1": 1, "f2": 1, "g": 1}}, "only w has 'g'.*'f3'"),
        ({"metric": "seuclidean", "V": [1, 0, 1, 1]}, "'f1'.*positive"),
        ({"metric": "mahalanobis", "VI": -np.eye(4)}, "positive semi-definite"),
        ({"metric": "mahalanobis", "nan_policy": "omit"}, "omit"),
        ({"metric": "jensenshannon"}, "column 'f1', row 'row 00000'"),
        ({"metric": "haversine"}, "2 features"),
        ({"other": table(X).rename(columns={"f3": "g"})}, "only other has 'g'"),
        ({"other": X[:, :3]}, "3 features"),
        ({"other": table(X)[:0]}, "other has no rows"),
        ({"columns": ["f00"]}, "Did you mean 'f0'"),
        ({"label": "nobody"}, "'nobody'"),
        ({"between": "cols"}, "'cols'"),
        ({"nan_policy": "drop"}, "'drop'"),
        ({"min_periods": 2}, "omit"),
        ({"dtype": int}, "float32"),
        ({"chunks": 0}, "chunks=0"),
        ({"memory": "plenty"}, "'plenty'"),
        ({"dim": "time"}, "dim="),
        ({"out": "d.csv"}, r"\.zarr"),
    ],
)
def test_refusals_come_at_the_call_and_name_the_cause(options, message):
    for data in (table(X), dd.from_pandas(table(X), npartitions=2)):
        with pytest.raises((ValueError, TypeError), match=message):
            data.dist.pairwise(**options)


def test_refusals_that_depend_on_the_values():
    df = table(X)
    df.iloc[7, 2] = np.inf
    lazy = dd.from_pandas(df, npartitions=3)
    with pytest.raises(ValueError, match="row 'row 00007', column 'f2'"):
        lazy.dist.pairwise(nan_policy="raise")
    with pytest.raises(ValueError, match="no rows"):
        lazy[lazy["f0"] > 99].dist.pairwise()
    with pytest.raises(ValueError, match="no complete row"):
        lazy.assign(
            a=lazy["f0"].where(lazy["f0"] > 0), b=lazy["f0"].where(lazy["f0"] <= 0)
        ).dist.pairwise("seuclidean")
    with pytest.raises(ValueError, match="only data has 'row 00005'"):
        df.dist.paired(other=df[:5])
    with pytest.raises(ValueError, match="12 rows and other has 5"):
        df.dist.paired(other=df[:5].to_numpy())
    with pytest.raises(ValueError, match="'lat'"):
        pd.DataFrame({"lon": [0, 1], "lat": [0, 91]}).dist.pairwise("haversine")
    with pytest.raises(MemoryError, match="whole vectors"):
        chunkdist.pairwise(normal(2, 100_000), "spearman", memory="1MB")
