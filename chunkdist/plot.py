"""Pictures of results, on matplotlib. A large result is reduced to what the picture can show."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from chunkdist.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["heatmap", "outliers"]

CLUSTER_ROWS = 5000  # Linkage needs every value in memory.
PIECE = 2**20  # Values of an in-memory result that are handled at once.
FARTHEST = 1e200  # matplotlib's scales overflow near the largest float.
ALL_TICKS, SOME_TICKS = 30, 8
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$5 to $9" is not a formula.


def _axes(ax: "Axes | None") -> "Axes":
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} is not allowed. Give a whole number from {least} up.")


def _text(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(_text, label))
    if isinstance(label, pd.Timestamp):
        return str(label).removesuffix(" 00:00:00")
    text = f"{label:.12g}" if isinstance(label, float) else " ".join(str(label).split())
    return text if len(text) <= 32 else f"{text[:20]}…{text[-11:]}"


def _names(array: xr.DataArray, dims: Sequence[Any], positions: Any) -> list[str]:
    """Labels at these flat positions along `dims`. Lazy labels are read only there."""
    if not dims or not len(positions):
        return [""] * len(positions)
    parts = []
    for dim, at in zip(dims, np.unravel_index(positions, [array.sizes[dim] for dim in dims])):
        along = (
            [dim] if dim in array.coords else [k for k in array.coords if array[k].dims == (dim,)]
        )
        for values in [array[name].variable[at].to_numpy() for name in along] or [at]:
            # By way of text, or float32's 0.1 would show as 0.10000000149.
            values = values.astype(str).astype(float) if values.dtype == "f4" else values
            parts.append(pd.Index(values, tupleize_cols=False))
    return [_text(label) for label in zip(*parts)]


def _as_matrix(result: Any) -> tuple[xr.DataArray, list[Any], list[Any]]:
    """Any matrix as a DataArray, with the dimensions that go down and those that go across."""
    dims = ["row", "row_other"]
    # Edge tables and scores are DataFrames too, but of mixed types.
    if isinstance(result, pd.DataFrame) and len(set(result.dtypes)) == 1:
        labels = {dim: axis.to_flat_index().rename(dim) for dim, axis in zip(dims, result.axes)}
        result = xr.DataArray(result.to_numpy(), labels, dims)
    elif isinstance(result, np.ndarray | da.Array) and result.ndim in (1, 2):
        result = xr.DataArray(result, dims=dims[: result.ndim]).rename(None)
    if not isinstance(result, xr.DataArray) or result.dtype.kind not in "biuf" or not result.ndim:
        raise TypeError(
            f"This {type(result).__name__} is not a matrix. Pass a result of pairwise()."
        )
    if not result.size:
        raise ValueError(f"A matrix of shape {result.shape} is empty. Pass one that has values.")
    across = [dim for dim in result.dims[1:] if result.ndim == 2 or str(dim).endswith("_other")]
    down = [dim for dim in result.dims if dim not in across]
    return result.transpose(*down, *across), down, across


def _starts(bins: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(bins, prepend=-1))


def _add(values: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Sums over the cells that share a pixel, given the pixel of each row and column."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.add.reduceat(values, _starts(across), axis=1, dtype=float)
        return np.add.reduceat(sums, _starts(down), axis=0)


def _bins(span: tuple[int, int], length: int, pixels: int) -> np.ndarray:
    return np.arange(*span, dtype=np.int64) * pixels // length


def _totals(block: np.ndarray, spans: Any, shape: Any, pixels: Any) -> np.ndarray:
    """The sum and the count of a block's finite values, in each pixel that it touches."""
    bins, finite = list(map(_bins, spans, shape, pixels)), np.isfinite(block)
    values = block if finite.all() else np.where(finite, block, 0)
    return np.dstack([_add(values, *bins), _add(finite, *bins)])


def _located(block: np.ndarray, shape: Any, pixels: Any, block_info: Any = None) -> np.ndarray:
    return _totals(block, block_info[0]["array-location"], shape, pixels)


def _means(array: xr.DataArray, shape: tuple[int, int], pixels: Sequence[int]) -> np.ndarray:
    """The mean of the finite values under each pixel, in one pass over the blocks."""
    if array.chunks:
        flat = array.data.reshape(shape)
        edges = [np.unique([0, *np.cumsum(sizes)]) for sizes in flat.chunks]  # None empty.
        flat = flat.rechunk([tuple(np.diff(each).tolist()) for each in edges])
    else:
        each = shape[0] // len(array)
        step = max(1, PIECE * len(array) // array.size)
        edges = [np.r_[0 : len(array) : step, len(array)] * each, np.array([0, shape[1]])]
    touched = [
        [np.arange(a * k // n, (b - 1) * k // n + 1) for a, b in pairwise(cuts)]
        for cuts, n, k in zip(edges, shape, pixels)
    ]
    if array.chunks:
        chunks = (*(tuple(map(len, side)) for side in touched), (2,))
        meta = np.empty((0, 0, 0))
        totals = flat.map_blocks(
            _located, shape, pixels, chunks=chunks, new_axis=2, meta=meta
        ).compute()
    else:
        strips = (
            (
                array.variable[a // each : b // each].to_numpy().reshape(b - a, -1),
                [(a, b), edges[1]],
            )
            for a, b in pairwise(edges[0])
        )
        totals = np.concatenate([_totals(*strip, shape, pixels) for strip in strips])
    # A pixel on the border between blocks has a share in each.
    sums, counts = np.moveaxis(_add(totals, *map(np.concatenate, touched)), 2, 0)
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def _has_unit_diagonal(array: xr.DataArray) -> bool:
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        return False
    diagonal = array.variable[:64, :64].to_numpy().diagonal()
    return bool(np.isfinite(diagonal).any() and np.allclose(diagonal[np.isfinite(diagonal)], 1))


def _cluster_order(values: np.ndarray, similarity: bool) -> np.ndarray:
    gaps = squareform(values, checks=False).astype(float) * (-1 if similarity else 1)
    mirror = squareform(values.T, checks=False) * (-1.0 if similarity else 1.0)
    if not np.allclose(gaps, mirror, equal_nan=True):
        raise ValueError("cluster=True needs a symmetric matrix. Use pairwise() without other=.")
    if not (known := np.isfinite(gaps)).any():
        return np.arange(len(values))
    gaps -= gaps[known].min()
    gaps /= gaps[known].max() or 1
    gaps[~known] = 2  # Past every known pair, so rows with gaps end up at the edge.
    return hierarchy.leaves_list(hierarchy.linkage(gaps, "average"))


def heatmap(
    result: Any,
    *,
    ax: "Axes | None" = None,
    kind: Literal["distance", "similarity"] | None = None,
    cluster: bool = False,
    pixels: int | None = None,
    **style: Any,
) -> "Axes":
    """Draw a matrix, with its labels and a colour bar. Missing values are grey.

    Parameters
    ----------
    result : array, DataFrame or DataArray
        From `pairwise`: in memory, lazy or stored. Grid cells are laid out row by row.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    kind : {"distance", "similarity"}, optional
        Similarities get diverging colours from −1 to 1. By default a DataArray's name decides;
        any other matrix is a similarity if it shows a negative value or has ones on its diagonal.
    cluster : bool
        Order rows and columns by average linkage. For symmetric matrices of up to 5,000 rows.
    pixels : int, optional
        The most pixels along each side; by default, as many as the axes have. A larger matrix is
        read once, block by block, and each pixel shows the mean of the values under it.
    **style
        For ``imshow``, such as `cmap`, `vmin` and `vmax`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> df = pd.DataFrame({"x": [0, 9, 1, 8]}, index=["a", "b", "c", "d"])
    >>> ax = chunkdist.plot.heatmap(df.dist.pairwise(), cluster=True)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['a', 'c', 'b', 'd']
    """
    pyplot = require("matplotlib.pyplot", "plot")
    if kind not in (None, "distance", "similarity"):
        raise ValueError(f"kind={kind!r} is not allowed. Give 'distance' or 'similarity'.")
    _require_count("pixels", 1 if pixels is None else pixels, 1)
    array, *sides = _as_matrix(result)
    n, m = shape = tuple(math.prod(array.sizes[dim] for dim in dims) for dims in sides)
    if cluster and (n != m or n > CLUSTER_ROWS):
        raise ValueError(
            f"cluster=True needs a square matrix of at most {CLUSTER_ROWS:,} rows, and this one is "
            f"{n:,} × {m:,}. Draw a sample of the rows, or sort them before pairwise()."
        )
    values = xr.DataArray(array.to_numpy().reshape(shape)) if cluster else array
    name = kind or (array.name if array.name in ("distance", "similarity") else None)
    similarity = name == "similarity" if name else _has_unit_diagonal(values)
    if cluster:
        order = _cluster_order(values.data, similarity)
        values = xr.DataArray(values.data[np.ix_(order, order)])

    ax = _axes(ax)
    room = [pixels or max(1, int(size)) for size in (ax.bbox.height, ax.bbox.width)]
    room = [min(room)] * 2 if n == m else room
    image = _means(values, (n, m), tuple(map(min, shape, room)))
    similarity = similarity or (not name and bool((image < 0).any()))

    colors = pyplot.get_cmap(style.pop("cmap", "RdBu_r" if similarity else "viridis"))
    limits: Any = {"vmin": -1, "vmax": 1} if similarity and "norm" not in style else {}
    layout: dict[str, Any] = {
        "origin": "upper",
        "extent": (-0.5, m - 0.5, n - 0.5, -0.5),
        "aspect": "equal" if n == m else "auto",
        "interpolation": "nearest" if min(shape) <= 100 else "antialiased",  # Sharp if wide.
    }
    shown = ax.imshow(image, colors.with_extremes(bad="0.6"), **layout | limits | style)
    label = "similarity" if similarity else "distance"
    ax.figure.colorbar(shown, ax=ax, label=label if image.shape == shape else f"mean {label}")
    for axis, dims, length, turn in zip((ax.yaxis, ax.xaxis), sides, shape, (0, 90)):
        count = length if length <= ALL_TICKS else SOME_TICKS
        ticks = np.linspace(0, length - 1, count).round().astype(int)
        names = _names(array, dims, order[ticks] if cluster else ticks)
        axis.set_ticks(ticks, names, rotation=turn, fontsize="small", **LITERAL)
        if dims not in (["row"], ["row_other"]):
            axis.set_label_text(", ".join(map(str, dims)), **LITERAL)
    return ax


class _Summary(NamedTuple):
    """What a picture needs of some consecutive rows. Its size does not grow with theirs."""

    rows: int
    missing: int
    flagged: int
    points: pd.DataFrame
    """position, distance and outlier of the rows that would not hide each other."""
    worst: pd.DataFrame
    """Those of the farthest rows, and their names."""


def _thinned(points: pd.DataFrame, rows: int) -> pd.DataFrame:
    """The farthest point in each cell of a grid finer than a marker, on any scale of distance."""
    if len(points) <= 10_000:
        return points
    level = np.log1p(points["distance"].to_numpy().clip(0, FARTHEST)) * 128
    kind = points["outlier"].to_numpy() + 2 * np.isinf(points["distance"].to_numpy())
    cell = (level.astype(int) * 512 + points["position"].to_numpy() * 512 // rows) * 4 + kind
    return points.loc[points["distance"].groupby(cell, sort=False).idxmax()].reset_index(drop=True)


def _summarize(
    distance: np.ndarray, outlier: np.ndarray, worst: int, name: Callable = list
) -> _Summary:
    distance = distance.astype(float)
    distance[distance > FARTHEST] = np.inf
    at = np.flatnonzero(~np.isnan(distance))
    points = pd.DataFrame({"position": at, "distance": distance[at], "outlier": outlier[at]})
    top = points.nlargest(worst, "distance")
    top = top.assign(name=pd.Series(name(top["position"].to_numpy()), top.index, object))
    rows = len(distance)
    return _Summary(rows, rows - len(at), int(outlier.sum()), _thinned(points, rows), top)


def _summarize_frame(frame: pd.DataFrame, worst: int) -> _Summary:
    def name(at: np.ndarray) -> list[str]:
        # A stored MultiIndex comes back as columns, ahead of the scores.
        levels = frame.iloc[at, : frame.columns.get_loc("distance")]
        labels = levels.itertuples(False, None) if levels.shape[1] > 1 else levels.index
        return [_text(label) for label in labels]

    distance = frame["distance"].to_numpy(float, na_value=np.nan)
    return _summarize(distance, frame["outlier"].to_numpy(bool, na_value=False), worst, name)


def _join(parts: list[_Summary], worst: int) -> _Summary:
    rows, missing, flagged, *tables = zip(*parts)
    starts = np.cumsum([0, *rows])
    points, top = (
        pd.concat(
            [t.assign(position=t["position"] + s) for t, s in zip(each, starts)], ignore_index=True
        )
        for each in tables
    )
    points, top = _thinned(points, sum(rows)), top.nlargest(worst, "distance")
    return _Summary(sum(rows), sum(missing), sum(flagged), points, top)


def _summary(result: Any, worst: int) -> _Summary:
    lazy = dask.is_dask_collection(result)
    steps: list[Any] = [_summarize, _summarize_frame, _join]
    summarize, summarize_frame, join = (
        partial(dask.delayed(step) if lazy else step, worst=worst) for step in steps
    )
    if isinstance(result, xr.Dataset):
        scores = result[["distance", "outlier"]].transpose(*result["distance"].dims)
        columns = [
            each.data.ravel()
            for each in (scores.chunk().unify_chunks() if lazy else scores).values()
        ]
        cuts = range(PIECE, scores["distance"].size, PIECE)
        parts = list(
            map(summarize, *(c.to_delayed() if lazy else np.split(c, cuts) for c in columns))
        )
    elif lazy:
        parts = list(map(summarize_frame, result.to_delayed()))
    else:
        parts = [
            summarize_frame(result.iloc[at : at + PIECE])
            for at in range(0, len(result) or 1, PIECE)
        ]
    while len(parts) > 1:
        parts = [join(parts[at : at + 8]) for at in range(0, len(parts), 8)]
    summary = parts[0].compute() if lazy else parts[0]
    if isinstance(result, xr.Dataset):
        at = summary.worst["position"].to_numpy()
        summary.worst["name"] = _names(result["distance"], result["distance"].dims, at)
    return summary


def outliers(result: Any, *, ax: "Axes | None" = None, worst: int = 5) -> "Axes":
    """Draw each row's distance against its position, with the cut-off and the worst rows named.

    The cut-off is drawn at the largest distance that is not flagged. Infinite distances are
    triangles on the top edge, and rows with gaps are counted below the axis. A large result is read
    once, and points that others would hide are left out.

    Parameters
    ----------
    result : DataFrame or Dataset
        From `outliers`: in memory, lazy or stored.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    worst : int
        How many of the farthest rows to name.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> x = np.random.default_rng(0).standard_normal((100, 2))
    >>> x[7] = 9
    >>> ax = chunkdist.plot.outliers(chunkdist.outliers(x), worst=1)
    >>> [text.get_text() for text in ax.texts]
    ['7']
    """
    require("matplotlib.pyplot", "plot")
    _require_count("worst", worst, 0)
    names = result.data_vars if isinstance(result, xr.Dataset) else getattr(result, "columns", ())
    if "distance" not in names or "outlier" not in names:
        raise TypeError(
            f"This {type(result).__name__} holds no scores. Pass a result of outliers()."
        )
    rows, missing, flagged, points, top = _summary(result, worst)

    ax = _axes(ax)
    endless = np.isinf(points["distance"])
    usual, far = points[~points["outlier"] & ~endless], points[points["outlier"] & ~endless]
    dots: dict[str, Any] = {"linestyle": "", "markeredgewidth": 0, "rasterized": rows > 10_000}
    for each, color, size, label in [
        (usual, "0.55", 3.5, None),
        (far, "C3", 4.5, f"{flagged:,} flagged"),
    ]:
        ax.plot(
            each["position"],
            each["distance"],
            marker="o",
            color=color,
            ms=size,
            label=label,
            **dots,
        )
    if len(usual):
        cut = usual["distance"].max()
        ax.axhline(cut, color="black", linestyle="--", linewidth=1, label=f"cut-off {cut:.3g}")
        if far["distance"].max() > 20 * cut > 0:  # Or all the other rows would be one line.
            ax.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(cut)))
    edge = ax.get_xaxis_transform()
    if endless.any():
        at = points["position"][endless]
        ax.plot(
            at, np.ones(len(at)), "^", color="C3", transform=edge, clip_on=False, label="infinite"
        )
    ax.margins(y=0.08)
    margin = max(rows / 40, 0.5)
    ax.set(xlim=(-margin, max(rows - 1, 0) + margin), ylim=(0, None), ylabel="Mahalanobis distance")
    ax.set_xlabel(f"row ({missing:,} with gaps not shown)" if missing else "row")
    ax.locator_params(axis="x", integer=True, nbins=6)
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=3.6, ncols=3, frameon=False
    )

    taken: list[tuple[int, float]] = []
    step = 13 / 72 * ax.figure.dpi / ax.bbox.height  # One line of text.
    for x, distance, name in top[["position", "distance", "name"]].itertuples(False):
        y = 1.0 if distance == np.inf else (ax.transData - ax.transAxes).transform((x, distance))[1]
        height = min([y, 1 - step, *(h - step for at, h in taken if abs(at - x) < rows / 2)])
        taken.append((x, height))
        side = 1 if x < rows / 2 else -1
        ax.annotate(
            name, (x, 1 if distance == np.inf else distance), (x + side * 2 * margin, height),
            xycoords=edge if distance == np.inf else "data", textcoords=edge,
            ha="left" if side > 0 else "right", va="center", fontsize="small",
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "relpos": (side < 0, 0.5)},
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}, **LITERAL,
        )  # fmt: skip
    return ax
