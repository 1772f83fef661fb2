"""xarray DataArrays and Datasets."""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.containers import features
from chunkdist.containers.arrays import numeric
from chunkdist.containers.coordinates import data_array, free_name, suffix
from chunkdist.containers.keys import Key
from chunkdist.containers.matching import joint_labels
from chunkdist.containers.parameters import broadcast
from chunkdist.containers.selection import Selection, as_list, key_names, names_in, require_names
from chunkdist.containers.table import Axis, BlockTables, MatrixSide, Table, float_type
from chunkdist.containers.types import Array, Xarray
from chunkdist.rows.included import Included
from chunkdist.rows.source import Source


def _with_blank(labels: np.ndarray) -> np.ndarray:
    """The labels and then a missing one, which position −1 picks."""
    if labels.dtype.kind in "mM":
        return np.append(labels, np.array("NaT", labels.dtype))
    fits_a_float = labels.dtype.kind == "f" or (
        labels.dtype.kind in "iu" and abs(labels).max() < 2**53
    )
    return np.append(labels if fits_a_float else labels.astype(object), np.nan)


class GridTable(Table):
    """The table of a DataArray or Dataset."""

    def matrix(
        self, values: Array, name: str, sides: tuple[MatrixSide, MatrixSide]
    ) -> xr.DataArray:
        return data_array(values, name, sides)

    def _free(self, name: str) -> str:
        return free_name(name, (*self.samples.dims, *self.samples.coords))

    def _dataset(self, variables: dict[str, Array], *more: str) -> xr.Dataset:
        dims = (*self.samples.dims, *map(self._free, more))
        named = {self._free(name): (dims, values) for name, values in variables.items()}
        return xr.Dataset(named, self.samples.coords)

    def neighbors(self, edges: BlockTables, name: str, k: int, corpus: Axis) -> xr.Dataset:
        j = edges.by_rank("j", k, -1)
        found = {name: edges.by_rank(name, k, np.nan), "j": j}
        sizes = dict(zip(corpus.dims, corpus.known_shape))
        places = {dim: xr.Variable(dim, np.arange(size)) for dim, size in sizes.items()}
        if corpus.index is not None and len(sizes) == 1 and not corpus.coords:
            places[corpus.dims[0]] = xr.Variable(corpus.dims, corpus.index.to_numpy())
        ending = suffix([*self.samples.dims, *self.samples.coords], [*places, *corpus.coords])
        for label, variable in (places | corpus.coords).items():
            flat = variable.to_base_variable().set_dims(sizes).to_numpy().ravel()
            at = partial(np.take, _with_blank(flat))
            meta = at(np.empty((0,) * j.ndim, int))
            found[f"{label}{ending}"] = (
                at(j) if isinstance(j, np.ndarray) else j.map_blocks(at, meta=meta)
            )
        if "count" in edges.like:
            found["count"] = edges.by_rank("count", k, 0)
        if "p_value" in edges.like:
            found["p_value"] = edges.by_rank("p_value", k, np.nan)
        return self._dataset(found, "neighbor")

    def column(self, tables: BlockTables, name: str) -> xr.DataArray:
        return self._dataset({name: tables.column(name)})[self._free(name)]

    def scores(self, tables: BlockTables) -> xr.Dataset:
        variables = {}
        for name, dtype in tables.like.dtypes.items():  # NumPy has no types with gaps for these.
            if dtype == "boolean":
                variables[name] = tables.column(name, bool, fill=False)
            else:
                variables[name] = tables.column(
                    name, None if isinstance(dtype, np.dtype) else object
                )
        return self._dataset(variables)

    def statistic(self, values: np.ndarray) -> xr.DataArray:
        if values.ndim == 1:
            return xr.DataArray(
                values.reshape(self.features.known_shape), self.features.coords, self.features.dims
            )
        return data_array(
            values, "covariance", (MatrixSide(self.features), MatrixSide(self.features))
        )


def _axis(array: xr.DataArray, dims: list[Hashable], are_features: bool) -> Axis:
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


def _describe(name: Hashable, variable: xr.DataArray, selection: Selection) -> features.Column:
    column = features.describe(name, variable.dtype)
    has_changed = (selection.encoding or {}).get(name, column).kind != column.kind
    if not (features.needs_values(variable.dtype) or has_changed or name in selection.look_at):
        return column
    corner = _flat(variable[(slice(64),) * variable.ndim].compute().data)
    column = features.describe(name, variable.dtype, corner)
    return replace(column, is_empty=column.is_empty and bool(variable.isnull().all()))


def _stack(
    data: xr.Dataset, dims: list[Hashable], selection: Selection
) -> tuple[xr.DataArray, list[features.Column]]:
    """The chosen variables as one array with a dimension for them, and their descriptions."""
    names = selection.feature_names(list(data.data_vars))
    if names is None:
        names = list(data.data_vars)
    for role, given in selection.keys.items():
        for key in key_names(role, given, names_in(data)) or ():
            names = [
                name for name in names if name != key or not selection.is_only_a_key(role, key)
            ]
    require_names(names, data.data_vars, "columns=")
    columns = [selection.for_metric(_describe(name, data[name], selection)) for name in names]
    columns = [column for column, fits in zip(columns, selection.usable(columns)) if fits]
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
        elif (
            variable.dtype.kind not in "biuf"
            or column.exact_integers
            or column.kind not in features.NUMERIC
        ):
            encode = partial(_encoded, column)
            variable = xr.apply_ufunc(encode, variable, dask="parallelized", output_dtypes=[float])
        variables[column.name] = variable
    return xr.Dataset(variables).to_dataarray(
        free_name("variable", [*data.dims, *data.coords])
    ), columns


def with_label(data: Xarray, selection: Selection) -> Xarray:
    """The data with ``label=`` as the index of its dimension."""
    label = selection.label
    available = [*data.coords, *getattr(data, "data_vars", ())]
    if label is None or (selection.may_be_for_other and label not in available):
        return data
    require_names([label], available, "label=")
    if data[label].ndim != 1:
        raise ValueError(f"label={label!r} must lie along one dimension.")
    return data.swap_dims({data[label].dims[0]: label})


def named_dims(data: Xarray, selection: Selection) -> list[Hashable]:
    dims = [] if selection.dim is None else as_list(selection.dim)
    if unknown := [dim for dim in dims if dim not in data.dims]:
        raise ValueError(f"dim={unknown[0]!r} is not a dimension. Choose from {list(data.dims)}.")
    return dims


def _default_dims(data: xr.DataArray, selection: Selection) -> list[Hashable]:
    """What ``dim=`` is when it is not given."""
    first = selection.first
    if isinstance(first, GridTable):
        inherited = (first.samples if selection.between_columns else first.features).dims
        if inherited and set(inherited) <= set(data.dims):
            return list(inherited)
    if data.ndim != 2 and not (data.ndim == 1 and first is not None):
        raise ValueError(f"Say which of {list(data.dims)} hold the features, with dim=.")
    return [] if data.ndim == 1 and selection.between_columns else [data.dims[-1]]


def _other_dims(data: xr.DataArray, dims: list[Hashable], first: Table | None) -> list[Hashable]:
    """The remaining dimensions, in the first input's order so that features line up."""
    order = [*first.samples.dims, *first.features.dims] if first is not None else []
    return [d for d in dict.fromkeys([*order, *data.dims]) if d in data.dims and d not in dims]


def _with_leading(dims: list[Hashable], leading: list[Hashable]) -> list[Hashable]:
    if not all(isinstance(name, Hashable) for name in leading) or not set(leading) < set(dims):
        raise ValueError(
            f"For pairwise, by= has to be a dimension of each input, beside the features and at "
            f"least one more to compare along; this input has {dims}. Add what it lacks with "
            "expand_dims, or for other kinds of group use within(by=)."
        )
    return [*leading, *(dim for dim in dims if dim not in leading)]


def _flattened(data: xr.DataArray, samples: Axis, across: Axis, selection: Selection) -> Array:
    values = data.transpose(*samples.dims, *across.dims).data
    if data.chunks and values.size:
        # With inner dimensions whole, flattening moves no data between blocks.
        inner = [n for n in range(values.ndim) if n not in (0, len(samples.dims))]
        if any(values.numblocks[n] > 1 for n in inner):
            values = values.rechunk({n: -1 if n in inner else "auto" for n in range(values.ndim)})
    values = numeric(values.reshape(samples.size, across.size), selection)
    return values if data.chunks else values[:, :]


def _key(data: Xarray, role: str, given: Any, samples: Axis, windows: list[Any]) -> Key:
    names = key_names(role, given, names_in(data))
    if names is None and not isinstance(given, xr.DataArray):
        is_shaped = np.shape(given) == samples.shape and len(samples.dims) > 1
        return Key.given(role, np.ravel(given) if is_shaped else given, windows)
    columns = []
    for name in names or [role]:
        array = data[name] if names else given
        if foreign := [dim for dim in array.dims if dim not in samples.dims]:
            raise ValueError(
                f"The key {name!r} lies along {foreign[0]!r}, but what is compared lies along "
                f"{list(samples.dims)}. Choose a key along those, or another dim=."
            )
        columns.append(pd.Series(broadcast(array, samples, f"{role}=")))
    return replace(Key.of(role, names or [role], columns, windows), is_named=names is not None)


def unwrap(data: Xarray, selection: Selection) -> Table:
    whole = data = with_label(data, selection)
    if isinstance(data, xr.Dataset):
        data = data.set_coords([name for name in selection.only_included if name in data.data_vars])
    dims, columns = named_dims(data, selection), list[features.Column]()
    if isinstance(data, xr.Dataset):
        data, columns = _stack(data, dims, selection)
        dims = [data.dims[0], *dims]
    else:
        selection.refuse("a DataArray", "columns")
    dims = dims or _default_dims(data, selection)
    rest = _other_dims(data, dims, selection.first)
    sample_dims, feature_dims = (dims, rest) if selection.between_columns else (rest, dims)
    if selection.leading_dims:
        sample_dims = _with_leading(sample_dims, selection.leading_dims)
    samples = _axis(data, sample_dims, are_features=False)
    across = _axis(data, feature_dims, are_features=True)
    values = _flattened(data, samples, across, selection)
    types, nominal = [values.dtype], None
    if columns and not selection.between_columns:
        each = math.prod(data.sizes[dim] for dim in dims[1:])
        types = [column.dtype for column in columns for _ in range(each)]
        nominal = np.repeat([column.is_nominal for column in columns], each)
    source = Source(values, float_type([values.dtype]), across.size)
    encoding = {column.name: column for column in columns}
    keys = {
        role: _key(whole, role, given, samples, selection.windows(role))
        for role, given in selection.keys.items()
    }
    is_chunked = bool(data.chunks)
    wanted = selection.included_of(names_in(whole))
    beside = pd.DataFrame({name: broadcast(whole[name], samples, "include=") for name in wanted})
    table = GridTable(source, samples, across, types, is_chunked, keys, nominal, encoding)
    return replace(table, included=Included.of(beside)) if wanted else table


def matched(data: Xarray, other: Xarray, selection: Selection) -> tuple[Xarray, Xarray]:
    """Two objects whose rows go together, aligned and broadcast as ``xr.corr`` does it."""
    for dim in selection.leading_dims:  # Groups go together by label.
        own, theirs = data.indexes.get(dim), other.indexes.get(dim)
        if own is not None and theirs is not None and joint_labels(own, theirs) is not None:
            other = other.reindex({dim: own})
    if not (selection.row_by_row or selection.between_columns):
        return data, other
    data = with_label(data, selection)
    other = with_label(other, replace(selection, may_be_for_other=True))
    if selection.columns is not None:  # Other variables may bring dimensions of their own.
        data, other = (_only_columns(each, as_list(selection.columns)) for each in (data, other))
    named = named_dims(data, selection)
    if not named and isinstance(data, xr.DataArray) and data.ndim == 2:
        named = [data.dims[-1]]
    rest = [dim for dim in data.dims if dim not in named]
    feature_dims = rest if selection.between_columns else named
    for dim in data.dims:
        # Features are put in order later, and need help only where one side lacks some.
        is_needed = selection.omit if dim in feature_dims else selection.row_by_row
        if is_needed and dim in data.indexes and dim in other.indexes:
            labels = joint_labels(data.indexes[dim], other.indexes[dim], selection.omit)
            if labels is not None:
                data, other = data.reindex({dim: labels}), other.reindex({dim: labels})
    if selection.row_by_row and set(feature_dims) <= set(other.dims):
        return _broadcast(data, other, feature_dims)
    return data, other


def _only_columns(data: Xarray, names: list[Hashable]) -> Xarray:
    return data[names] if isinstance(data, xr.Dataset) and set(names) <= set(data) else data


def _broadcast(data: Xarray, other: Xarray, feature_dims: list[Hashable]) -> tuple[Xarray, Xarray]:
    own, theirs = (
        {d: n for d, n in x.sizes.items() if d not in feature_dims} for x in (data, other)
    )
    if own.keys() == theirs.keys():
        return data, other
    if unequal := [dim for dim in own if theirs.get(dim, own[dim]) != own[dim]]:
        raise ValueError(f"paired needs equal lengths along {unequal[0]!r}. Align the two first.")
    wide_data, wide_other = xr.broadcast(data, other, exclude=feature_dims)
    order = [*dict.fromkeys([*own, *theirs]), *feature_dims]
    return wide_data.transpose(*order), wide_other.transpose(*order)
