"""Rows that go together by label, against what pandas and xarray do."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, normal, table
from scipy.spatial.distance import cdist

import chunkdist

X, Y = normal(20, 5), normal(20, 5, 1)
A, B = table(X), table(Y)
GAPS = np.linalg.norm(X - Y, axis=1)
ORDER = np.random.default_rng(0).permutation(20)
FIELD = xr.DataArray(
    normal(12, 15).reshape(3, 4, 15), {"lat": [10, 20, 30], "lon": list("abcd"), "time": range(15)}
)


def assert_same(got, expected):
    """The same labels with the same values, which are not all missing."""
    assert expected.notnull().any()
    if isinstance(expected, xr.DataArray):
        xr.testing.assert_allclose(got.compute().transpose(*expected.dims), expected, rtol=1e-10)
    else:
        assert sorted(got.index) == sorted(expected.index)
        assert_allclose(got[expected.index], expected, rtol=1e-10)


@pytest.mark.parametrize("wrap", [lambda df: df, lambda df: dd.from_pandas(df, 3, sort=False)])
def test_paired_takes_the_same_labels_in_any_order(wrap):
    got = computed(wrap(A).dist.paired(other=wrap(B.iloc[ORDER, ::-1])))
    assert got.index.tolist() == A.index.tolist()
    assert_allclose(got, GAPS)


def test_paired_by_a_label_column_or_several_levels():
    assert_allclose(
        A.reset_index().dist.paired(other=B.iloc[ORDER].reset_index(), label="id"), GAPS
    )
    index = pd.MultiIndex.from_product([range(4), range(5)], names=["shop", "week"])
    other = B.set_axis(index).iloc[ORDER].swaplevel()
    assert_allclose(A.set_axis(index).dist.paired(other=other), GAPS)


def test_an_array_goes_by_position():
    got = A.iloc[ORDER].dist.paired(other=Y)
    assert_allclose(got, np.linalg.norm(X[ORDER] - Y, axis=1))


def test_labels_that_cannot_be_matched_are_refused():
    with pytest.raises(ValueError, match=r"only other has 'row 00000'.*omit"):
        A[1:].dist.paired(other=B)
    with pytest.raises(ValueError, match="matched by label"):
        A[:10].dist.paired(other=B[10:], nan_policy="omit")
    repeated = A.rename({"row 00001": "row 00000"})
    with pytest.raises(ValueError, match="'row 00000' is repeated"):
        repeated.dist.paired(other=repeated[::-1])
    assert_allclose(repeated.dist.paired(other=B.set_axis(repeated.index)), GAPS)


@pytest.mark.parametrize("name", ["pearson", "spearman"])
def test_corrwith_a_series(name):
    df, series = A.mask(Y > 1)[2:], B["f0"].iloc[ORDER].drop(["row 00005", "row 00011"])
    got = df.dist.pairwise(name, between="columns", other=series, nan_policy="omit")
    assert_same(got.iloc[:, 0], df.corrwith(series, method=name))
    got = A.dist.pairwise(name, between="columns", other=B["f0"].iloc[ORDER])
    assert_same(got.iloc[:, 0], A.corrwith(B["f0"], method=name))
    with pytest.raises(ValueError, match="omit"):
        df.dist.pairwise(name, between="columns", other=series)


@pytest.mark.parametrize(("between", "axis"), [("columns", 0), ("rows", 1)])
def test_corrwith_a_frame_whose_labels_differ(between, axis):
    df, other = A[2:], B.iloc[ORDER[3:], ::-1].rename(columns={"f4": "g"})
    got = df.dist.paired("pearson", other=other, between=between, nan_policy="omit")
    assert_same(got, df.corrwith(other, axis=axis))


@pytest.mark.parametrize("chunks", [None, {"time": 4}])
@pytest.mark.parametrize(
    "other",
    [
        np.cos(FIELD[0, 0].drop_vars(["lat", "lon"])),
        np.cos(FIELD[:, 0].drop_vars("lon")).T,
        np.cos(FIELD)[::-1, [2, 0, 3, 1], ::-1],
        np.cos(FIELD)[..., 3:],
        xr.DataArray(normal(2, 15, 1), {"member": [7, 8], "time": range(15)}),
    ],
    ids=["a series", "one dimension fewer", "another order", "fewer times", "a new dimension"],
)
def test_paired_broadcasts_as_xr_corr_does(other, chunks):
    field = FIELD.where(FIELD < 1.3)
    data = field.chunk(chunks) if chunks else field
    got = data.dist.paired("pearson", other=other, dim="time", nan_policy="omit")
    assert_same(got, xr.corr(field, other, dim="time"))


def test_the_smaller_side_may_come_first():
    series = np.cos(FIELD[0, 0].drop_vars(["lat", "lon"]))
    got = series.dist.paired("pearson", other=FIELD, dim="time")
    assert_same(got, xr.corr(series, FIELD, dim="time"))


@pytest.mark.parametrize("kind", ["array", "chunked", "dataset"])
def test_a_coordinate_or_variable_as_the_label_of_xarray_rows(kind):
    def labelled(x, names):
        if kind == "dataset":
            columns = {f"f{n}": ("site", column) for n, column in enumerate(x.T)}
            return xr.Dataset(columns | {"name": ("site", names)})
        array = xr.DataArray(x, {"site": range(20), "name": ("site", names)}, ("site", "band"))
        return array.chunk(site=7) if kind == "chunked" else array

    names, matrix = A.index.to_numpy(str), cdist(X, X)
    data = labelled(X, names)
    got = data.dist.pairwise(label="name")
    assert got.dims == ("name", "name_other")
    assert_allclose(got.sel(name=names[3], name_other=names), matrix[3])
    found = data.dist.nearest(1, label="name")["name_other"].values
    assert found.ravel().tolist() == names[np.argsort(matrix)[:, 1]].tolist()
    edges = computed(data.dist.within(2, label="name"))
    pairs = names[np.argwhere(np.triu(matrix <= 2, 1))]
    assert sorted(edges[["source", "target"]].to_numpy().tolist()) == pairs.tolist()
    got = data.dist.paired(other=labelled(Y[ORDER], names[ORDER]), label="name")
    assert_allclose(got.sel(name=names), GAPS)


def test_xarray_labels_that_name_no_rows_are_refused():
    with pytest.raises(ValueError, match="'nobody'"):
        chunkdist.pairwise(FIELD, dim="time", label="nobody")
    with pytest.raises(ValueError, match="one dimension"):
        FIELD.assign_coords(cell=FIELD[..., 0].variable).dist.pairwise(dim="time", label="cell")


def test_two_sides_of_one_shuffle_are_matched_or_refused():
    df = dd.from_pandas(A[:12].reset_index(), npartitions=4)
    merged = df[["id", "f0"]].merge(df[["id", "f1"]], on="id", broadcast=False)
    with pytest.raises(ValueError, match="persist"):
        merged[["f0", "f1"]].dist.pairwise("pearson", between="columns", other=merged["f0"])
    fixed = merged.persist()
    assert_array_equal(fixed[["f0"]].dist.paired(other=fixed[["f0"]]).compute(), np.zeros(12))
    centred = df[["f0"]] - df[["f0"]].mean()
    assert_array_equal(centred.dist.paired(other=centred).compute(), np.zeros(12))
