"""Outlier scores as a control chart."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.extras import require
from chunkdist.plot.common import LITERAL, axes
from chunkdist.plot.control_limit import control_limit, likely_alpha
from chunkdist.plot.score_summary import Summary, summary_of
from chunkdist.space.request import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LINE_POINTS, LETTER_POINTS = 14, 6  # The room that a name takes.


def _draw_points(ax: "Axes", points: pd.DataFrame, summary: Summary) -> None:
    dots: dict[str, Any] = {"markeredgewidth": 0, "rasterized": summary.rows > 10_000}
    usual, far = points[~points["outlier"]], points[points["outlier"]]
    ax.plot(usual["x"], usual["distance"], "o", color="0.55", ms=3.5, **dots)
    label = f"{summary.flagged:,} flagged"
    ax.plot(far["x"], far["distance"], "o", color="C3", ms=4.5, label=label, **dots)


def _draw_limit(ax: "Axes", summary: Summary, alpha: float | None) -> float | None:
    alpha = alpha or likely_alpha(summary.highest_flagged, summary.lowest_unflagged)
    limit = control_limit(summary.probes, alpha) if alpha else None
    if limit:
        label = f"limit {limit:.2f} (α = {alpha:.3g})"
        ax.axhline(limit, color="black", linestyle="--", linewidth=1, label=label)
    elif len(summary.probes):
        ax.plot([], [], " ", label="no single limit" if alpha else "pass alpha= for the limit")
    return limit


def _label_across(ax: "Axes", summary: Summary, dates: Any) -> None:
    if dates:
        ax.xaxis_date()
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    else:
        margin = max(summary.rows / 40, 0.5)
        ax.set_xlim(-margin, max(summary.rows - 1, 0) + margin)
        ax.locator_params(axis="x", integer=True, nbins=6)
    gaps = f" ({summary.missing:,} with gaps not shown)" if summary.missing else ""
    ax.set_xlabel(("date" if dates else "row") + gaps)


def _spread(centres: np.ndarray, width: float) -> np.ndarray:
    """Ascending places between 0 and 1, moved so that boxes of this width do not overlap."""
    offsets = width * np.arange(len(centres))
    starts = np.maximum.accumulate(np.maximum(centres - offsets, width / 2))
    return np.minimum(starts, 1 - width / 2 - offsets[-1]) + offsets


def _name_above(ax: "Axes", top: pd.DataFrame, highest: float) -> float:
    """Name rows in a strip above all points. Returns the height of its floor, within the axes."""
    across, up = np.array(ax.bbox.size) * 72 / ax.figure.dpi
    width = min(1, (max(map(len, top["name"]), default=0) + 2) * LETTER_POINTS / across)
    lines = math.ceil(len(top) / int(1 / width))
    floor = max(0.5, 1 - (lines + 1) * LINE_POINTS / up)
    scale = ax.yaxis.get_transform()
    ceiling = scale.inverted().transform(scale.transform([highest]) / (floor - 0.04))[0]
    ax.set_ylim(0, ceiling)

    left, right = ax.get_xlim()
    centres = (top["x"].to_numpy() - left) / (right - left)
    order, levels = np.argsort(centres, kind="stable"), np.zeros(len(top), int)
    for level in range(lines):
        own = order[level::lines]
        centres[own], levels[own] = _spread(centres[own], width), level
    for row, centre, level in zip(top.itertuples(), centres, levels):
        is_endless = row.distance == np.inf
        ax.annotate(
            row.name, (row.x, floor if is_endless else row.distance),
            (centre, floor + (1 - floor) * (level + 1.2) / (lines + 1)),
            xycoords=ax.get_xaxis_transform() if is_endless else "data", textcoords="axes fraction",
            ha="center", va="center", fontsize="small", zorder=3 + lines - level,
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "color": "0.4", "relpos": (0.5, 0)},
            bbox={"facecolor": "white", "linewidth": 0, "pad": 1}, **LITERAL,
        )  # fmt: skip
    return floor


def outliers(
    result: Any, *, ax: "Axes | None" = None, worst: int = 5, alpha: float | None = None
) -> "Axes":
    """Draw each row's distance against its date or position, with the control limit.

    The limit is the distance whose p-value is `alpha`. Infinite distances are triangles above all
    others, and rows with gaps are counted below the axis. A large result is read once, and points
    that others would hide are left out.

    Parameters
    ----------
    result : DataFrame or Dataset
        From `outliers`: in memory, lazy or stored.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, in a new figure.
    worst : int
        How many of the farthest rows to name.
    alpha : float, optional
        The one that `outliers` was given. By default ``result.attrs["alpha"]``; or else 0.025, or
        the one customary level, if the flags agree with it. The legend states it.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> x = np.random.default_rng(0).standard_normal((100, 2))
    >>> x[7] = 9
    >>> ax = chunkdist.plot.outliers(chunkdist.outliers(x), worst=1)
    >>> [text.get_text() for text in [*ax.texts, *ax.get_legend().texts]]
    ['7', '2 flagged', 'limit 2.68 (α = 0.025)']
    """
    require("matplotlib.pyplot", "plot")
    whole_number("worst", worst, 0)
    names = result.data_vars if isinstance(result, xr.Dataset) else getattr(result, "columns", ())
    if "distance" not in names or "outlier" not in names:
        raise TypeError(
            f"This {type(result).__name__} holds no scores. Pass a result of outliers()."
        )
    if alpha is None and isinstance(result, pd.DataFrame | xr.Dataset):
        alpha = result.attrs.get("alpha")
    if alpha is not None and not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha={alpha!r} is not allowed. Give a probability between 0 and 1.")
    summary = summary_of(result, worst)
    is_dated = len(summary.points) and not summary.undated
    dates = require("matplotlib.dates", "plot") if is_dated else None
    points, top = (
        each.assign(x=dates.date2num(each["date"].to_numpy()) if dates else each["position"])
        for each in (summary.points, summary.worst)
    )

    ax = axes(ax)
    is_endless = np.isinf(points["distance"])
    finite = points[~is_endless]
    _draw_points(ax, finite, summary)
    ax.update_datalim(np.c_[points["x"], np.zeros(len(points))])
    limit = _draw_limit(ax, summary, alpha)
    usual = limit or finite["distance"][~finite["outlier"]].max()
    highest = finite["distance"].to_numpy().max(initial=limit or 0) or 1
    if highest > 20 * usual > 0:  # Or all the other rows would be one line.
        ax.set_yscale("symlog", linthresh=10 ** math.floor(math.log10(usual)))
    ax.autoscale_view()
    _label_across(ax, summary, dates)
    floor = _name_above(ax, top, highest)
    if is_endless.any():
        at, edge = points["x"][is_endless], ax.get_xaxis_transform()
        ax.plot(at, np.full(len(at), floor), "^", color="C3", transform=edge, label="infinite")
    ax.set_ylabel("Mahalanobis distance")
    ax.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4.3, ncols=3, frameon=False,
        fontsize="small", columnspacing=0.8, handletextpad=0.3,
    )  # fmt: skip
    return ax
