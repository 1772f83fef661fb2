"""A matrix on disk: a Zarr group whose uncompressed chunks are the job's blocks."""

import asyncio
import json
import math
from typing import Any

import google_crc32c
import numpy as np
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from chunkdist.runtime.grid import spans
from chunkdist.runtime.sizes import TILE
from chunkdist.storage.checksums import CheckedFile
from chunkdist.storage.formats import JSON_MANIFEST, RUN_AGAIN, Format, Manifest
from chunkdist.storage.location import Location
from chunkdist.storage.writer import HashingStream, Receipt, Writer

ROOT = "zarr.json"
LABEL_CODECS = ZstdCodec(), Crc32cCodec()
Files = dict[str, Any]
"""A Zarr store in memory."""


def chunk_name(array: str, number: tuple[int, ...]) -> str:
    return "/".join([array, "c", *map(str, number)])


def write_chunk(writer: Writer, name: str, values: np.ndarray, chunk: tuple[int, ...]) -> Receipt:
    """Write one chunk, padded as Zarr requires; a few rows at a time, to avoid a whole copy."""
    dtype = values.dtype.newbyteorder("<")

    def fill(stream: HashingStream) -> None:
        crc = 0
        for rows in spans(chunk[0], max(1, TILE**2 * 4 // math.prod(chunk[1:]))):
            run, shape = values[rows], (rows.stop - rows.start, *chunk[1:])
            if run.shape != shape or not run.flags.c_contiguous:
                padded = (np.empty if run.shape == shape else np.zeros)(shape, dtype)
                # Copying by columns keeps a transposed block's reads in cache.
                for columns in spans(run.shape[-1], TILE):
                    padded[(*map(slice, run.shape[:-1]), columns)] = run[..., columns]
                run = padded
            raw = run.astype(dtype, copy=False).reshape(-1).view("u1")
            crc = google_crc32c.extend(crc, raw)
            stream.write(raw.data)
        stream.write(crc.to_bytes(4, "little"))

    return writer.write(name, fill)


def _create(files: Files, name: str, **layout: Any) -> zarr.Array:
    return zarr.create_array(files, name=name, config={"write_empty_chunks": True}, **layout)


def label_layout(variable: xr.Variable) -> dict[str, Any]:
    """The layout of labels that are too many to hold, and so come as a dask array."""
    dtype = str if variable.dtype == object else variable.dtype
    chunks = variable.data.chunksize
    return {"shape": variable.shape, "chunks": chunks, "dtype": dtype, "compressors": LABEL_CODECS}


def write_label_chunk(
    writer: Writer, array: str, layout: dict[str, Any], number: int, labels: np.ndarray
) -> list[Receipt]:
    files: Files = {}
    _create(files, array, **layout).blocks[number] = labels
    name = chunk_name(array, (number,))
    return [writer.write_bytes(name, files[name].to_bytes())]


def small_files(
    name: str, layout: dict[str, Any], labels: xr.Dataset, about: dict[str, object]
) -> dict[str, bytes]:
    """All metadata, and the labels that are in memory, for a matrix called `name`."""
    files: Files = {}
    lazy = {str(label): each for label, each in labels.variables.items() if each.chunks}
    in_memory = labels.drop_vars(lazy).assign_attrs(about)
    encoding = {label: {"compressors": LABEL_CODECS} for label in in_memory.variables}
    in_memory.to_zarr(
        MemoryStore(files), zarr_format=3, consolidated=False, encoding=encoding,
        write_empty_chunks=True,
    )  # fmt: skip
    for label, variable in lazy.items():
        _create(files, label, dimension_names=variable.dims, **label_layout(variable))
    attributes = about | ({"coordinates": " ".join(lazy)} if lazy else {})
    _create(
        files, name, compressors=Crc32cCodec(), fill_value=np.nan, attributes=attributes, **layout
    )
    content = {key: buffer.to_bytes() for key, buffer in files.items()}
    # By hand, since zarr.consolidate_metadata warns and a filter would be process-wide.
    arrays = {
        str(each): json.loads(content[f"{each}/{ROOT}"]) for each in [*labels.variables, name]
    }
    listing = {"kind": "inline", "must_understand": False, "metadata": arrays}
    root = json.loads(content[ROOT]) | {"consolidated_metadata": listing}
    return content | {ROOT: json.dumps(root).encode()}


class _CheckedStore(MemoryStore):
    """Reads a result's files from any file system, and refuses one that is lost or changed.

    Zarr's own stores read a lost chunk as empty.
    """

    def __init__(self, files: dict[str, CheckedFile], result_id: str) -> None:
        super().__init__(read_only=True)
        self.files, self.result_id = files, result_id

    def __dask_tokenize__(self) -> str:
        return self.result_id

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: object = None
    ) -> Buffer | None:
        assert byte_range is None and prototype is not None  # A checksum covers a whole chunk.
        if key not in self.files:
            return None
        return prototype.buffer.from_bytes(await asyncio.to_thread(self.files[key].read, RUN_AGAIN))


class Zarr(Format):
    """A Zarr group, for a matrix and its labels."""

    manifest_name = JSON_MANIFEST
    reader = "xarray.open_zarr"

    def encode_manifest(self, manifest: Manifest, folder: Location) -> bytes:
        return manifest.to_json()

    def owns(self, name: str) -> bool:
        return name in (self.manifest_name, ROOT)

    def is_readable(self, folder: Location) -> bool:
        return (folder / ROOT).exists()

    def shut_out_readers(self, folder: Location) -> None:
        (folder / ROOT).remove()

    def open(self, files: dict[str, CheckedFile], manifest: Manifest) -> xr.DataArray:
        store = _CheckedStore(files, manifest.id)
        return xr.open_zarr(store, zarr_format=3, consolidated=True)[manifest.plan["name"]]


FORMAT = Zarr()
