"""``by=`` and ``exclude=`` choose pairs, and change nothing else."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, cuts, normal, partitioned, table, values
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen

import chunkdist
from chunkdist.engine.loop import TileLoop
from chunkdist.rows import groups
from chunkdist.rows import labels as labels_module

budgets = st.sampled_from([None, "200kB", "1MB"])


def lattice(rows, features, seed):
    """Whole numbers, so that many distances tie exactly."""
    return np.random.default_rng(seed).integers(0, 4, (rows, features)).astype(float)


def skewed_keys(rows, seed):
    """One common key, some middling ones and many rare ones, in no order."""
    return (40 * np.random.default_rng(seed).random(rows) ** 4).astype(int)


@settings(max_examples=10)
@given(st.data(), st.integers(0, 99), budgets, st.sampled_from([2, 20]), st.booleans())
def test_groups_of_any_size_in_any_chunks(data, seed, memory, features, has_other):
    metric = data.draw(st.sampled_from(["euclidean", "cityblock", "hamming"]))
    x, y = lattice(260, features, seed), lattice(200, features, seed + 1)
    sides = [
        table(each).assign(g=skewed_keys(len(each), seed + n), kind=np.arange(len(each)) % 3)
        for n, each in enumerate([x, y][: 1 + has_other])
    ]
    own, theirs = sides[0], sides[-1]
    allowed = np.equal.outer(own["g"].values, theirs["g"].values)
    allowed &= np.not_equal.outer(own["kind"].values, theirs["kind"].values)
    full = chosen(cdist(x, y if has_other else x, metric), allowed)
    if data.draw(st.booleans()):
        sides = [partitioned(each, data.draw(cuts(len(each)))) for each in sides]
    options = {"by": "g", "exclude": "kind", "memory": memory, "other": (sides[1:] or [None])[0]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "LARGE_GROUP", data.draw(st.sampled_from([30, 1024])))
        edges = computed(sides[0].dist.nearest(3, metric, **options))
        limit = np.nanquantile(full, 0.1) * (1 + 1e-9)
        assert_within(sides[0].dist.within(limit, metric, **options), full, limit, not has_other)
    assert_nearest(edges, full, 3)
    assert edges["source"].tolist() == own.index[edges["i"]].tolist()
    assert edges["target"].tolist() == theirs.index[edges["j"]].tolist()


@pytest.mark.parametrize("features", [2, 40])
@pytest.mark.parametrize("memory", [None, "3MB"])
def test_large_groups_go_through_the_screens(features, memory):
    x, keys = lattice(4000, features, 0), skewed_keys(4000, 1)
    full = chosen(cdist(x, x), np.equal.outer(keys, keys), is_self=True)
    assert_nearest(table(x).dist.nearest(4, by=keys, memory=memory), full, 4)


@pytest.mark.parametrize("features", [2, 40])
def test_copies_of_another_kind_are_found_behind_many_of_the_same(features):
    kinds = np.r_[np.zeros(2990), np.ones(10)]
    found = chunkdist.nearest(np.ones((3000, features)), 2, exclude=kinds).indices
    assert_array_equal(found, np.where(kinds[:, None], [0, 1], [2990, 2991]))


def test_the_work_is_that_of_the_groups():
    pairs = []

    def counted(u, v):
        pairs.append(1)
        return abs(u - v).sum()

    chunkdist.nearest(normal(3000, 2), 1, counted, by=np.arange(3000) % 100)
    assert len(pairs) == 3000 * 29


def test_statistics_come_from_all_groups_together():
    x, keys = normal(50, 3) * [1, 10, 100], np.arange(50) % 4
    full = cdist(x, x, "mahalanobis", VI=np.linalg.inv(np.cov(x.T)))
    allowed = chosen(full, np.equal.outer(keys, keys), is_self=True)
    assert_nearest(table(x).dist.nearest(2, "mahalanobis", by=keys), allowed, 2)
    graph = chunkdist.graph(x, "mahalanobis", threshold=2, by=keys).toarray()
    assert_allclose(graph, np.where(allowed <= 2, full, 0))


KEYS = {
    "text": ["a", "b", "a", "b"],
    "categories": pd.Categorical(["a", "b", "a", "b"]),
    "large integers": [2**60, 2**60 + 1, 2**60, 2**60 + 1],
    "unsigned": np.array([2**64 - 1, 2**64 - 2] * 2, np.uint64),
    "nullable": pd.array([2**60, 2**60 + 1] * 2, "Int64"),
    "zeros": [0.0, 1.0, -0.0, 1.0],
    "flags": [True, False, True, False],
    "nanoseconds": pd.to_datetime([10**18, 10**18 + 1] * 2),
    "old dates": np.array(["1500-01-01", "1500-01-02"] * 2, "M8[s]"),
    "periods": pd.PeriodIndex(["2020-01", "2020-02"] * 2, freq="M"),
    "mixed": pd.array([1, "1", 1.0, "1"], object),
    "tuples": pd.array([(1, 2), (2, 1), (1, 2), (2, 1)], object),
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_of_every_type(kind):
    df = pd.DataFrame({"x": [0.0, 1, 3, 7], "g": KEYS[kind]})
    for data in (df, partitioned(df, [1, 3]))[: 1 + (df["g"].dtype != object)]:
        assert computed(data.dist.nearest(1, by="g"))["j"].tolist() == [2, 3, 0, 1]
        assert computed(data.dist.nearest(1, exclude="g"))["j"].tolist() == [1, 0, 1, 2]


def test_equal_keys_match_across_types():
    x = np.arange(2.0)[:, None]
    dates = np.array(["2020-01-02", "2020-01-01"], "M8[s]")
    for own, theirs in [
        ([1, 2], np.float32([2, 1])),
        (pd.Categorical(["a", "b"]), pd.array(["b", "a"], "string")),
        (dates[::-1], dates.astype("M8[ns]")),
    ]:
        assert chunkdist.nearest(x, 1, other=x, by=(own, theirs)).indices.tolist() == [[1], [0]]


def test_each_side_may_name_its_own_key():
    own, theirs = pd.DataFrame({"x": [0, 0], "a": [1, 2]}), pd.DataFrame({"b": [2, 1], "x": [5, 6]})
    assert own.dist.nearest(1, other=theirs, by=("a", "b"))["distance"].tolist() == [6, 5]


def test_a_key_may_be_a_level_of_the_index_or_a_series_in_another_order():
    df = table(normal(4, 2)).assign(g=[0, 1, 0, 1])
    assert df.set_index("g", append=True).dist.nearest(1, by="g")["j"].tolist() == [2, 3, 0, 1]
    reordered = df.pop("g").iloc[[1, 3, 0, 2]]
    assert df.dist.nearest(1, by=reordered)["j"].tolist() == [2, 3, 0, 1]


def test_a_series_goes_by_the_index_and_not_by_the_label_column():
    df = pd.DataFrame({"x": [0.0, 1, 3, 7], "id": [3, 0, 1, 2], "g": [0, 0, 1, 1]})
    options = {"label": "id", "columns": ["x"]}
    for keys in (df["g"][::-1], df.set_index("id")["g"].sort_index()):
        assert df.dist.nearest(1, by=keys, **options)["j"].tolist() == [1, 0, 3, 2]
    lazy = dd.from_pandas(df, 2)
    assert lazy.dist.nearest(1, by=lazy["g"], **options).compute()["j"].tolist() == [1, 0, 3, 2]
    assert lazy.dist.nearest(1, by=df["g"][::-1], **options).compute()["j"].tolist() == [1, 0, 3, 2]
    with pytest.raises(ValueError, match="Make it a column"):
        lazy.shuffle("x").dist.nearest(1, by=df["g"], **options)


def test_keys_in_other_containers():
    x, ids = np.arange(4.0)[:, None], [2**60, 2**60 + 1] * 2
    a, b = np.array([0, 1, 0, 1]), np.zeros(4)
    for keys in (
        [a, b],
        [pd.Series(a), pd.Series(b)],
        pd.MultiIndex.from_arrays([a, b]),
        pa.table({"a": a}),
    ):
        assert chunkdist.nearest(x, 1, by=keys).indices.ravel().tolist() == [2, 3, 0, 1]
    found = chunkdist.nearest(np.r_[x, [[99]]], 1, exclude=pa.array([*ids, None])).indices
    assert found.ravel().tolist() == [1, 0, 1, 2, 3]
    stacked = xr.DataArray(x.reshape(2, 2, 1), {"a": [0, 1], "b": [0, 1]}, ("a", "b", "t")).stack(
        c=["a", "b"]
    )
    found = stacked.dist.nearest(1, dim="t", by=stacked["b"].isel(c=[1, 3, 0, 2]))
    assert found["j"].values.ravel().tolist() == [2, 3, 0, 1]


def test_labels_keep_their_types_when_rows_are_sorted_on_disk():
    labels = pd.Index([(n, "a") for n in range(900)], tupleize_cols=False)
    found = pd.DataFrame(normal(900, 4), labels).dist.nearest(
        1, by=np.arange(900) % 3, memory="200kB"
    )
    assert found["target"].tolist() == labels[found["j"]].tolist()


def test_the_tree_passes_over_a_row_s_own_kind():
    kinds = np.where(np.arange(3000) % 100, np.arange(3000) % 3, np.nan)
    x = normal(3000, 2) + 10 * np.nan_to_num(kinds)[:, None]
    allowed = chosen(cdist(x, x), np.not_equal.outer(kinds, kinds), is_self=True)
    assert_nearest(table(x).dist.nearest(2, exclude=kinds), allowed, 2)


def test_rows_without_a_key_are_counted_and_exclude_nothing():
    df = pd.DataFrame({"x": [0.0, 1, 3, 7, np.nan], "g": ["a", None, None, "a", "a"]})
    with pytest.warns(
        UserWarning, match=r"1 row\(s\) with missing .* 2 row\(s\) with a missing key"
    ):
        assert df.dist.nearest(1, by="g")["j"].tolist() == [3, 0]
    assert df[:4].dist.nearest(1, exclude="g")["j"].tolist() == [1, 0, 1, 2]
    with pytest.warns(UserWarning, match="2 row"):
        assert df[1:3].dist.nearest(1, by="g").empty


def test_groups_that_share_no_key_give_no_edges(tmp_path):
    x, by = normal(5, 2), (np.zeros(5), np.ones(5))
    assert (chunkdist.nearest(x, 2, other=x, by=by).indices == -1).all()
    assert (values(chunkdist.nearest(da.from_array(x), 2, other=x, by=by).indices) == -1).all()
    assert not len(chunkdist.within(x, 9, other=x, by=by, out=tmp_path / "w.parquet"))
    assert chunkdist.nearest(x[:0], 2, other=x, by=([], by[1])).indices.shape == (0, 2)


def test_windows_hold_together_and_include_their_ends():
    days = pd.date_range("2020-01-01", periods=60, tz="Europe/Paris").repeat(2)
    df = table(x := normal(120, 3)).assign(day=days, site=["a", "b"] * 60)
    close = abs(np.subtract.outer(*[np.arange(120) // 2] * 2)) <= 7
    same_site = np.equal.outer(*[np.arange(120) % 2] * 2)
    found = dd.from_pandas(df, 3).dist.nearest(2, exclude={"day": "7D", "site": 0})
    assert_nearest(found, chosen(cdist(x, x), ~(close & same_site)), 2)


def test_a_column_with_a_window_is_a_feature_only_if_asked_for():
    df = pd.DataFrame({"x": [0.0, 3, 4], "y": [0.0, 0, 3]})
    assert df.dist.within(99, exclude={"x": 3})["distance"].tolist() == [3]
    assert df.dist.within(99, exclude={"x": 3}, columns=["x", "y"])["distance"].tolist() == [5]


def test_a_window_in_a_model_calendar():
    pytest.importorskip("cftime")
    days = xr.date_range("2000-01-01", periods=90, calendar="360_day", use_cftime=True)
    field = xr.DataArray(np.arange(90.0)[:, None], {"time": days}, ("time", "cell"))
    assert field.dist.nearest(1, exclude={"time": "30D"})["j"][0] == 31
    seen = field.assign_coords(time=pd.date_range("2000-01-01", periods=90))
    with pytest.raises(TypeError, match="360_day calendar in one input and dates in the other"):
        field.dist.nearest(1, other=seen, by="time")
    same_days = seen.convert_calendar("standard", use_cftime=True)
    assert same_days.dist.nearest(1, other=seen, exclude={"time": "2D"})["j"][0] == 3


def test_a_coordinate_of_a_grid():
    sst = xr.DataArray(normal(12, 5).reshape(3, 4, 5), dims=("lat", "lon", "time"))
    sst = sst.assign_coords(basin=("lon", list("abab")))
    found = sst.chunk(lat=1).dist.nearest(5, dim="time", by="basin").compute()
    assert (found["basin_other"] == found["basin"]).all()
    assert (
        sst.dist.nearest(1, dim="time", by="lat")["lat_other"] == np.arange(3)[:, None, None]
    ).all()


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("has_other", [False, True])
def test_a_matrix_for_each_member(chunks, stored, has_other, tmp_path):
    coords = {"member": list("abc"), "cell": np.arange(5) * 10}
    runs = xr.DataArray(normal(8, 15).reshape(8, 5, 3), coords, ("time", "cell", "member"))
    other = (runs[:, :4] ** 2).isel(member=[2, 0, 1]) if has_other else None
    out = tmp_path / "d.zarr" if stored else None
    got = runs.dist.pairwise(dim="time", by="member", other=other, chunks=chunks, out=out)
    assert got.dims == ("member", "cell", "cell_other")
    assert got["cell_other"].values.tolist() == [0, 10, 20, 30, 40][: 5 - has_other]
    for member in "abc":
        theirs = (other if has_other else runs).sel(member=member)
        assert_allclose(got.sel(member=member), cdist(runs.sel(member=member).T, theirs.T))


def test_a_stopped_job_keeps_what_it_had_found(tmp_path, disk_fills, monkeypatch):
    df, out = table(x := normal(200, 3)).assign(g=np.arange(200) % 9), tmp_path / "n.parquet"
    disk_fills(2)
    with pytest.raises(OSError, match="No space"):
        df.dist.nearest(2, by="g", out=out, memory="100kB")
    disk_fills(None)
    damaged, *intact = sorted(
        tmp_path.glob("*-work/*/interim/*"), key=lambda file: -file.stat().st_size
    )
    damaged.write_bytes(damaged.read_bytes()[:-9] + bytes(9)[:8] + b"!")
    searched, run = [], TileLoop.begin
    monkeypatch.setattr(TileLoop, "begin", lambda *all: searched.append(len(all[1])) or run(*all))
    found = df.dist.nearest(2, by="g", out=out, memory="100kB")
    assert intact
    assert 0 < sum(searched) < 200
    assert_nearest(found, chosen(cdist(x, x), np.equal.outer(*[df["g"].values] * 2), True), 2)
    assert [path.name for path in tmp_path.iterdir()] == ["n.parquet"]


def test_keys_and_windows_are_part_of_a_stored_job(tmp_path):
    df, out = table(normal(30, 2)).assign(g=np.arange(30) % 3), tmp_path / "n.parquet"
    first = df.dist.nearest(1, exclude={"g": 1}, out=out).compute()
    again = dd.from_pandas(df, 4).dist.nearest(1, exclude={"g": 1}, out=out).compute()
    assert again.equals(first)
    for data, options in [
        (df, {"exclude": "g"}),
        (df, {"by": "g"}),
        (df.assign(g=df["g"].values[::-1]), {"exclude": {"g": 1}}),
    ]:
        with pytest.raises(FileExistsError):
            data.dist.nearest(1, out=out, **options)


DF = pd.DataFrame({"x": [0.0, 1, 2], "g": list("aab"), "t": pd.date_range("2020", periods=3)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "gg"}, "by= names 'gg'.*Did you mean 'g'"),
        ({"by": ["g", "nope"]}, "'nope'"),
        ({"by": np.arange(4)}, "length 4, and there are 3 rows"),
        ({"by": pd.Series([1, 2, 3], list("abc"))}, "by label"),
        ({"by": "g", "other": DF.assign(g=1)}, "text in one input and numbers in the other"),
        ({"by": np.arange(3), "other": DF}, "tuple of two"),
        ({"exclude": {"g": 2}}, "window for 'g', which holds text"),
        ({"exclude": {"t": 30}}, "such as '30D'"),
        ({"exclude": {"t": "-1D"}}, "such as '30D'"),
        ({"exclude": {"x": "3D"}}, "holds numbers"),
    ],
)
def test_bad_keys_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DF.dist.nearest(1, columns=["x"], **options)


def test_by_where_it_cannot_apply():
    with pytest.raises(ValueError, match="within"):
        DF.dist.pairwise(by="g")
    with pytest.raises(ValueError, match="within"):
        xr.DataArray(normal(3, 2), {"g": ("a", [1, 1, 2])}, ("a", "b")).dist.pairwise(by="g")
    with pytest.raises(ValueError, match="one key for each row"):
        chunkdist.nearest(normal(3, 2), 1, by="g")


SPREAD = pd.DataFrame({"x": [0.0, 1, 10, 11], "k": [0, 0, 0, 1], "id": list("abcd")})


@pytest.mark.parametrize("gathered_labels", [2, 100])
@pytest.mark.parametrize("reorder", [lambda f: f.sort_values("x", ascending=False), lambda f: f])
def test_a_dask_series_is_matched_by_its_index(reorder, gathered_labels, monkeypatch):
    monkeypatch.setattr(labels_module, "GATHERED_LABELS", gathered_labels)
    lazy, backwards = dd.from_pandas(SPREAD, 2), dd.from_pandas(SPREAD[::-1], 2, sort=False)
    for weights in (lazy["x"], backwards["x"], SPREAD["x"][::-1], SPREAD["x"][::-1].to_xarray()):
        counts = reorder(lazy)[["x"]].dist.count_within(1, weights=weights).compute()
        assert counts.to_dict() == {0: 1, 1: 0, 2: 11, 3: 10}


def test_a_series_that_cannot_be_matched_is_refused():
    restarting = dd.from_pandas(SPREAD, 2).reset_index(drop=True)
    assert len(restarting[["x"]].dist.nearest(1, by=restarting["k"]).compute()) == 3
    shuffled = restarting.shuffle("id")
    for frame, key in [(shuffled, shuffled["k"]), (restarting, SPREAD["k"])]:
        with pytest.raises(ValueError, match="Make it a column"):
            frame[["x"]].dist.nearest(1, by=key)
    with pytest.raises(ValueError, match="differ in their index"):
        SPREAD[["x"]].dist.nearest(1, by=[SPREAD["k"][::-1], np.zeros(4)])


def test_a_name_for_each_side():
    trips = pd.DataFrame({"origin": list("ABC"), "dest": list("BCA"), "x": [0.0, 1, 3]})
    with pytest.raises(ValueError, match="unclear"):
        trips.dist.nearest(1, other=trips, by=("dest", "origin"), columns=["x"])
    for other, by in [
        (trips, (trips.dest, trips.origin)),
        (trips.iloc[:, ::2], ("dest", "origin")),
    ]:
        assert trips.dist.nearest(1, other=other, by=by, columns=["x"])["j"].tolist() == [1, 2, 0]


def test_an_index_keeps_its_window_for_keys_in_an_array():
    index = chunkdist.index(pd.DataFrame({"x": [0, 1, 2.0, 3], "t": range(4)}), exclude={"t": 1})
    assert index.nearest([[1.0]], 2, exclude=np.array([1])).indices.tolist() == [[3, -1]]


def test_a_window_allows_for_rounding_but_not_for_the_next_integer():
    x = np.arange(100.0)
    assert pd.DataFrame({"x": x, "t": 2000 + x / 10}).dist.within(1, exclude={"t": 0.1}).empty
    far = pd.DataFrame({"x": [0.0, 1], "t": [0, 10**12 + 1]})
    assert len(far.dist.within(1, exclude={"t": 10**12})) == 1


def test_keys_that_say_nothing():
    x = SPREAD[["x"]]
    assert len(x.assign(t=np.nan).dist.nearest(1, exclude={"t": 3})) == 4
    assert chunkdist.index(SPREAD[["x", "id"]], by="id").nearest(x.assign(id=0.0)[:0], 1).empty
    counts = x.assign(w="-").dist.count_within(0, other=x.assign(w=2.0), weights="w")
    assert counts.tolist() == [2] * 4


@pytest.mark.parametrize("by", [[[1, 0, 0, 1], [5, 6, 6, 5]], [[1, 5], [0, 6], [0, 6], [1, 5]]])
def test_keys_as_nested_lists(by):
    assert SPREAD[["x"]].dist.nearest(1, by=by)["j"].tolist() == [3, 2, 1, 0]
