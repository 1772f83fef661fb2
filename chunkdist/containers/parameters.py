"""Check a metric's parameters, and align labelled ones to the features."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from chunkdist.containers.features import numbers
from chunkdist.containers.streams import from_arrow
from chunkdist.containers.table import Axis, matching
from chunkdist.loops.numerics import FLOAT64
from chunkdist.rows.rows import as_float

ROUNDING = 4 * float(np.finfo(np.float32).eps)


def _by_name(
    values: np.ndarray, names: pd.Index, axis: int, features: Axis, option: str
) -> np.ndarray:
    wanted = pd.RangeIndex(features.size) if features.index is None else features.index
    if wanted.nlevels > names.nlevels:  # One number for each variable of a Dataset.
        outer = wanted.get_level_values(0)
        matching(names, outer.unique(), option, "the data")
        return values.take(names.get_indexer(outer), axis)
    order = matching(names, wanted, option, "the data")
    return values if order is None else values.take(order, axis)


def broadcast(array: Any, features: Axis, option: str) -> np.ndarray:
    """A DataArray's value for each entry of an axis, matched by coordinate."""
    if foreign := [dim for dim in array.dims if dim not in features.dims]:
        raise ValueError(
            f"{option} has dimension {foreign[0]!r}, but the features lie along "
            f"{list(features.dims)}. Drop it, or add it to dim=."
        )
    for dim in array.dims:
        own, wanted = array.indexes.get(dim), None
        if isinstance(own, pd.MultiIndex) and set(own.names) <= set(features.coords):
            levels = [features.coords[name].to_numpy() for name in own.names]
            wanted = pd.MultiIndex.from_arrays(levels, names=own.names)
        elif dim in features.coords:
            wanted = features.coords[dim].to_index()
        if own is not None and wanted is not None:
            order = matching(own, wanted, option, "the data")
            array = array if order is None else array.isel({dim: order})
    sizes = dict(zip(features.dims, features.shape or ()))
    for dim, size in array.sizes.items():
        if size != sizes[dim]:
            raise ValueError(f"{option} has {size} values along {dim!r}. Give it {sizes[dim]}.")
    return array.variable.to_base_variable().set_dims(sizes).to_numpy().ravel()


def _aligned(value: Any, features: Axis, option: str, ndim: int) -> np.ndarray:
    if (twin := from_arrow(value)) is not value:  # Only its columns have names.
        is_one_row = ndim == 1 and twin.ndim == 2 and len(twin) == 1
        is_square = ndim == 2 and twin.shape == (features.size,) * 2
        value = (
            twin.iloc[0]
            if is_one_row
            else twin.set_axis(twin.columns)
            if is_square
            else twin.to_numpy()
        )
    if hasattr(value, "data_vars"):
        value = value.to_dataarray(features.dims[0])
    if hasattr(value, "dims"):
        if value.dims == features.dims and value.ndim == 1 and value.indexes:
            value = value.to_series() if features.index is not None else value.values
        elif ndim == 1 and (
            features.coords or set(value.dims) <= set(features.dims) or value.ndim > 1
        ):
            value = broadcast(value, features, option)
        elif value.ndim == ndim and value.indexes:
            value = value.to_pandas()
    value = value.compute() if hasattr(value, "compute") else value
    value = pd.Series(value) if isinstance(value, Mapping) else value
    values = as_float(value, FLOAT64) if np.ma.isMA(value) else np.asarray(value)
    if values.dtype == object:
        values = numbers(option, pd.Series(values.ravel())).reshape(values.shape)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{option} must hold real numbers, not {values.dtype}.")
    if values.ndim == ndim:
        for axis, names in enumerate(getattr(value, "axes", ())):
            values = _by_name(values, names, axis, features, option)
    if values.shape != (features.size,) * ndim:
        raise ValueError(
            f"{option} has shape {values.shape}, and the data have {features.size} features. "
            f"Give it shape {(features.size,) * ndim}."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"{option} holds {values[~np.isfinite(values)][0]}. Give finite numbers.")
    return np.array(values, float, order="C")


def checked(name: str, value: Any, features: Axis) -> float | str | np.ndarray:
    """`p`, `shrinkage`, `w`, `V` or `VI` as the metric takes it."""
    if name == "shrinkage":
        is_share = (
            isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1
        )
        if not is_share and not (isinstance(value, str) and value == "oas"):
            raise ValueError(
                f"shrinkage={value!r} is not allowed. Give a number from 0 to 1, or 'oas'."
            )
        return float(value) if is_share else value
    if name == "p":
        if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 1:
            raise ValueError(f"p={value!r} is not allowed. Give a number from 1 to np.inf.")
        return float(value)
    values = _aligned(value, features, name, 2 if name == "VI" else 1)
    if name == "w":  # cos(90°) in float32 is −4e-8.
        values[(values < 0) & (values >= -ROUNDING * values.max()) & (values % 1 != 0)] = 0
    if name == "w" and not values.any():
        raise ValueError("Every weight in w is zero. Give at least one feature a positive weight.")
    if name != "VI" and (bad := values < 0 if name == "w" else values <= 0).any():
        rule = "Weights cannot be negative" if name == "w" else "Variances must be positive"
        raise ValueError(
            f"{name} is {values[bad][0]} for feature {features.name(bad.argmax())}. {rule}."
        )
    return values
