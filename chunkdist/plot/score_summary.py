"""Outlier scores of any length, reduced in one pass to what a picture needs."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.plot.common import FARTHEST, PIECE, names_at, text_of
from chunkdist.plot.control_limit import probes_of

COLUMNS = ("distance", "outlier", "p_value", "count")


class Summary(NamedTuple):
    """What a picture needs of some consecutive rows. Its size does not grow with theirs."""

    rows: int
    missing: int
    flagged: int
    undated: int
    highest_flagged: float
    """Among the p-values. With the next, it brackets `alpha`."""
    lowest_unflagged: float
    points: pd.DataFrame
    """position, date and scores of the rows that would not hide each other."""
    worst: pd.DataFrame
    """The same columns for the farthest rows, and their names."""
    probes: pd.DataFrame
    """The same columns for the rows that reveal the control limit."""


def _dates_of(labels: pd.Index) -> np.ndarray:
    """The labels as local times, or NaT if they are something else."""
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    elif labels.dtype.kind == "M" or labels.inferred_type == "date":
        labels = pd.DatetimeIndex(labels).tz_localize(None)
    else:
        return np.full(len(labels), np.datetime64("NaT", "us"))
    return labels.to_numpy("M8[us]")


def _thinned(points: pd.DataFrame) -> pd.DataFrame:
    """The farthest point in each cell of a grid finer than a marker, on any scale of distance."""
    if len(points) <= 10_000:
        return points
    along = points["position" if points["date"].hasnans else "date"].to_numpy().astype(np.int64)
    column = ((along - along.min()) / (np.ptp(along) + 1) * 511).astype(int)
    level = np.log1p(points["distance"].to_numpy().clip(0, FARTHEST)) * 128
    kind = points["outlier"].to_numpy() + 2 * np.isinf(points["distance"].to_numpy())
    cell = (level.astype(int) * 512 + column) * 4 + kind
    return points.loc[points["distance"].groupby(cell, sort=False).idxmax()].reset_index(drop=True)


def _summarize(columns: Mapping[str, np.ndarray], worst: int, name: Callable = list) -> Summary:
    distance, rows = columns["distance"].astype(float), len(columns["distance"])
    scores = pd.DataFrame(
        {
            "position": np.arange(rows),
            "date": _dates_of(pd.Index(columns.get("label", pd.RangeIndex(rows)))),
            "distance": np.where(distance > FARTHEST, np.inf, distance),
            "outlier": columns["outlier"].astype(bool),
            "p_value": columns.get("p_value", np.full(rows, np.nan)).astype(float),
            "count": columns.get("count", 0),
        }
    )
    points = scores[~np.isnan(distance)]
    top = points.nlargest(worst, "distance")
    top = top.assign(name=pd.Series(name(top["position"].to_numpy()), top.index, object))
    p, is_flagged = points["p_value"].to_numpy(), points["outlier"].to_numpy()
    return Summary(
        rows=rows,
        missing=rows - len(points),
        flagged=int(is_flagged.sum()),
        undated=int(points["date"].isna().sum()),
        highest_flagged=p[is_flagged].max(initial=0),
        lowest_unflagged=p[~is_flagged].min(initial=1),
        points=_thinned(points),
        worst=top,
        probes=probes_of(points),
    )


def _summarize_frame(frame: pd.DataFrame, worst: int) -> Summary:
    def name(at: np.ndarray) -> list[str]:
        # A stored MultiIndex comes back as columns, ahead of the scores.
        levels = frame.iloc[at, : frame.columns.get_loc("distance")]
        labels = levels.itertuples(index=False, name=None) if levels.shape[1] > 1 else levels.index
        return [text_of(label) for label in labels]

    columns = {
        column: frame[column].to_numpy(float, na_value=0 if column == "outlier" else np.nan)
        for column in COLUMNS
        if column in frame
    }
    return _summarize(columns | {"label": frame.index}, worst, name)


def _join(parts: list[Summary], worst: int) -> Summary:
    rows, missing, flagged, undated, highest, lowest, *tables = zip(*parts)
    starts = np.cumsum([0, *rows])
    points, top, probes = (
        pd.concat(
            [t.assign(position=t["position"] + s) for t, s in zip(each, starts)], ignore_index=True
        )
        for each in tables
    )
    return Summary(
        rows=sum(rows),
        missing=sum(missing),
        flagged=sum(flagged),
        undated=sum(undated),
        highest_flagged=max(highest),
        lowest_unflagged=min(lowest),
        points=_thinned(points),
        worst=top.nlargest(worst, "distance"),
        probes=probes_of(probes),
    )


def _pieces_of(result: xr.Dataset, lazy: bool) -> list[dict[str, Any]]:
    """Consecutive rows' columns, which are delayed if `lazy`."""
    dims = result["distance"].dims
    variables = {name: result[name].variable for name in COLUMNS if name in result.data_vars}
    dated = [each for each in result.coords.values() if each.dtype.kind == "M" and each.dims]
    if len(dims) == 1 and dated:
        variables["label"] = dated[0].variable.to_base_variable()
    scores = xr.Dataset(variables).transpose(*dims)
    columns = [
        each.data.ravel() for each in (scores.chunk().unify_chunks() if lazy else scores).values()
    ]
    cuts = range(PIECE, scores["distance"].size, PIECE)
    pieces = (column.to_delayed() if lazy else np.split(column, cuts) for column in columns)
    return [dict(zip(variables, piece)) for piece in zip(*pieces)]


def summary_of(result: Any, worst: int) -> Summary:
    lazy = dask.is_dask_collection(result)
    steps: list[Any] = [_summarize, _summarize_frame, _join]
    summarize, summarize_frame, join = (
        partial(dask.delayed(step) if lazy else step, worst=worst) for step in steps
    )
    if isinstance(result, xr.Dataset):
        parts = list(map(summarize, _pieces_of(result, lazy)))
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
