"""Zarr and NetCDF as chunked arrays."""

from collections.abc import Iterable
from typing import Any

import xarray as xr
from fsspec.implementations.local import LocalFileSystem

from chunkdist.cli.readers.conventions import decode
from chunkdist.cli.readers.files import Files, reading
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.extras import require


def read_zarr(files: Files) -> Any:
    with reading(files.paths[0]):
        return _open_zarr(files.fs, files.paths[0], files.options)


def _open_zarr(fs: Any, path: str, options: ReadOptions) -> Any:
    import zarr

    url = path if isinstance(fs, LocalFileSystem) else fs.unstrip_protocol(path)
    remote = None if isinstance(fs, LocalFileSystem) else fs.storage_options or None
    node = zarr.open(url, mode="r", storage_options=remote)
    if isinstance(node, zarr.Group):
        arrays = dict(node.arrays())
        if all(_has_dimensions(array) for array in arrays.values()):
            dataset = xr.open_zarr(
                url,
                storage_options=remote,
                consolidated=node.metadata.consolidated_metadata is not None,
                decode_cf=False,
            )
            return _select(decode(dataset, options, is_netcdf=False), options)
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


def read_netcdf(files: Files) -> Any:
    require("h5netcdf", "netcdf")
    parts = []
    for fs, path in map(files.seekable, files.paths):
        with reading(path):
            source = path if isinstance(fs, LocalFileSystem) else fs.open(path)
            try:
                raw = xr.open_dataset(source, chunks="auto", decode_cf=False)
            except ValueError as error:  # xarray's own message is about its keywords.
                raise ValueError("it is damaged, or not NetCDF 3 or 4.") from error
            parts.append(_select(decode(raw, files.options, is_netcdf=True), files.options))
    return _select(_joined(parts), files.options) if parts[1:] else parts[0]


def _joined(parts: list[Any]) -> Any:
    advice = "Give files of one grid that follow each other, and do not overlap."
    try:
        whole = xr.combine_by_coords(
            parts, data_vars="all", coords="minimal", compat="equals", join="exact",
            combine_attrs="drop_conflicts",
        )  # fmt: skip
    except (ValueError, TypeError) as error:
        cause = str(error).split(". ")[0]
        raise ValueError(
            f"The files' coordinates do not fit together ({cause}). {advice}"
        ) from error
    # xarray keeps one of two files that start alike, and both copies of a step at their seam.
    is_lost = _size(whole) != sum(map(_size, parts))
    for dim, index in whole.indexes.items():
        if index.has_duplicates and all(part.indexes[dim].is_unique for part in parts):
            raise ValueError(f"Two files have {dim} {index[index.duplicated()][0]}. {advice}")
    if is_lost:
        raise ValueError(f"Some of the files cover the same coordinates. {advice}")
    return whole


def _size(data: Any) -> int:
    return data.size if isinstance(data, xr.DataArray) else max(v.size for v in data.values())


def _select(dataset: Any, options: ReadOptions) -> Any:
    names = _chosen(dataset.data_vars, options)
    return dataset[names[0] if len(names) == 1 else names]


def _chosen(variables: Iterable[str], options: ReadOptions) -> list[str]:
    known = sorted(variables)
    names = list(options.variable or (known if len(known) == 1 else []))
    if not names or set(names) - set(known):
        fault = f"it has no variable {min(set(names) - set(known))!r}. " if names else ""
        raise ValueError(f"{fault}--variable must name one or more of {known}.")
    return names
