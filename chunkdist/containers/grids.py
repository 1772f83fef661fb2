"""xarray DataArrays and Datasets."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.containers import features
from chunkdist.containers.arrays import numeric
from chunkdist.containers.coordinates import data_array, free_name, suffix
from chunkdist.containers.results import Strips
from chunkdist.containers.selection import Selection, as_list, following, require, usable
from chunkdist.containers.table import Axis, Table, float_type
from chunkdist.prepare.scan import Source


def _with_blank(labels: np.ndarray) -> np.ndarray:
    """The labels and then a missing one, which position −1 picks."""
    if labels.dtype.kind in "mM":
        return np.append(labels, np.array("NaT", labels.dtype))
    fits_a_float = labels.dtype.kind == "f" or (
        labels.dtype.kind in "iu" and abs(labels).max() < 2**53
    )
    return np.append(labels if fits_a_float else labels.astype(object), np.nan)


class GridTable(Table):
    def matrix(self, values: Any, name: str, sides: Any) -> Any:
        return data_array(values, name, sides)

    def _free(self, name: str) -> str:
        return free_name(name, (*self.samples.dims, *self.samples.coords))

    def _dataset(self, variables: dict[str, Any], *more: str) -> xr.Dataset:
        dims = (*self.samples.dims, *map(self._free, more))
        named = {self._free(name): (dims, values) for name, values in variables.items()}
        return xr.Dataset(named, self.samples.coords)

    def neighbors(self, edges: Strips, name: str, k: int, corpus: Axis) -> Any:
        j = edges.ranked("j", k, -1)
        found = {name: edges.ranked(name, k, np.nan), "j": j}
        sizes = dict(zip(corpus.dims, corpus.shape or ()))
        places = {dim: xr.Variable(dim, np.arange(size)) for dim, size in sizes.items()}
        if corpus.index is not None and len(sizes) == 1 and not corpus.coords:
            places[corpus.dims[0]] = xr.Variable(corpus.dims, corpus.index.to_numpy())
        ending = suffix([*self.samples.dims, *self.samples.coords], [*places, *corpus.coords])
        for label, variable in (places | corpus.coords).items():
            flat = variable.to_base_variable().set_dims(sizes).to_numpy().ravel()
            at = partial(np.take, _with_blank(flat))
            meta = at(np.empty((0,) * j.ndim, int))
            found[f"{label}{ending}"] = j.map_blocks(at, meta=meta) if edges.lazy else at(j)
        return self._dataset(found, "neighbor")

    def column(self, table: Strips, name: str) -> Any:
        return self._dataset({name: table.column(name)})[self._free(name)]

    def scores(self, table: Strips) -> Any:
        numbers = {name: table.column(name) for name in ("distance", "p_value")}
        return self._dataset(numbers | {"outlier": table.column("outlier", bool, False)})

    def statistic(self, values: np.ndarray) -> Any:
        if values.ndim == 1:
            return xr.DataArray(
                values.reshape(self.features.shape or ()), self.features.coords, self.features.dims
            )
        return data_array(values, "covariance", ((self.features, None),) * 2)


def _axis(array: xr.DataArray, dims: list[Any], are_features: bool) -> Axis:
    coords = {k: v.variable for k, v in array.coords.items() if v.dims and set(v.dims) <= set(dims)}
    for dim in dims:
        if isinstance(array.indexes.get(dim), pd.MultiIndex):  # Its levels stand for it.
            del coords[dim]
            coords |= {k: xr.Variable(dim, array[k].values) for k in array.indexes[dim].names}
    indexes = [array.get_index(dim) for dim in dims]
    index = None
    # Numbering a grid of features lets it be aligned by the names of its dimensions.
    if any(dim in array.indexes for dim in dims) or (are_features and dims[1:]):
        flat = [each.to_flat_index() for each in indexes]
        index = pd.MultiIndex.from_product(flat, names=dims) if dims[1:] else indexes[0]
    return Axis(tuple(dims), tuple(map(len, indexes)), index, coords)


def _flat(values: Any) -> pd.Series:
    return pd.Series(values if values.ndim == 1 else values.ravel())


def _encoded(column: features.Column, values: Any) -> np.ndarray:
    return features.encode(column, _flat(values)).reshape(values.shape)


def _stack(
    data: xr.Dataset, dims: list[Any], selection: Selection
) -> tuple[xr.DataArray, list[Any]]:
    """The chosen variables as one array with a dimension for them, and their descriptions."""
    names = list(data.data_vars) if selection.columns is None else as_list(selection.columns)
    require(names, data.data_vars, "columns=")
    shown = {
        name: _flat(data[name][(slice(64),) * data[name].ndim].compute().data)
        for name in names
        if features.needs_values(data[name].dtype)
    }
    columns = [features.describe(name, data[name].dtype, shown.get(name)) for name in names]
    columns = [following(c, selection.encoding) if selection.mixed else c for c in columns]
    columns = [column for column, fits in zip(columns, usable(columns, selection)) if fits]
    variables = {}
    for column in columns:
        variable = data[column.name]
        if lacking := [dim for dim in dims if dim not in variable.dims]:
            raise ValueError(
                f"Variable {column.name!r} has no dimension {lacking[0]!r}. Choose the variables "
                "that have with columns=."
            )
        if not isinstance(variable.dtype, np.dtype):  # One of pandas' own arrays.
            variable = variable.copy(data=_encoded(column, variable.data))
        elif variable.dtype.kind not in "biuf":
            encode = partial(_encoded, column)
            variable = xr.apply_ufunc(encode, variable, dask="parallelized", output_dtypes=[float])
        variables[column.name] = variable
    return xr.Dataset(variables).to_dataarray(
        free_name("variable", [*data.dims, *data.coords])
    ), columns


def unwrap(data: Any, selection: Selection) -> Table:
    dims, like = [] if selection.dim is None else as_list(selection.dim), selection.like
    available = [*data.coords, *getattr(data, "data_vars", ())]
    if selection.label is not None and (not selection.optional or selection.label in available):
        require([selection.label], available, "label=")
        if data[selection.label].ndim != 1:
            raise ValueError(f"label={selection.label!r} must lie along one dimension.")
        data = data.swap_dims({data[selection.label].dims[0]: selection.label})
    if unknown := [dim for dim in dims if dim not in data.dims]:
        raise ValueError(f"dim={unknown[0]!r} is not a dimension. Choose from {list(data.dims)}.")
    columns: list[features.Column] = []
    if isinstance(data, xr.Dataset):
        data, columns = _stack(data, dims, selection)
        dims = [data.dims[0], *dims]
    else:
        selection.refuse("a DataArray", "columns")
    if not dims and isinstance(like, GridTable):
        inherited = (like.samples if selection.transposed else like.features).dims
        dims = list(inherited) if set(inherited) <= set(data.dims) else []
    if not dims:
        if data.ndim != 2 and not (data.ndim == 1 and like is not None):
            raise ValueError(f"Say which of {list(data.dims)} hold the features, with dim=.")
        dims = [] if data.ndim == 1 and selection.transposed else [data.dims[-1]]
    # The first input's order of dimensions, so that unlabelled features line up too.
    first = [*like.samples.dims, *like.features.dims] if like is not None else []
    rest = [
        dim for dim in dict.fromkeys([*first, *data.dims]) if dim in data.dims and dim not in dims
    ]
    sample_dims, feature_dims = (dims, rest) if selection.transposed else (rest, dims)
    samples, across = _axis(data, sample_dims, False), _axis(data, feature_dims, True)
    values = numeric(data.transpose(*sample_dims, *feature_dims).data)
    if data.chunks and values.size:
        # With inner dimensions whole, flattening moves no data between blocks.
        inner = [n for n in range(values.ndim) if n not in (0, len(sample_dims))]
        if any(values.numblocks[n] > 1 for n in inner):
            values = values.rechunk({n: -1 if n in inner else "auto" for n in range(values.ndim)})
    values = values.reshape(samples.size, across.size)
    types, nominal = [values.dtype], np.array(False)
    if columns and not selection.transposed:
        each = math.prod(data.sizes[dim] for dim in dims[1:])
        types = [column.dtype for column in columns for _ in range(each)]
        nominal = np.repeat([column.is_nominal for column in columns], each)
    source = Source(values, float_type([values.dtype]), across.size)
    encoding = {column.name: column for column in columns}
    return GridTable(source, samples, across, types, bool(data.chunks), False, nominal, encoding)
