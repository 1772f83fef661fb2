"""A matrix as a heatmap."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from chunkdist.extras import require
from chunkdist.plot.colours import KINDS, Scale, kind_by_diagonal, overflow
from chunkdist.plot.common import LITERAL, PIECE, axes, names_at
from chunkdist.plot.trees import Branches
from chunkdist.space.request import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CLUSTER_ROWS = 5000  # Linkage needs every value in memory.
ALL_TICKS, SOME_TICKS = 30, 8
TREE_WIDTH = 0.2  # Of the matrix's.


def _as_matrix(result: Any) -> tuple[xr.DataArray, list[Any], list[Any]]:
    """Any matrix as a DataArray, with the dimensions that go down and those that go across."""
    dims = ["row", "row_other"]
    # Edge tables and scores are DataFrames too, but of mixed types.
    if isinstance(result, pd.DataFrame) and len(set(result.dtypes)) == 1:
        labels = {dim: axis.to_flat_index().rename(dim) for dim, axis in zip(dims, result.axes)}
        result = xr.DataArray(result.to_numpy(), labels, dims, result.attrs.get("kind"))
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


def _tree_of(values: np.ndarray, similarity: bool) -> np.ndarray | None:
    gaps = squareform(values, checks=False).astype(float) * (-1 if similarity else 1)
    mirror = squareform(values.T, checks=False) * (-1.0 if similarity else 1.0)
    if not np.allclose(gaps, mirror, equal_nan=True):
        raise ValueError("cluster=True needs a symmetric matrix. Use pairwise() without other=.")
    if not (known := np.isfinite(gaps)).any():
        return None
    # Heights start from a row's likeness to itself.
    gaps -= -float(values[np.isfinite(values)].max()) if similarity else min(gaps[known].min(), 0)
    gaps /= gaps[known].max() or 1
    gaps[~known] = 1.25  # Past every known pair, so rows with gaps end up at the edge.
    return hierarchy.linkage(gaps, "average")


def _draw_beside(tree: np.ndarray, ax: "Axes") -> None:
    """Draw a tree to the right of the rows, and cut where its leaves would run together."""
    side = ax.inset_axes((1.01, 0, TREE_WIDTH, 1))
    Branches.of(tree, max(2, int(ax.bbox.height / 4)), by_size=True).draw(side, is_sideways=True)
    side.set(xlim=(0, None), ylim=ax.get_ylim())
    side.set_axis_off()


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

    Values far beyond the rest share the last colour, and the bar then ends in an arrow.

    Parameters
    ----------
    result : array, DataFrame or DataArray
        From `pairwise`: in memory, lazy or stored. Grid cells are laid out row by row.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    kind : {"distance", "similarity"}, optional
        Similarities get colours from 0, or around 0 if some are negative. By default a DataArray's
        name or a DataFrame's ``attrs["kind"]`` decides, or else the diagonal or a negative value.
    cluster : bool
        Order rows and columns by average linkage, and draw that tree. For symmetric matrices of up
        to 5,000 rows.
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
    if kind not in (None, *KINDS):
        raise ValueError(f"kind={kind!r} is not allowed. Give 'distance' or 'similarity'.")
    whole_number("pixels", 1 if pixels is None else pixels, 1)
    array, *sides = _as_matrix(result)
    n, m = shape = tuple(math.prod(array.sizes[dim] for dim in dims) for dims in sides)
    if cluster and (n != m or n > CLUSTER_ROWS):
        raise ValueError(
            f"cluster=True needs a square matrix of at most {CLUSTER_ROWS:,} rows, and this one is "
            f"{n:,} × {m:,}. Draw a sample of the rows, or sort them before pairwise()."
        )
    values = xr.DataArray(array.to_numpy().reshape(shape)) if cluster else array
    name = kind or (str(array.name) if array.name in KINDS else kind_by_diagonal(values))
    if cluster:
        tree = _tree_of(values.data, name == "similarity")
        order = np.arange(n) if tree is None else hierarchy.leaves_list(tree)
        values = xr.DataArray(values.data[np.ix_(order, order)])

    ax = axes(ax, "compressed")  # "constrained" may push a square's labels off the figure.
    room = [pixels or max(1, int(size)) for size in (ax.bbox.height, ax.bbox.width)]
    room = [min(room)] * 2 if n == m else room
    image = _means(values, (n, m), tuple(map(min, shape, room)))
    name = name or ("similarity" if (image < 0).any() else None)

    scale = Scale.of(image, name)
    colors = pyplot.get_cmap(style.pop("cmap", scale.cmap))
    limits: Any = {} if "norm" in style else {"vmin": scale.vmin, "vmax": scale.vmax}
    layout: dict[str, Any] = {
        "origin": "upper",
        "extent": (-0.5, m - 0.5, n - 0.5, -0.5),
        "aspect": "equal" if n == m else "auto",
        "interpolation": "nearest" if min(shape) <= 100 else "antialiased",  # Sharp if wide.
    }
    shown = ax.imshow(image, colors.with_extremes(bad="0.6"), **layout | limits | style)
    label = ("" if image.shape == shape else "mean ") + (name or "value")
    gap = 0.03
    if cluster and tree is not None:
        _draw_beside(tree, ax)
        if not ax.figure.figure.get_layout_engine():  # Nothing else would leave room for it.
            gap += 0.75 * TREE_WIDTH
    ax.figure.colorbar(
        shown, ax=ax, label=label, pad=gap, extend=overflow(image, *shown.get_clim())
    )
    for axis, dims, length, turn in zip((ax.yaxis, ax.xaxis), sides, shape, (0, 90)):
        count = length if length <= ALL_TICKS else SOME_TICKS
        ticks = np.linspace(0, length - 1, count).round().astype(int)
        names = names_at(array, dims, order[ticks] if cluster else ticks)
        axis.set_ticks(ticks, names, rotation=turn, fontsize="small", **LITERAL)
        if dims not in (["row"], ["row_other"]):
            axis.set_label_text(", ".join(map(str, dims)), **LITERAL)
    return ax
