"""NumPy, memory-mapped, dask and Zarr arrays."""

from typing import Any

import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from chunkdist.containers.features import numbers
from chunkdist.containers.selection import Selection
from chunkdist.containers.table import Axis, Table, float_type
from chunkdist.prepare.scan import Source


def _from_objects(values: np.ndarray) -> np.ndarray:
    return numbers("The array", pd.Series(values.ravel(), dtype=object)).reshape(values.shape)


def numeric(values: Any) -> Any:
    """The array, refused unless it holds real numbers."""
    if values.dtype == object:
        return (
            values.map_blocks(_from_objects, dtype=float)
            if is_dask_collection(values)
            else _from_objects(values)
        )
    if values.dtype.kind not in "biuf":
        raise TypeError(
            f"The array holds {values.dtype}, not real numbers. Convert it first; for text, "
            "dates and categories, use a DataFrame and the metric 'gower'."
        )
    return values


def unwrap(data: Any, selection: Selection) -> Table:
    selection.refuse("an array", "columns", "label", "dim")
    if hasattr(data, "toarray"):
        raise TypeError("Sparse matrices are not supported. Pass data.toarray() or a dask array.")
    chunked = hasattr(data, "chunks") and hasattr(data, "dtype")
    if not chunked and not isinstance(data, np.ma.MaskedArray):
        data = np.asarray(data)
    if data.ndim == 1 and selection.like is not None:
        data = data[:][:, None] if selection.transposed else data[:][None]
    if data.ndim != 2:
        raise ValueError(
            f"Expected a DataFrame, an xarray object or a 2-D array, not shape {data.shape}. "
            "Use data.reshape(1, -1) for one sample, or data.reshape(-1, 1) for one feature."
        )
    data = numeric(data)
    if np.isnan(data.shape[1]):
        data = data[:].copy().compute_chunk_sizes()
    shapes = [None if np.isnan(length) else (length,) for length in data.shape]
    samples, features = shapes[::-1] if selection.transposed else shapes
    source = Source(data, float_type([data.dtype]), data.shape[1], remote=chunked)
    name = "column" if selection.transposed else "row"
    axes = Axis((name,), samples), Axis(("feature",), features)
    return Table(source, *axes, [data.dtype], chunked, selection.transposed)
