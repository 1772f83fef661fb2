"""What a search takes besides keys: a threshold for k, signs, p-values and each side's names."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, normal, table
from scipy import stats
from scipy.spatial.distance import cdist
from searches import assert_nearest, chosen

import chunkdist


@pytest.mark.parametrize("features", [2, 30])
@pytest.mark.parametrize("chunks", [None, 400])
def test_at_most_k_within_a_threshold(features, chunks):
    x = np.random.default_rng(0).integers(0, 60 // features, (900, features)).astype(float)
    full = chosen(cdist(x, x), is_self=True)
    limit = np.nanquantile(full, 0.004, method="lower")
    found = table(x).dist.nearest(4, threshold=limit, chunks=chunks)
    assert_nearest(found, chosen(full, full <= limit), 4)


def test_k_may_then_exceed_the_rows():
    found = chunkdist.nearest([[1.0, 0], [1, 1], [-1, 0]], 5, "cosine_similarity", threshold=0.5)
    assert found.indices[:, :2].tolist() == [[1, -1], [0, -1], [-1, -1]]


@pytest.mark.parametrize("options", [{}, {"chunks": 7}, {"memory": "30kB"}, {"by": np.zeros(40)}])
@pytest.mark.parametrize("metric", ["pearson", "dot"])
def test_absolute_ranks_by_size_and_keeps_the_sign(options, metric):
    x = normal(40, 9)
    full = chosen(np.corrcoef(x) if metric == "pearson" else x @ x.T, is_self=True)
    found = computed(table(x).dist.nearest(3, metric, absolute=True, **options))
    assert_array_equal(found["j"], np.argsort(-abs(full))[:, :3].ravel())
    assert_allclose(found["similarity"], full[found["i"], found["j"]])
    strong = computed(table(x).dist.within(0.6, metric, absolute=True, **options))
    assert_allclose(np.sort(strong["similarity"]), np.sort(full[np.triu(abs(full) >= 0.6)]))


@pytest.mark.parametrize("metric", ["pearson", "correlation", "spearman", "spearman_distance"])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_p_values_are_scipy_s(metric, has_gaps):
    df = table(normal(12, 25))
    df = df.mask(has_gaps & (normal(12, 25, 1) > 1.2))
    found = df.dist.nearest(2, metric, p_values=True, nan_policy="omit" if has_gaps else None)
    test = stats.spearmanr if "spearman" in metric else stats.pearsonr
    shared = [df.iloc[[i, j]].dropna(axis=1).to_numpy() for i, j in zip(found["i"], found["j"])]
    assert_allclose(found["p_value"], [test(*both).pvalue for both in shared], rtol=1e-9)


def test_p_values_for_xarray_and_for_two_points():
    found = xr.DataArray([[1.0, 2], [3, 5]]).dist.nearest(1, "pearson", p_values=True)
    assert found["p_value"].values.tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("metric", "options", "message"),
    [
        ("correlation", {"absolute": True}, "is a distance"),
        ("cosine_similarity", {"p_values": True}, "has no p-values"),
        ("pearson", {"p_values": True, "w": [1, 2, 3]}, "with w= has no p-values"),
        ("pearson", {"other_label": "id"}, "names the rows of other="),
        ("pearson", {"other_label": "nope", "other": table(normal(4, 3))}, "other_label= names"),
    ],
)
def test_options_that_do_not_apply_are_refused(metric, options, message):
    with pytest.raises(ValueError, match=message):
        table(normal(4, 3)).dist.nearest(1, metric, **options)


PEOPLE = pd.DataFrame({"who": ["p"], "age": [30], "lat": [48.86], "lon": [2.35]})
SHOPS = pd.DataFrame({"storeLng": [13.4, -0.13], "storeLat": [52.5, 51.51], "shop": ["B", "L"]})


@pytest.mark.parametrize("columns", [None, ["lat", "lon"], ["lon", "lat", "storeLat", "storeLng"]])
@pytest.mark.parametrize("shops", [SHOPS, dd.from_pandas(SHOPS, 2)])
def test_each_side_has_its_own_names_for_places_and_labels(columns, shops):
    options = {"other": shops, "label": "who", "other_label": "shop", "columns": columns}
    (found,) = computed(PEOPLE.dist.nearest(1, "haversine", **options)).itertuples()
    assert (found.source, found.target, round(found.distance)) == ("p", "L", 343)


def test_places_are_not_guessed():
    with pytest.raises(ValueError, match="columns= names 'home_lat'"):
        PEOPLE.dist.pairwise("haversine", other=PEOPLE, columns=["home_lat", "home_lon"])
    with pytest.raises(ValueError, match="takes 2 features"):
        pd.DataFrame({"x": [1], "y": [2], "z": [3]}).dist.pairwise("haversine")
    with pytest.raises(ValueError, match="features differ"):
        PEOPLE[["lat", "lon"]].dist.pairwise("haversine", other=pd.DataFrame({"a": [1], "b": [2]}))
