"""Outlier scores, row by row."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.extras import require
from chunkdist.plot.common import FARTHEST, LITERAL, PIECE, axes, names_at, text_of
from chunkdist.space.request import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Summary(NamedTuple):
    """What a picture needs of some consecutive rows. Its size does not grow with theirs."""

    rows: int
    missing: int
    flagged: int
    points: pd.DataFrame
    """position, distance and outlier of the rows that would not hide each other."""
    worst: pd.DataFrame
    """The same columns for the farthest rows, and their names."""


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
        labels = levels.itertuples(index=False, name=None) if levels.shape[1] > 1 else levels.index
        return [text_of(label) for label in labels]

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
        summary.worst["name"] = names_at(result["distance"], result["distance"].dims, at)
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
    whole_number("worst", worst, 0)
    names = result.data_vars if isinstance(result, xr.Dataset) else getattr(result, "columns", ())
    if "distance" not in names or "outlier" not in names:
        raise TypeError(
            f"This {type(result).__name__} holds no scores. Pass a result of outliers()."
        )
    rows, missing, flagged, points, top = _summary(result, worst)

    ax = axes(ax)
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
    for x, distance, name in top[["position", "distance", "name"]].itertuples(index=False):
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
