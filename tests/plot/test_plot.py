"""Heatmaps and plots of scores."""

import sys
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.dates import date2num
from scipy import stats
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist import plot

pytestmark = pytest.mark.filterwarnings("ignore:.*left out of the statistics")


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def frame():
    values = np.random.default_rng(0).standard_normal((24, 3))
    return pd.DataFrame(values, [f"${n}^$" for n in range(24)], ["x", "y", "z"])


@pytest.fixture
def grid(frame):
    coords = {"lat": np.array([0.1, 0.2, 0.3, 0.4], "f4"), "lon": np.arange(6) * 10}
    return xr.DataArray(frame.to_numpy().reshape(4, 6, 3).copy(), coords, ("lat", "lon", "time"))


def image(ax):
    return ax.images[0].get_array().filled(np.nan)


def scale(ax):
    return ax.images[0].colorbar.ax.get_ylabel()


def texts(artists):
    return [each.get_text() for each in artists]


def line(ax, label):
    return next(each for each in ax.lines if label in each.get_label())


def limit(ax):
    return line(ax, "limit").get_ydata()[0]


def limit_for_new_rows(n, r, alpha):
    return np.sqrt(r * (n * n - 1) / (n * (n - r)) * stats.f.isf(alpha, r, n - r))


def limit_for_own_rows(n, r, alpha):
    return np.sqrt((n - 1) ** 2 / n * stats.beta.isf(alpha, r / 2, (n - r - 1) / 2))


def pixel_means(values, pixels):
    table = pd.DataFrame(values).replace(np.inf, np.nan).stack()
    bins = [table.index.get_level_values(n) * pixels // values.shape[n] for n in (0, 1)]
    return table.groupby(bins).mean().unstack().reindex(range(pixels)).to_numpy()


def test_heatmap_shows_values_and_literal_labels(frame):
    ax = plt.subplots()[1]
    assert plot.heatmap(frame.dist.pairwise(other=frame[:3]), ax=ax) is ax
    ax.figure.canvas.draw()  # Fails if "$0^$" is read as a formula.
    np.testing.assert_allclose(image(ax), cdist(frame, frame[:3]))
    assert texts(ax.get_yticklabels()) == list(frame.index)
    assert texts(ax.get_xticklabels()) == list(frame.index[:3])


@pytest.mark.parametrize("chunks", [None, (7, 5), (1, 40), ((0, 30, 0, 23), (40,))])
def test_pixels_are_means_of_finite_values(chunks, monkeypatch):
    monkeypatch.setattr(plot.heatmaps, "PIECE", 130)
    values = np.random.default_rng(0).random((53, 40))
    values[:7, :5], values[20], values[33, 8] = np.nan, np.nan, np.inf
    ax = plot.heatmap(da.from_array(values, chunks) if chunks else values, pixels=9)
    np.testing.assert_allclose(image(ax), pixel_means(values, 9))
    assert np.isnan(image(ax)[0, 0])
    assert scale(ax) == "mean value"


@pytest.mark.parametrize("form", ["memory", "lazy", "stored", "unchunked"])
def test_heatmap_of_a_grid(grid, frame, form, tmp_path):
    options = {"memory": {}, "lazy": {"chunks": 4}}.get(form, {"out": tmp_path / "d.zarr"})
    result = grid.dist.pairwise("pearson", dim="time", **options)
    if form == "unchunked":
        result = xr.open_zarr(tmp_path / "d.zarr", chunks=None)["similarity"]
    ax = plot.heatmap(result, pixels=5)
    np.testing.assert_allclose(image(ax), pixel_means(np.corrcoef(frame), 5), atol=1e-12)
    assert texts(ax.get_xticklabels())[5:7] == ["0.1, 50", "0.2, 0"]
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("lat, lon", "lat_other, lon_other")


@pytest.mark.parametrize("name", ["id", "id_label"])
def test_lazy_labels(frame, name):
    # Built by hand, since only very long inputs keep their labels lazy.
    labels = da.from_array(frame.index.to_numpy(object), 5)
    coords = xr.Coordinates({name: ("id", labels)}, indexes={})
    result = xr.DataArray(da.ones((24, 2), chunks=7), coords, ("id", "id_other"), "distance")
    assert result[name].chunks
    ax = plot.heatmap(result)
    assert texts(ax.get_yticklabels()) == list(frame.index)
    assert texts(ax.get_xticklabels()) == ["0", "1"]


@pytest.mark.parametrize("stored", [False, True])
def test_multiindex_labels(frame, stored, tmp_path):
    frame.index = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2020", periods=12)])
    frame.iloc[13] = 50
    matrix = frame.dist.pairwise(out=tmp_path / "d.zarr" if stored else None)
    scores = frame.dist.outliers(out=tmp_path / "s.parquet" if stored else None)
    assert texts(plot.heatmap(matrix).get_yticklabels())[13] == "b, 2020-01-02"
    assert texts(plot.outliers(scores, worst=1).texts) == ["b, 2020-01-02"]


def test_the_kind_and_the_range_decide_the_colours(frame):
    bits, positive = frame > 0, np.array([[1, 0.5], [0.5, 1]])
    marked = pd.DataFrame(positive[:1])
    marked.attrs["kind"] = "similarity"
    for result, kind, expected in [
        (frame.dist.pairwise("pearson", other=frame[3:9]), None, ("similarity", -1, 1)),
        (bits.dist.pairwise("tanimoto"), None, ("similarity", 0, 1)),
        (bits.dist.pairwise("tanimoto", other=bits[:5], chunks=24), None, ("similarity", 0, 1)),
        (marked, None, ("similarity", 0, 1)),
        (positive[:1], "similarity", ("similarity", 0, 1)),
        (positive[:1], None, ("value", 0.5, 1)),
        (positive, "distance", ("distance", 0.5, 1)),
        (positive * 80, None, ("similarity", 0, 40)),
        (positive / 1000, None, ("similarity", 0, 0.0005)),
    ]:
        ax = plot.heatmap(result, kind=kind)
        assert (scale(ax), *ax.images[0].get_clim()) == expected
    shown = plot.heatmap(positive, cmap="gray", vmin=0.2).images[0]
    assert (shown.cmap.name, shown.get_clim()) == ("gray", (0.2, 1))


def test_a_few_outliers_do_not_wash_out_a_heatmap(frame):
    frame.iloc[:2] *= 1000
    shown = plot.heatmap(frame.dist.pairwise()).images[0]
    assert shown.get_clim()[1] == pytest.approx(cdist(frame[2:], frame[2:]).max())
    assert shown.colorbar.extend == "max"


@pytest.mark.parametrize("metric", ["euclidean", "cosine_similarity"])
def test_cluster_order_keeps_labels_with_values(metric):
    rows = [[9, 1], [1, 9], [np.nan, 0], [8, 1], [1, 7], [9, 2]]
    result = pd.DataFrame(rows, ["a1", "b1", "gap", "a2", "b2", "a3"]).dist.pairwise(metric)
    ax = plot.heatmap(result, cluster=True)
    order = texts(ax.get_yticklabels())
    assert "".join(name[0] for name in order) in ("gaaabb", "gbbaaa")
    np.testing.assert_array_equal(image(ax), result.loc[order, order])


def test_a_large_matrix_is_never_whole_in_memory():
    result = da.ones((4000, 4000), chunks=500).map_blocks(np.copy)
    ax = plt.subplots()[1]
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            plot.heatmap(result, ax=ax, pixels=50)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < result.nbytes / 4
    np.testing.assert_array_equal(image(ax), np.ones((50, 50)))


@pytest.mark.parametrize("form", ["pandas", "dask", "stored"])
def test_outliers_marks_flags_gaps_and_infinities(frame, form, tmp_path):
    reference = frame.assign(still=0.0)
    new = reference.copy()
    new.iloc[3, 0], new.iloc[20, 1], new.iloc[11, 3] = np.nan, 30, 1
    expected = new.dist.outliers(reference=reference)
    options = {"pandas": {}, "dask": {"chunks": 2}, "stored": {"out": tmp_path / "s.parquet"}}
    ax = plt.subplots()[1]
    result = new.dist.outliers(reference=reference, **options[form])
    assert plot.outliers(result, ax=ax, worst=2) is ax
    ax.figure.canvas.draw()
    assert texts(ax.texts) == ["$11^$", "$20^$"]
    assert list(line(ax, "infinite").get_xdata()) == [11]
    np.testing.assert_allclose(line(ax, "2 flagged").get_xydata(), [[20, expected.iloc[20, 0]]])
    usual = expected["distance"].drop(new.index[[3, 11, 20]])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), usual)
    assert limit(ax) == pytest.approx(limit_for_new_rows(24, 3, 0.025))
    assert "1 with gaps" in ax.get_xlabel()


@pytest.mark.parametrize("chunks", [None, 4])
def test_outliers_of_a_grid(grid, chunks):
    grid[2, 4], grid[0, 1] = 40, np.nan
    ax = plot.outliers(grid.dist.outliers(dim="time", chunks=chunks), worst=1)
    assert texts(ax.texts) == ["0.3, 40"]
    assert ax.texts[0].xy[0] == 16


@pytest.mark.parametrize("lazy", [False, True])
def test_many_rows_are_thinned_but_extremes_stay(lazy, monkeypatch):
    monkeypatch.setattr(plot.score_summary, "PIECE", 30_000)
    distance = np.random.default_rng(0).uniform(2, 3, 300_000)
    distance[[5, 123_456, 299_999]] = [7, 9, 8]
    scores = pd.DataFrame({"distance": distance, "outlier": distance > 3})
    ax = plot.outliers(dd.from_pandas(scores, npartitions=10) if lazy else scores, worst=3)
    assert texts(ax.texts) == ["123456", "299999", "5"]
    assert sorted(line(ax, "3 flagged").get_xdata()) == [5, 123_456, 299_999]
    x, y = ax.lines[0].get_data()
    assert len(x) < 25_000
    np.testing.assert_array_equal(distance[x], y)


@pytest.mark.parametrize("distance", [[], [np.nan], [0.0], [np.inf], [1, 1e300]])
def test_degenerate_values_still_draw(distance):
    distance = np.array(distance)
    ax = plot.outliers(pd.DataFrame({"distance": distance, "outlier": distance > 1}))
    ax.figure.canvas.draw()
    assert len(ax.texts) == (~np.isnan(distance)).sum()
    if len(distance) == 1:
        plot.heatmap(distance[None], cluster=True).figure.canvas.draw()


def test_refusals_leave_no_figure(frame):
    matrix, scores = frame.dist.pairwise(), frame.dist.outliers()
    for error, message, function, result, options in [
        (ValueError, "5,000 rows.*5,001", plot.heatmap, da.ones((5001, 5001)), {"cluster": True}),
        (ValueError, "24 × 3", plot.heatmap, matrix.iloc[:, :3], {"cluster": True}),
        (ValueError, "symmetric", plot.heatmap, matrix[::-1], {"cluster": True}),
        (ValueError, "'pearson'", plot.heatmap, matrix, {"kind": "pearson"}),
        (ValueError, "pixels=0", plot.heatmap, matrix, {"pixels": 0}),
        (ValueError, "empty", plot.heatmap, np.empty((0, 3)), {}),
        (ValueError, "worst=-1", plot.outliers, scores, {"worst": -1}),
        (ValueError, "alpha=5", plot.outliers, scores, {"alpha": 5}),
        (TypeError, "pairwise", plot.heatmap, scores, {}),
        (TypeError, "pairwise", plot.heatmap, chunkdist.nearest(frame, 1), {}),
        (TypeError, "outliers", plot.outliers, matrix, {}),
    ]:
        with pytest.raises(error, match=message):
            function(result, **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("function", [plot.heatmap, plot.outliers])
def test_a_missing_extra_is_named(function, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"chunkdist\[plot\]"):
        function(np.eye(2))


def test_a_heatmap_s_colours_span_the_pairs_and_not_the_diagonal():
    x = np.random.default_rng(0).standard_normal((20, 200))
    distances, products = chunkdist.pairwise(x), chunkdist.pairwise(x, "dot")
    low, high = chunkdist.plot.heatmap(distances).images[0].get_clim()
    assert (low, high) == pytest.approx((distances[distances > 0].min(), distances.max()))
    low, high = chunkdist.plot.heatmap(products).images[0].get_clim()
    assert -low == high == pytest.approx(np.abs(np.triu(products, 1)).max())


class TestControlChart:
    X = np.random.default_rng(0).standard_normal((500, 52))

    @pytest.mark.parametrize(("n", "r", "dtype"), [(500, 52, "f4"), (12, 1, "f8"), (9, 6, "f8")])
    def test_the_limit_is_the_models_though_no_row_is_near_it(self, n, r, dtype):
        x = self.X[:n, :r].astype(dtype)
        own, new = chunkdist.outliers(x), chunkdist.outliers(x[:9] * 0.9, reference=x)
        for scores, expected in [(own, limit_for_own_rows), (new, limit_for_new_rows)]:
            ax = plot.outliers(scores, alpha=1e-4)
            assert limit(ax) == pytest.approx(expected(n, r, 1e-4), rel=1e-4)
            assert limit(ax) < ax.get_ylim()[1]

    def test_a_robust_fits_limit_is_where_its_flags_change(self):
        x = self.X[:, :3].copy()
        x[:50] += 6
        scores = chunkdist.outliers(x, robust=True, alpha=0.001)
        drawn = limit(plot.outliers(scores, alpha=0.001))
        assert list(scores["distance"] > drawn) == list(scores["outlier"])
        assert drawn == pytest.approx(limit_for_new_rows(440, 3, 0.001), rel=2e-3)

    def test_rows_with_gaps_do_not_move_the_limit(self):
        x = self.X[:60, :3].copy()
        x[:20, 0] = np.nan
        ax = plot.outliers(chunkdist.outliers(x, nan_policy="omit"))
        assert limit(ax) == pytest.approx(limit_for_own_rows(40, 3, 0.025))

    def test_the_legend_says_which_limit_or_why_none(self):
        x = self.X[:, :2]
        for options, noted, expected in [
            ({"alpha": 0.05}, {}, "(α = 0.05)"),
            ({"alpha": 0.3}, {}, "pass alpha= for the limit"),
            ({"alpha": 0.3}, {"alpha": 0.3}, "(α = 0.3)"),
        ]:
            scores = chunkdist.outliers(x, **options)
            scores.attrs = noted
            assert texts(plot.outliers(scores).get_legend().texts)[1].endswith(expected)
        groups = pd.concat([chunkdist.outliers(x[:30]), chunkdist.outliers(x[30:])])
        assert texts(plot.outliers(groups).get_legend().texts)[1] == "no single limit"

    @pytest.mark.parametrize("form", ["pandas", "zoned", "periods", "dask", "xarray", "chunked"])
    def test_rows_stand_at_their_dates(self, frame, form):
        days = pd.to_datetime("2024-01-01") + pd.to_timedelta(np.arange(24) ** 2, "D")
        scores = frame.set_axis(days.rename("day")).dist.outliers(alpha=1e-9)
        plain = scores.astype({"outlier": bool})
        forms = {
            "pandas": lambda: scores,
            "zoned": lambda: scores.tz_localize("Asia/Tokyo"),
            "periods": lambda: scores.to_period("D"),
            "dask": lambda: dd.from_pandas(scores, npartitions=2),
            "xarray": plain.to_xarray,
            "chunked": lambda: plain.to_xarray().chunk(day=12),
        }
        np.testing.assert_array_equal(
            plot.outliers(forms[form]()).lines[0].get_xdata(), date2num(days)
        )

    def test_names_cover_no_point_and_no_other_name(self):
        x = pd.DataFrame(self.X[:, :3], pd.date_range("2024", periods=500, freq="h"))
        ax = plot.outliers(x.dist.outliers(), worst=8)
        ax.figure.canvas.draw()
        boxes = [text.get_bbox_patch().get_window_extent() for text in ax.texts]
        highest = ax.transData.transform(ax.lines[1].get_xydata())[:, 1].max()
        assert all(box.y0 > highest and box.count_overlaps(boxes) == 1 for box in boxes)


class TestDendrogram:
    X = np.random.default_rng(0).standard_normal((20, 2))

    def test_it_is_scipys_picture(self):
        from scipy.cluster import hierarchy

        tree, names = chunkdist.linkage(self.X, method="ward"), [f"${n}$" for n in range(20)]
        ax = chunkdist.plot.dendrogram(tree, names)
        expected = hierarchy.dendrogram(tree, labels=names, no_plot=True)
        assert [label.get_text() for label in ax.get_xticklabels()] == expected["ivl"]
        corners = np.dstack([(np.array(expected["icoord"]) - 5) / 10, expected["dcoord"]])
        drawn = np.array(ax.collections[0].get_segments())
        np.testing.assert_allclose(drawn, corners[np.argsort(corners[:, 1, 1])])

    def test_a_chain_too_deep_for_recursion_is_cut(self):
        ax = chunkdist.plot.dendrogram(chunkdist.linkage(np.arange(5000.0)[:, None] ** 2), leaves=3)
        assert [t.get_text() for t in ax.get_xticklabels()] == ["4999", "4998", "(4,998 rows)"]

    def test_a_heatmaps_tree_ends_at_its_rows(self):
        ax = chunkdist.plot.heatmap(chunkdist.pairwise(self.X), cluster=True)
        corners = np.concatenate(ax.child_axes[0].collections[0].get_segments())
        assert sorted(corners[corners[:, 0] == 0, 1]) == list(range(20))

    def test_refusals(self):
        with pytest.raises(TypeError, match="not a tree"):
            chunkdist.plot.dendrogram(np.ones((3, 4)))
        with pytest.raises(ValueError, match="1 names for 20 rows"):
            chunkdist.plot.dendrogram(chunkdist.linkage(self.X), ["a"])


def test_a_small_clustered_heatmap_keeps_its_labels_and_its_first_merge():
    r = pd.DataFrame([[1, 0.7, 0], [0.7, 1, 0], [0, 0, 1]], list("abc"), list("abc"), float)
    ax = plot.heatmap(r, cluster=True)
    ax.figure.canvas.draw()
    assert min(label.get_window_extent().x0 for label in ax.get_yticklabels()) >= 0
    assert plot.heatmaps._tree_of(r.to_numpy(), True)[:, 2] == pytest.approx([0.3, 1])
