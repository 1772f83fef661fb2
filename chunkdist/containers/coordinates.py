"""The labels of a matrix's two sides, as xarray coordinates."""

import re
import unicodedata
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.containers.table import MatrixSide
from chunkdist.containers.types import Array
from chunkdist.rows import labels as row_labels
from chunkdist.rows.labels import as_array, is_row_number
from chunkdist.rows.rows import Rows
from chunkdist.runtime.collections import lazy_array
from chunkdist.runtime.grid import Grid, spans
from chunkdist.runtime.tasks import Call

WINDOWS_PORTS = [f"{kind}{number}" for kind in ("com", "lpt") for number in range(10)]
WINDOWS_DEVICES = ["con", "prn", "aux", "nul", *WINDOWS_PORTS]


def _read_labels(rows: Rows) -> np.ndarray:
    return as_array(rows.labels())


def _lazy_labels(side: MatrixSide) -> "Array":
    rows = side.rows
    assert rows is not None and rows.label_type is not None
    cuts = spans(len(rows), side.labels_block)
    calls = [Call(_read_labels, rows.only_labels()[cut].deferred()) for cut in cuts]
    return lazy_array(calls, Grid.of_spans(cuts).chunks, as_array(rows.label_type.empty).dtype)


def free_name(name: str, taken: Collection[Hashable]) -> str:
    return free_name(f"{name}_", taken) if name in taken else name


def suffix(own: Collection[Hashable], others: Collection[Hashable], ending: str = "_other") -> str:
    """An ending that sets the `others` apart from one's `own` names."""
    clashes = any(f"{name}{ending}" in own for name in others)
    return suffix(own, others, f"{ending}_other") if clashes else ending


def _levels(index: pd.Index, dim: str) -> list[str]:
    names = [dim]
    for number, name in enumerate(index.names):
        names.append(free_name(f"{dim}_{number}" if name is None else str(name), names))
    return names[1:]


def _coordinates(
    side: MatrixSide, rename: Callable[[Hashable], str], stored: bool
) -> xr.Coordinates:
    axis, rows = side.axis, side.rows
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
        if rows is None or rows.label_type is None:
            return xr.Coordinates()
        # Too many to gather. On disk, xarray would load a coordinate named after its dimension.
        name = rename(f"{axis.dims[0]}_label") if stored else dims[0]
        return xr.Coordinates({name: xr.Variable(dims, _lazy_labels(side))}, indexes={})
    if isinstance(index, pd.MultiIndex):
        index = index.set_names([rename(name) for name in _levels(index, str(axis.dims[0]))])
        if not stored:
            return xr.Coordinates.from_pandas_multiindex(index, dims[0])
        return xr.Coordinates({n: (dims, as_array(index.get_level_values(n))) for n in index.names})
    if not stored:
        return xr.Coordinates({dims[0]: index.rename(dims[0])})
    if len(index) > row_labels.GATHERED_LABELS and is_row_number(index):
        return xr.Coordinates()  # xarray would load them all.
    zone = {"time_zone": str(index.tz)} if getattr(index, "tz", None) else {}
    return xr.Coordinates({dims[0]: (dims, as_array(index), zone)})


def _values(variable: xr.Variable, stored: bool) -> Any:
    if not stored:
        return variable.data
    values = variable.to_numpy()
    if values.dtype.kind in "biufcmM" or hasattr(values.flat[0], "calendar"):
        return values
    return as_array(pd.Index(values.ravel(), tupleize_cols=False)).reshape(values.shape)


class _PortableNames:
    """Names for a Zarr group's arrays that are valid, and differ, on every system."""

    def __init__(self, matrix: str, dims: Collection[Hashable]) -> None:
        self.dims = dims
        self.taken = {matrix.casefold(), "", "zarr.json", "_chunkdist.json", *WINDOWS_DEVICES}
        self.given: dict[Hashable, str] = {}

    def of(self, label: Hashable, is_dim: bool = False) -> str:
        if label not in self.given:
            name = re.sub(
                r'[\x00-\x1f/\\:*?"<>|]|[. ]$', "_", unicodedata.normalize("NFC", str(label))
            )
            if not (is_dim or label in self.dims):  # xarray lists other coordinates between spaces.
                name = re.sub(r"\s", "_", name)
            name = re.sub("^__+", "_", name)  # Zarr reserves these.
            while name.casefold() in self.taken:
                name += "_" if name != "_" else "0"
            self.taken.add(name.casefold())
            self.given[label] = name
        return self.given[label]


def matrix_labels(
    name: str, sides: tuple[MatrixSide, MatrixSide], stored: bool
) -> tuple[tuple[str, ...], xr.Dataset]:
    """The dimensions and coordinates of a matrix called `name`."""

    all_dims = {dim for side in sides for dim in side.axis.dims}

    on_disk = _PortableNames(name, all_dims)

    def own(label: Any) -> str:
        return on_disk.of(label) if stored else free_name(label, (name, ""))

    first, second = ([own(each) for each in (*side.axis.dims, *side.axis.coords)] for side in sides)
    ending = suffix(first, second)

    def other(label: Hashable) -> str:
        twin = f"{own(label)}{ending}"
        return on_disk.of(twin, is_dim=label in all_dims) if stored else twin

    coordinates = xr.Dataset(coords=_coordinates(sides[0], own, stored))
    dims = (*map(own, sides[0].axis.dims), *map(other, sides[1].axis.dims))
    return dims, coordinates.assign_coords(_coordinates(sides[1], other, stored))


def data_array(values: Array, name: str, sides: tuple[MatrixSide, MatrixSide]) -> xr.DataArray:
    dims, coordinates = matrix_labels(name, sides, stored=False)
    shaped = values.reshape(sides[0].axis.known_shape + sides[1].axis.known_shape)
    return xr.DataArray(shaped, coordinates.coords, dims, name)
