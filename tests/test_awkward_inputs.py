"""Inputs that are easy to misread: odd names, odd types, and dask's rearrangements."""

import datetime
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, partitioned, table, values
from scipy.spatial.distance import cdist, pdist, squareform

import chunkdist
from chunkdist.sklearn import NeighborsTransformer

X = normal(12, 3)
DF = table(X)
CLOSEST = np.argsort(cdist(X, X))[:, 1:3]
SCALE = 1


def test_a_name_that_stands_for_several_columns():
    grouped = DF.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]), axis=1)
    repeated = DF.set_axis(list("aab"), axis=1)
    for df in (grouped, repeated, dd.from_pandas(repeated, npartitions=2)):
        assert_allclose(df.dist.condensed(columns=["a"]), pdist(X[:, :2]))
    with pytest.raises(ValueError, match="names 2 columns"):
        repeated.dist.pairwise(label="a")


def test_gower_compares_values_and_not_their_types():
    df = pd.DataFrame({"a": pd.Categorical([1, None, 1, 2])})
    assert_array_equal(
        dd.from_pandas(df, npartitions=2).dist.pairwise("gower")[0], [0, np.nan, 0, 1]
    )
    assert pd.DataFrame({"a": [1, "1", 1.0]}).dist.pairwise("gower").iloc[0].tolist() == [0, 1, 0]


def test_gower_keeps_the_order_of_categories_in_every_container():
    df = pd.DataFrame({"o": pd.Categorical(["lo", "mid", "hi"], ["lo", "mid", "hi"], ordered=True)})
    arrow = pa.Table.from_pandas(df).to_pandas(types_mapper=pd.ArrowDtype)
    for data in (df, df.to_xarray(), arrow):
        assert_allclose(data.dist.condensed("gower"), [0.5, 1, 0.5])
    found = pd.DataFrame({"o": ["lo"]}).dist.nearest(3, "gower", other=df)
    assert found["distance"].tolist() == [0, 0.5, 1]


def test_two_sides_of_one_shuffle_are_matched_or_refused():
    df = dd.from_pandas(DF.reset_index(), npartitions=4)
    merged = df[["id", "f0"]].merge(df[["id", "f1"]], on="id", broadcast=False)
    with pytest.raises(ValueError, match="persist"):
        merged[["f0", "f1"]].dist.pairwise("pearson", between="columns", other=merged["f0"])
    fixed = merged.persist()
    assert_array_equal(fixed[["f0"]].dist.paired(other=fixed[["f0"]]).compute(), np.zeros(12))
    centred = df[["f0"]] - df[["f0"]].mean()
    assert_array_equal(centred.dist.paired(other=centred).compute(), np.zeros(12))


def test_row_numbers_of_files_that_dask_joins(tmp_path):
    for number in range(3):
        table(normal(20, 8, number)).to_parquet(tmp_path / f"{number}.parquet", index=False)
    got = dd.read_parquet(tmp_path)[["f0", "f1"]].fillna(0).dist.pairwise()
    assert got["row"].values.tolist() == list(range(60))


def test_jobs_that_differ_only_in_row_order_or_a_global(tmp_path, monkeypatch):
    df = dd.from_pandas(DF, npartitions=3)
    df.sort_values("f0").reset_index(drop=True).dist.pairwise(out=tmp_path / "d.zarr")
    with pytest.raises(FileExistsError):
        df.sort_values("f1").reset_index(drop=True).dist.pairwise(out=tmp_path / "d.zarr")

    def scaled(u, v):
        return sum(SCALE * abs(a - b) for a, b in zip(u, v))

    DF.dist.pairwise(scaled, out=tmp_path / "f.zarr")
    monkeypatch.setitem(globals(), "SCALE", 2)
    with pytest.raises(FileExistsError):
        DF.dist.pairwise(scaled, out=tmp_path / "f.zarr")


@pytest.mark.parametrize("names", [("lons", "lats"), ("XLONG", "XLAT"), ("reclong", "reclat")])
def test_haversine_takes_an_array_in_the_order_of_the_named_side(names):
    df = pd.DataFrame([[120.0, 2], [121, 2]], columns=names)
    apart = 2 * 6371.0088 * np.arcsin(np.cos(np.radians(2)) * np.sin(np.radians(0.5)))
    expected = [[0, apart], [apart, 0]]
    for data, other in [(df, df.to_numpy()), (df.to_numpy(), df)]:
        with pytest.warns(UserWarning, match="has no column names"):
            assert_allclose(chunkdist.pairwise(data, "haversine", other=other), expected)


@pytest.mark.parametrize(
    "labels",
    [[datetime.date(2020, 1, n + 1) for n in range(12)], [bytes([200 + n]) for n in range(12)]],
)
def test_labels_held_as_objects_keep_their_values(labels, tmp_path):
    df = DF.set_axis(pd.Index(labels, object))
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = partitioned(df, (5, 7))
    assert lazy.dist.nearest(1, memory="1kiB").compute()["source"].tolist() == labels
    expected = df.dist.within(1)["target"].tolist()
    assert sorted(expected) == sorted(
        labels[j] for j in np.nonzero(np.triu(cdist(X, X) <= 1, 1))[1]
    )
    df.dist.within(1, out=tmp_path / "w.parquet", chunks=1)
    assert pd.read_parquet(tmp_path / "w.parquet")["target"].tolist() == expected


def test_large_integer_coordinates_stay_exact():
    field = xr.DataArray(X, {"s": 2**60 + np.arange(12)}, ("s", "f"))
    found = field.dist.nearest(1)
    assert found["s_other"].values.tolist() == (2**60 + CLOSEST[:, :1]).tolist()


def test_concurrent_calls_leave_dasks_settings_alone(tmp_path):
    def call(number):
        DF.dist.within(1, chunks=6)
        return DF.dist.pairwise(out=tmp_path / f"{number}.zarr").values

    before = dask.config.get("dataframe.convert-string", None)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(call, range(12)):
            assert_allclose(result, cdist(X, X))
    assert dask.config.get("dataframe.convert-string", None) == before


def test_paired_takes_equal_labels_of_other_types():
    df = pd.DataFrame(X)
    assert_array_equal(df.dist.paired(other=df.set_axis(df.index.astype("Int64"))), np.zeros(12))
    named = df.assign(name=[None, *"abcdefghijk"])
    got = named.dist.paired(other=dd.from_pandas(named), label="name")
    assert_array_equal(values(got), np.zeros(12))


def test_numbers_of_mixed_types():
    df = pd.DataFrame({"objects": [Decimal(1), 2, 3.5]})
    assert df.dist.condensed().tolist() == [1, 2.5, 1.5]
    assert pd.DataFrame({"k": pd.array([1, 2, 4])}).to_xarray().dist.condensed().tolist() == [
        1,
        3,
        2,
    ]
    lists = pd.DataFrame({"e": [np.zeros(1, "float32"), np.array([1e8 + 1]), np.array([1e8 + 2])]})
    assert lists.dist.condensed()[2] == 1
    with (
        dask.config.set({"dataframe.convert-string": False}),
        pytest.raises(TypeError, match="one type"),
    ):
        partitioned(lists, (1, 2)).dist.condensed()


def test_xarray_names_that_clash_with_ours():
    field = xr.DataArray(X.reshape(3, 4, 3), {"distance": ("j", [1, 2, 3])}, ("j", "neighbor", "t"))
    found = field.dist.nearest(2, dim="t")
    assert_array_equal(found["j_"].values.reshape(12, 2), CLOSEST)
    assert field.dist.outliers(dim="t")["distance_"].shape == (3, 4)
    again = xr.DataArray(X.reshape(3, 4, 3), dims=("a", "a_other", "t")).dist.pairwise(dim="t")
    assert_allclose(again.values.reshape(12, 12), cdist(X, X))
    data = xr.Dataset({"a": ("variable", X[:, 0])})
    assert_allclose(data.dist.condensed(), pdist(X[:, :1]))


def test_stored_coordinates_with_awkward_names(tmp_path):
    index = pd.MultiIndex.from_product(
        [range(3), range(2), range(2)], names=["store id", "row", "row"]
    )
    got = DF.set_axis(index).dist.pairwise(out=tmp_path / "d.zarr")
    assert {"store_id", "row_", "row__"} < set(got.coords)
    times = xr.DataArray(
        pd.date_range("2020", periods=12).values, dims="t", attrs={"units": "days"}
    )
    field = xr.DataArray(X, {"t": times}, ("t", "f"))
    assert field.dist.pairwise(out=tmp_path / "t.zarr")["t_other"].values[1] == times.values[1]
    one = field[0].dist.pairwise(other=field[1], dim="f", out=tmp_path / "one.zarr")
    assert float(one) == pytest.approx(pdist(X[:2])[0])


def test_grids_without_coordinates_align_by_dimension():
    field = xr.DataArray(normal(30, 9).reshape(30, 3, 3), dims=("t", "y", "x"))
    fitted = field.dist.fit("seuclidean", dim=["y", "x"])
    expected = squareform(pdist(normal(30, 9), "seuclidean"))
    assert_allclose(field.dist.pairwise(fitted, dim=["x", "y"]), expected)
    wide, tall = (
        xr.DataArray(X.reshape(*shape, 3), dims=("y", "x", "t")) for shape in [(3, 4), (4, 3)]
    )
    with pytest.raises(ValueError, match="equal grids"):
        wide.dist.paired(other=tall, dim="t")
    with pytest.raises(ValueError, match="features differ"):
        wide.dist.pairwise(other=tall, dim=["y", "x"])


def test_parameters_as_xarray_objects():
    field = xr.DataArray(X.reshape(3, 2, 6), {"t": range(3), "lat": [1, 2], "lon": range(6)})
    stacked = field.stack(cell=["lat", "lon"])
    expected = squareform(pdist(X.reshape(3, 12), w=np.repeat([1, 2], 6)))
    assert_allclose(field.dist.pairwise(dim=["lat", "lon"], w=field["lat"]), expected)
    assert_allclose(stacked.dist.pairwise(w=stacked["lat"][::-1]), expected)
    data = DF.to_xarray()
    assert_allclose(data.dist.condensed("seuclidean", V=data.var(ddof=1)), pdist(X, "seuclidean"))


def test_lazy_results_pickle():
    found = pickle.loads(pickle.dumps(chunkdist.nearest(da.from_array(X, 5), 2)))
    assert_array_equal(found.indices, CLOSEST)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis", "gower"])
def test_a_spread_too_small_to_divide_by(name):
    with pytest.raises(ValueError, match="Rescale"):
        chunkdist.condensed(X * 1e-310, name)


def test_the_transformer_sees_column_types():
    df = pd.DataFrame({"kind": pd.Categorical([1, 2, 9, 1]), "text": list("abaa")})
    graph = NeighborsTransformer(n_neighbors=3, metric="gower").fit_transform(df)
    assert_allclose(graph.toarray(), squareform([1, 0.5, 0, 1, 1, 0.5]))
    with pytest.raises(TypeError, match="text"):
        NeighborsTransformer().fit(df)


def test_options_that_only_the_searched_table_can_use():
    corpus = DF.reset_index().assign(note="text")
    found = chunkdist.nearest(X[4:5], 1, other=corpus, label="id", columns=list(DF))
    assert found.indices.tolist() == [[4]]
    with pytest.raises(ValueError, match="'name'"):
        DF.dist.nearest(1, other=corpus, label="name")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match=r"chunkdist\[s3\]"):
        DF.dist.pairwise(
            out="s3://bucket/d.zarr", storage_options={"endpoint_url": "http://127.0.0.1:1"}
        )


def test_a_guess_at_the_latitude_is_told():
    df = pd.DataFrame({"Länge": [13.4, 11.6], "Breite": [52.5, 48.1]})
    with pytest.warns(UserWarning, match="takes 'Länge' for the latitude"):
        df.dist.pairwise("haversine")


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda x: chunkdist.nearest(x, 1, y=x), "Did you mean other="),
        (lambda x: chunkdist.pairwise(x, axis=1), "Did you mean between="),
        (lambda x: chunkdist.nearest(x, "cosine"), "and then the metric"),
        (lambda x: chunkdist.clusters(x, "gower", 0.1), "and then the metric"),
        (lambda x: chunkdist.pairwise(x, other="y.parquet"), "Read the file first"),
        (lambda x: chunkdist.index(x).nearest(x, 1, other_label="a"), "as label="),
    ],
)
def test_a_newcomers_slip_gets_its_remedy(call, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        call(np.eye(3))


def test_a_lazy_table_becomes_a_dask_array():
    df = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list("abc"))
    lazy, expected = dd.from_pandas(df, 3), df.dist.count_within(0.5)
    assert_allclose(lazy.dist.count_within(0.5).values.compute(), expected)
    both = lazy.assign(n=lazy.dist.count_within(0.5)).to_dask_array()
    assert_allclose(both.compute()[:, 3], expected)
    parts = dd.from_delayed(lazy.to_delayed(), df[:0], verify_meta=False)
    matrix = chunkdist.pairwise(df.to_numpy()[:2], other=parts, memory="8kB")
    assert_allclose(matrix.compute(), df[:2].dist.pairwise(other=df))


@pytest.mark.parametrize(
    "labels", [["a", "b", 1, 2], [None, None, "a", "b"], [(1, 2), 3, "a", 4.5]]
)
def test_lazy_edges_take_labels_whose_types_differ_between_partitions(labels):
    df = pd.DataFrame({"x": [0.0, 1, 5, 7], "id": pd.Series(labels, dtype=object)})
    with dask.config.set({"dataframe.convert-string": False}):
        edges = dd.from_pandas(df, 2).dist.nearest(1, label="id", chunks=2).compute()
    assert edges["target"].tolist()[2:] == [labels[3], labels[2]]


def test_paired_broadcasts_dimensions_of_equal_length_too():
    rng = np.random.default_rng(0)
    cells, modes = (xr.DataArray(rng.random((3, 9)), dims=[dim, "t"]) for dim in ("cell", "mode"))
    got = cells.dist.paired("pearson", other=modes, dim="t")
    xr.testing.assert_allclose(got, xr.corr(cells, modes, "t"))


def test_paired_keeps_the_joint_labels_as_a_coordinate():
    df = pd.DataFrame(np.eye(3), pd.Index([1, 2, 3], name="s"), list("xyz"))
    got = xr.DataArray(df, dims=["s", "f"]).dist.paired(
        other=df.set_axis([4, 3, 2]), nan_policy="omit"
    )
    assert got.dropna("s").to_series().to_dict() == pytest.approx({2: 2**0.5, 3: 2**0.5})
