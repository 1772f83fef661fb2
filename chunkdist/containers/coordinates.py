"""The labels of a matrix's two sides, as xarray coordinates."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.containers.table import Axis
from chunkdist.prepare.scan import GATHERED_LABELS, is_row_number
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import spans
from chunkdist.runtime.tasks import Call, to_array

LABEL_CHUNK = 2**18

Side = tuple[Axis, Rows | None]


def plain(labels: pd.Index) -> np.ndarray:
    """Labels in a type that Zarr holds: numbers, times (in UTC) or text."""
    if isinstance(labels, pd.CategoricalIndex) or labels.dtype == object:
        labels = pd.Index(np.asarray(labels), tupleize_cols=False).infer_objects()
    if labels.dtype.kind == "M":
        return pd.to_datetime(labels, utc=True).tz_localize(None).to_numpy()
    if labels.dtype.kind in "biufm":
        values = labels.to_numpy()
        is_rounded = (
            labels.dtype.kind in "iu"
            and labels.hasnans
            and np.nanmax(abs(values), initial=0) >= 2**53
        )
        if values.dtype != object and not is_rounded:
            return values
    return np.array([*map(str, labels.astype(object).where(labels.notna(), ""))], object)


def _read_labels(rows: Rows) -> np.ndarray:
    return plain(rows.labels())


def _lazy_labels(rows: Rows) -> Any:
    cuts = spans(len(rows), LABEL_CHUNK)
    calls = [Call(_read_labels, rows.only_labels()[cut].deferred()) for cut in cuts]
    dtype = plain(rows.no_labels).dtype
    return to_array(calls, (tuple(cut.stop - cut.start for cut in cuts),), dtype)


def free_name(name: str, taken: Any) -> str:
    return free_name(f"{name}_", taken) if name in taken else name


def suffix(own: Any, others: Any, ending: str = "_other") -> str:
    """An ending that sets the `others` apart from one's `own` names."""
    clashes = any(f"{name}{ending}" in own for name in others)
    return suffix(own, others, f"{ending}_other") if clashes else ending


def _levels(index: pd.Index, dim: str) -> list[str]:
    names = [dim]
    for number, name in enumerate(index.names):
        names.append(free_name(f"{dim}_{number}" if name is None else str(name), names))
    return names[1:]


def _side(axis: Axis, rows: Rows | None, rename: Any, stored: bool) -> xr.Coordinates:
    dims, index = tuple(map(rename, axis.dims)), axis.index
    if axis.coords or len(dims) != 1:
        variables = {}
        for name, each in axis.coords.items():
            values, attributes = _values(each, stored), dict(each.attrs)
            if stored and values.dtype.kind in "mMO":  # xarray writes its own for times.
                attributes = {k: v for k, v in attributes.items() if k not in ("units", "calendar")}
            variables[rename(name)] = (tuple(map(rename, each.dims)), values, attributes)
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

    all_dims = {dim for axis, _ in sides for dim in axis.dims}

    def own(label: Any) -> str:
        if stored:  # Names are paths, and xarray lists other coordinates between spaces.
            unsafe = r"[/\\]|^\.+$" if label in all_dims else r"[/\\\s]|^\.+$"
            label = re.sub(unsafe, "_", str(label))
        return free_name(label, (name, "", "zarr.json"))

    first, second = ([own(each) for each in (*axis.dims, *axis.coords)] for axis, _ in sides)
    ending = suffix(first, second)

    def other(label: Any) -> str:
        return f"{own(label)}{ending}"

    coordinates = xr.Dataset(coords=_side(*sides[0], own, stored))
    dims = (*map(own, sides[0][0].dims), *map(other, sides[1][0].dims))
    return dims, coordinates.assign_coords(_side(*sides[1], other, stored))


def data_array(values: Any, name: str, sides: tuple[Side, Side]) -> xr.DataArray:
    dims, coordinates = labels(name, sides, stored=False)
    shaped = values.reshape(sides[0][0].shape + sides[1][0].shape)  # type: ignore[operator]
    return xr.DataArray(shaped, coordinates.coords, dims, name)
