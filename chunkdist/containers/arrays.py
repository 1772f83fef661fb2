"""NumPy, memory-mapped, dask, Zarr and HDF5 arrays."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from dask.base import is_dask_collection

from chunkdist.containers.features import as_array, numbers
from chunkdist.containers.integers import distinct_floats
from chunkdist.containers.keys import Key
from chunkdist.containers.refusals import refuse_what_is_no_array
from chunkdist.containers.selection import Selection, key_names
from chunkdist.containers.table import Axis, Table, float_type
from chunkdist.loops.numerics import FLOAT64
from chunkdist.loops.sparse_rows import SparseRows, is_sparse
from chunkdist.rows.partitions import Sliceable
from chunkdist.rows.source import Source


def _to_floats(values: np.ndarray, exact_integers: bool) -> np.ndarray:
    cells = np.ma.getdata(values).ravel()
    if values.dtype == object:
        cells = np.where(np.ma.getmaskarray(values).ravel(), np.nan, cells)
        floats = numbers("The array", pd.Series(cells, dtype=object), exact_integers)
    else:
        floats = distinct_floats(cells)
    return np.where(np.ma.getmask(values), np.nan, floats.reshape(values.shape))


@dataclass(frozen=True)
class _DistinctFloats:
    """An array that is converted as it is read."""

    integers: Sliceable
    shape: tuple[int, ...]
    dtype = FLOAT64

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        return _to_floats(self.integers[key], exact_integers=True)


def numeric(values: Any, selection: Selection) -> Any:
    """The array, refused unless it holds real numbers."""
    if values.dtype.kind not in "biufO":
        raise TypeError(
            f"The array holds {values.dtype}, not real numbers. Convert it first; for text, "
            "dates, categories and named fields, use a DataFrame."
        )
    exact = selection.kinds == "identifiers"
    if not (values.dtype == object or (exact and values.dtype.name in ("int64", "uint64"))):
        return values
    if is_dask_collection(values):
        return values.map_blocks(
            partial(_to_floats, exact_integers=exact), meta=np.empty((0,) * values.ndim)
        )
    return (
        _to_floats(values[:], exact)
        if values.dtype == object
        else _DistinctFloats(values, values.shape)
    )


def _can_be_sent(data: object) -> bool:
    try:
        cloudpickle.dumps(data)
    except Exception:  # An open HDF5 file, for one. Each library has an error of its own.
        return False
    return True


def _keys(selection: Selection) -> dict[str, Key]:
    for role, given in selection.keys.items():
        key_names(role, given, [])  # It refuses a name.
    return {
        role: Key.given(role, given, selection.windows(role))
        for role, given in selection.keys.items()
    }


def _sparse_rows(block: Any, exact_integers: bool) -> SparseRows:
    if not exact_integers:
        return SparseRows.untidied(block)
    rows = SparseRows.of(block)
    return rows.with_values(distinct_floats(rows.values))


def _unwrap_sparse(data: Any, selection: Selection) -> Table:
    if data.dtype.kind not in "biuf":
        raise TypeError(f"The sparse array holds {data.dtype}, not real numbers. Convert it first.")
    if data.ndim == 1 and selection.first is not None:
        data = data.reshape((-1, 1) if selection.between_columns else (1, -1))
    if data.ndim != 2:
        raise ValueError(f"Expected a 2-D sparse array, not shape {data.shape}. Reshape it.")
    if np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    data = data.T if selection.between_columns else data
    is_chunked, dtype = is_dask_collection(data), data.dtype
    is_exact = selection.kinds == "identifiers" and dtype.name in ("int64", "uint64")
    if is_chunked and is_exact:
        data = data.map_blocks(
            _sparse_rows, exact_integers=True, meta=meta_from_array(data), dtype=dtype
        )
    elif not is_chunked:
        data = _sparse_rows(data, is_exact)
    source = Source(data, float_type([dtype]), data.shape[1], is_sparse=True)
    name = "column" if selection.between_columns else "row"
    axes = Axis((name,), data.shape[:1]), Axis(("feature",), data.shape[1:])
    return Table(source, *axes, [dtype], is_chunked, _keys(selection))


def meta_from_array(data: Any) -> Any:
    """What a dask array's blocks are like."""
    return import_module("dask.array.utils").meta_from_array(data)  # It is slow to import.


def unwrap(data: Any, selection: Selection) -> Table:
    if not is_sparse(data):  # A DOK array has keys.
        refuse_what_is_no_array(data)
    selection.refuse("an array", "columns", "label", "dim")
    selection.included_of([])  # It refuses any.
    is_dask_array = is_dask_collection(data) and hasattr(data, "chunks")
    if is_sparse(meta_from_array(data) if is_dask_array else data):
        return _unwrap_sparse(data, selection)
    is_chunked = hasattr(data, "chunks") and hasattr(data, "dtype")
    if not is_chunked and not isinstance(data, np.ma.MaskedArray):
        has_masks = isinstance(data, list | tuple) and any(map(np.ma.isMA, data))
        data = np.ma.array(data) if has_masks else as_array(data, selection.kinds == "identifiers")
    if data.ndim == 1 and selection.first is not None:
        data = data[:][:, None] if selection.between_columns else data[:][None]
    if data.ndim != 2:
        raise ValueError(
            f"Expected a DataFrame, an xarray object or a 2-D array, not shape {data.shape}. "
            "Use data.reshape(1, -1) for one sample, or data.reshape(-1, 1) for one feature."
        )
    data = numeric(data, selection)
    if np.isnan(data.shape[1]):
        data = data[:].copy().compute_chunk_sizes()
    shapes = [None if np.isnan(length) else (length,) for length in data.shape]
    samples, features = shapes[::-1] if selection.between_columns else shapes
    is_stored = is_chunked and not is_dask_collection(data) and not isinstance(data, np.ndarray)
    source = Source(
        data, float_type([data.dtype]), data.shape[1], None, is_stored and _can_be_sent(data)
    )
    name = "column" if selection.between_columns else "row"
    axes = Axis((name,), samples), Axis(("feature",), features)
    table = Table(source, *axes, [data.dtype], is_chunked, _keys(selection))
    return replace(table, is_transposed=selection.between_columns)
