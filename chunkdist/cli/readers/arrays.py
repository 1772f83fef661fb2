"""NumPy, Zarr and NetCDF files as chunked arrays."""

import math
from collections.abc import Iterable
from typing import Any

import dask
import dask.array as da
import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from chunkdist.cli.readers.options import Options
from chunkdist.extras import require

BLOCK_BYTES = 32 * 2**20


def read_npy(fs: AbstractFileSystem, paths: list[str], options: Options) -> da.Array:
    """Blocks of rows that tasks fetch by byte range, so that URLs and clusters work alike."""
    blocks = []
    for path in paths:
        with fs.open(path) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
            offset = file.tell()
        if dtype.kind not in "biuf" or len(shape) != 2 or 0 in shape:
            raise ValueError(f"it holds {dtype} of shape {shape}, not rows of real numbers.")
        if fs.size(path) < offset + math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{path} is too short for its shape {shape}; it was cut off.")
        rows, width = shape
        step = max(1, BLOCK_BYTES // (width * dtype.itemsize))
        for start in range(0, rows, step):
            size = (min(step, rows - start), width)
            firsts = range(start, rows * width, rows) if fortran else [start * width]
            starts = [offset + first * dtype.itemsize for first in firsts]
            block = dask.delayed(_npy_block)(fs, path, np.array(starts), size, dtype, fortran)
            blocks.append(da.from_delayed(block, size, dtype.newbyteorder("=")))
    return da.concatenate(blocks)


def _npy_block(
    fs: AbstractFileSystem,
    path: str,
    starts: np.ndarray,
    shape: tuple[int, int],
    dtype: np.dtype,
    fortran: bool,
) -> np.ndarray:
    ends = starts + math.prod(shape) * dtype.itemsize // len(starts)
    runs = fs.cat_ranges([path] * len(starts), starts.tolist(), ends.tolist(), on_error="raise")
    block = np.frombuffer(b"".join(runs), dtype).reshape(shape, order="F" if fortran else "C")
    return block.astype(dtype.newbyteorder("="), order="C")


def read_zarr(fs: AbstractFileSystem, paths: list[str], options: Options) -> Any:
    import xarray as xr
    import zarr

    url = paths[0] if isinstance(fs, LocalFileSystem) else fs.unstrip_protocol(paths[0])
    remote = None if isinstance(fs, LocalFileSystem) else fs.storage_options or None
    node = zarr.open(url, mode="r", storage_options=remote)
    if isinstance(node, zarr.Group):
        arrays = dict(node.arrays())
        if all(_has_dimensions(array) for array in arrays.values()):
            dataset = xr.open_zarr(
                url,
                storage_options=remote,
                consolidated=node.metadata.consolidated_metadata is not None,
                decode_coords="all",
            )
            return _select(dataset, options)
        name, *others = _chosen(arrays, options)
        if others:
            raise ValueError("its arrays have no dimension names, so --variable takes only one.")
        node = arrays[name]
    if {"scale_factor", "add_offset", "_FillValue", "missing_value"} & set(node.attrs):
        raise ValueError("it needs xarray's decoding. Give the folder above it, and --variable.")
    return node


def _has_dimensions(array: Any) -> bool:
    named = getattr(array.metadata, "dimension_names", None)
    return bool(named) or "_ARRAY_DIMENSIONS" in array.attrs or array.ndim == 0


def read_netcdf(fs: AbstractFileSystem, paths: list[str], options: Options) -> Any:
    import xarray as xr

    require("h5netcdf", "netcdf")
    sources = paths if isinstance(fs, LocalFileSystem) else [fs.open(path) for path in paths]
    # decode_coords keeps cell bounds and grid mappings from counting as variables.
    parts = [
        _select(xr.open_dataset(source, chunks="auto", decode_coords="all"), options)
        for source in sources
    ]
    if len(parts) == 1:
        return parts[0]
    whole = xr.combine_by_coords(
        parts, data_vars="all", coords="minimal", compat="equals", join="exact",
        combine_attrs="drop_conflicts",
    )  # fmt: skip
    return _select(whole, options)


def _select(dataset: Any, options: Options) -> Any:
    names = _chosen(dataset.data_vars, options)
    return dataset[names[0] if len(names) == 1 else names]


def _chosen(variables: Iterable[str], options: Options) -> list[str]:
    known = sorted(variables)
    names = list(options.variable or (known if len(known) == 1 else []))
    if not names or set(names) - set(known):
        fault = f"it has no variable {min(set(names) - set(known))!r}. " if names else ""
        raise ValueError(f"{fault}--variable must name one or more of {known}.")
    return names
