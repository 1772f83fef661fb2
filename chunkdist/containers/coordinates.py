"""The labels of a matrix's two sides, as xarray coordinates."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.containers.table import Axis
from chunkdist.engine.calls import Call, to_array
from chunkdist.engine.plan import spans
from chunkdist.engine.rows import Rows
from chunkdist.engine.scan import GATHERED_LABELS, is_row_number

SUFFIX = "_other"
LABEL_CHUNK = 2**18

Side = tuple[Axis, Rows | None]


def plain(labels: pd.Index) -> np.ndarray:
    """Labels in a type that Zarr holds: numbers, times (in UTC) or text."""
    if isinstance(labels, pd.CategoricalIndex) or labels.dtype == object:
        labels = pd.Index(np.asarray(labels), tupleize_cols=False).infer_objects()
    if labels.dtype.kind == "M":
        return pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
    if labels.dtype.kind in "biufm" and (values := labels.to_numpy()).dtype != object:
        return values
    if isinstance(labels, xr.CFTimeIndex):
        return labels.to_numpy()
    return np.array([*map(str, labels.astype(object).where(labels.notna(), ""))], object)


def _read_labels(rows: Rows) -> np.ndarray:
    return plain(rows.labels())


def _lazy_labels(rows: Rows) -> Any:
    cuts = spans(len(rows), LABEL_CHUNK)
    calls = [Call(_read_labels, rows.only_labels()[cut].deferred()) for cut in cuts]
    dtype = plain(rows.no_labels).dtype
    return to_array(calls, (tuple(cut.stop - cut.start for cut in cuts),), dtype)


def _levels(index: pd.Index, dim: str) -> list[str]:
    return [f"{dim}_{n}" if name is None else str(name) for n, name in enumerate(index.names)]


def _side(axis: Axis, rows: Rows | None, rename: Any, stored: bool) -> xr.Coordinates:
    dims, index = tuple(map(rename, axis.dims)), axis.index
    if axis.coords or len(dims) != 1:
        variables = {
            rename(name): xr.Variable(
                tuple(map(rename, each.dims)), _values(each, stored), each.attrs
            )
            for name, each in axis.coords.items()
        }
        return xr.Coordinates(variables)
    if index is None:
        if rows is None or not rows.has_labels:
            return xr.Coordinates()
        # Too many to gather. On disk, xarray would load a coordinate named after its dimension.
        name = rename(f"{axis.dims[0]}_label") if stored else dims[0]
        return xr.Coordinates({name: xr.Variable(dims, _lazy_labels(rows))}, indexes={})
    if isinstance(index, pd.MultiIndex):
        index = index.set_names([rename(name) for name in _levels(index, axis.dims[0])])
        if not stored:
            return xr.Coordinates.from_pandas_multiindex(index, dims[0])
        return xr.Coordinates({n: (dims, plain(index.get_level_values(n))) for n in index.names})
    if not stored:
        return xr.Coordinates({dims[0]: index.rename(dims[0])})
    if len(index) > GATHERED_LABELS and is_row_number(index):  # xarray would load them all.
        return xr.Coordinates()
    zone = {"time_zone": str(index.tz)} if getattr(index, "tz", None) else {}
    return xr.Coordinates({dims[0]: (dims, plain(index), zone)})


def _values(variable: xr.Variable, stored: bool) -> Any:
    if not stored:
        return variable.data
    values = variable.to_numpy()
    if values.dtype.kind in "biufcmM" or hasattr(values.flat[0], "calendar"):
        return values
    return plain(pd.Index(values.ravel(), tupleize_cols=False)).reshape(values.shape)


def labels(name: str, sides: tuple[Side, Side], stored: bool) -> tuple[tuple[str, ...], xr.Dataset]:
    """The dimensions and coordinates of a matrix called `name`."""

    def own(label: Any) -> str:
        text = str(label).replace("/", "_").replace("\\", "_").strip(".") if stored else label
        return f"{text}_" if text in (name, "", "zarr.json") else text

    taken = {own(each) for each in (*sides[0][0].dims, *sides[0][0].coords)}

    def other(label: Any) -> str:
        text = f"{own(label)}{SUFFIX}"
        return other(text) if text in taken else text

    coordinates = xr.Dataset(coords=_side(*sides[0], own, stored))
    dims = (*map(own, sides[0][0].dims), *map(other, sides[1][0].dims))
    return dims, coordinates.assign_coords(_side(*sides[1], other, stored))


def data_array(values: Any, name: str, sides: tuple[Side, Side]) -> xr.DataArray:
    dims, coordinates = labels(name, sides, stored=False)
    shaped = values.reshape(sides[0][0].shape + sides[1][0].shape)  # type: ignore[operator]
    return xr.DataArray(shaped, coordinates.coords, dims, name)
