"""Dimensions, coordinates and names of xarray objects."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, table
from scipy.spatial.distance import cdist, pdist, squareform

X = normal(12, 3)


DF = table(X)


CLOSEST = np.argsort(cdist(X, X))[:, 1:3]


def test_large_integer_coordinates_stay_exact():
    field = xr.DataArray(X, {"s": 2**60 + np.arange(12)}, ("s", "f"))
    found = field.dist.nearest(1)
    assert found["s_other"].values.tolist() == (2**60 + CLOSEST[:, :1]).tolist()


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
