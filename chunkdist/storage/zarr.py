"""A matrix on disk: a Zarr group whose uncompressed chunks are the job's blocks."""

import json
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import xarray as xr
import zarr

from chunkdist.runtime.budget import STRIP, Grid, spans
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, blocks_of
from chunkdist.storage.location import Place
from chunkdist.storage.store import FORMAT, ROOT, Store, Writer
from chunkdist.tiles.matrix import Matrix

WAVE = 64  # Blocks in one graph, for each thread.


def _key(name: str, index: tuple[int, ...]) -> str:
    return "/".join([name, "c", *map(str, index)])


def _put(file: Place, values: np.ndarray, chunk: tuple[int, ...]) -> None:
    """Write one chunk, padded to full size as Zarr requires, a few rows at a time."""
    dtype = values.dtype.newbyteorder("<")
    step = max(1, STRIP**2 * 4 // math.prod(chunk[1:]))
    with file.writing() as stream:
        for rows in spans(chunk[0], step):
            part, shape = values[rows], (rows.stop - rows.start, *chunk[1:])
            if part.shape != shape or not part.flags.c_contiguous:
                padded = (np.empty if part.shape == shape else np.zeros)(shape, dtype)
                # Copying by columns keeps a transposed block's reads in cache.
                for columns in spans(part.shape[-1], STRIP):
                    padded[(*map(slice, part.shape[:-1]), columns)] = part[..., columns]
                part = padded
            stream.write(part.astype(dtype, copy=False).reshape(-1).view("u1").data)


def _write(writer: Writer, keys: list[str], values: np.ndarray, shapes: Any, chunk: Any) -> None:
    """A block, and under a second key its mirror image."""
    for key, block, (rows, columns) in zip(keys, (values, values.T), (shapes, shapes[::-1])):
        _put(writer.file(key), block.reshape(rows + columns or 1), chunk or (1,))


def _create(memory: dict[str, Any], name: str, **layout: Any) -> zarr.Array:
    return zarr.create_array(memory, name=name, config={"write_empty_chunks": True}, **layout)


def _label_layout(variable: xr.Variable) -> dict[str, Any]:
    dtype = str if variable.dtype == object else variable.dtype
    return {"shape": variable.shape, "chunks": variable.data.chunksize, "dtype": dtype}


def _write_labels(writer: Writer, name: str, layout: Any, number: int, values: np.ndarray) -> None:
    memory: dict[str, Any] = {}
    _create(memory, name, **layout).blocks[number] = values
    writer.file(_key(name, (number,))).write(memory[_key(name, (number,))].to_bytes())


class ZarrStore(Store):
    suffix = ".zarr"

    def is_published(self, folder: Place) -> bool:
        return (folder / ROOT).exists()

    def withdraw(self) -> None:
        (self.folder / ROOT).remove()

    @staticmethod
    def plan(name: str, grids: tuple[Grid, Grid], dtype: np.dtype) -> dict[str, Any]:
        return {"name": name, "dtype": dtype.name, "shapes": [grid.shape for grid in grids],
                "rows": [math.prod(grid.block) for grid in grids]}  # fmt: skip

    @property
    def grids(self) -> tuple[Grid, Grid]:
        down, across = map(
            Grid.regular, self.manifest["plan"]["shapes"], self.manifest["plan"]["rows"]
        )
        return down, across

    def missing(self) -> set[str]:
        plan, sizes = self.manifest["plan"], self.folder.sizes()
        whole = math.prod(plan["rows"]) * np.dtype(plan["dtype"]).itemsize
        keys = (_key(plan["name"], down[0] + across[0]) for down, across in product(*self.grids))
        return {key for key in keys if sizes.get(key) != whole}

    def _metadata(self, dims: tuple[str, ...], labels: xr.Dataset) -> dict[str, Any]:
        """Every small file of the group, made in memory."""
        memory: dict[str, Any] = {}
        plan, (down, across) = self.manifest["plan"], self.grids
        about = {"chunkdist_format": FORMAT, **self.manifest["about"]}
        lazy = {str(name): each for name, each in labels.variables.items() if each.chunks}
        linked = {"coordinates": " ".join(lazy)} if lazy else {}
        small = labels.drop_vars(lazy).assign_attrs(about)
        small.to_zarr(zarr.storage.MemoryStore(memory), zarr_format=3, consolidated=False)
        for name, variable in lazy.items():
            _create(memory, name, dimension_names=variable.dims, **_label_layout(variable))
        _create(
            memory, plan["name"], shape=down.shape + across.shape, dtype=plan["dtype"],
            chunks=down.block + across.block, compressors=None, fill_value=np.nan,
            dimension_names=dims, attributes=about | linked,
        )  # fmt: skip
        files = {key: buffer.to_bytes() for key, buffer in memory.items()}
        # By hand, since zarr.consolidate_metadata warns and a filter would be process-wide.
        names = [*map(str, labels.variables), plan["name"]]
        arrays = {name: json.loads(files[f"{name}/{ROOT}"]) for name in names}
        listing = {"kind": "inline", "must_understand": False, "metadata": arrays}
        root = json.loads(files[ROOT]) | {"consolidated_metadata": listing}
        return files | {ROOT: json.dumps(root).encode()}

    def write(
        self,
        writer: Writer,
        matrix: Matrix,
        dims: tuple[str, ...],
        labels: xr.Dataset,
        runner: Runner,
    ) -> None:
        files, missing = self._metadata(dims, labels), self.missing()
        name, chunk = self.manifest["plan"]["name"], matrix.grids[0].block + matrix.grids[1].block

        def unfinished() -> Iterator[tuple[list[str], Any, Any]]:
            for row, column in matrix.blocks():
                keys = [_key(name, row[0] + column[0])]
                keys += [_key(name, column[0] + row[0])] * (matrix.mirrored and row != column)
                if not missing.isdisjoint(keys):
                    yield keys, row, column

        calls = (
            Call(_write, writer, keys, matrix.call(row[1], column[1]), (row[2], column[2]), chunk)
            for keys, row, column in unfinished()
        )
        with runner.bar(
            "Distances", len(matrix), len(matrix) - sum(1 for _ in unfinished())
        ) as bar:
            for _ in runner.waves(calls, WAVE * runner.budget.slots, bar):
                pass
        for label, variable in labels.variables.items():
            if variable.chunks:
                blocks, layout = enumerate(blocks_of(variable.data).blocks), _label_layout(variable)
                runner.run(
                    [Call(_write_labels, writer, label, layout, *b) for b in blocks], "Labels"
                )
        self.verify(writer)
        for key in sorted(files, key=lambda key: key == ROOT):
            (self.folder / key).write(files[key])
        self.close_up()

    def read(self) -> xr.DataArray:
        options = {} if self.out.is_local else {"storage_options": self.storage_options}
        return xr.open_zarr(str(self.out), **options)[self.manifest["plan"]["name"]]


STORE = ZarrStore
