"""The sink for a matrix in Zarr. It stands apart because Zarr and xarray are slow to import."""

import numpy as np
import xarray as xr

from chunkdist.engine.schedules import Matrix
from chunkdist.engine.sinks import MatrixKey, StoredSink
from chunkdist.runtime.collections import partitions_of
from chunkdist.runtime.grid import Block
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call
from chunkdist.storage import zarr
from chunkdist.storage.formats import FORMAT
from chunkdist.storage.store import Store
from chunkdist.storage.writer import Receipt, Writer


class StoredMatrix(StoredSink[MatrixKey, np.ndarray]):
    """A matrix in Zarr, with a chunk for each block."""

    wave = 64

    def __init__(
        self,
        store: Store,
        runner: Runner,
        schedule: Matrix,
        dims: tuple[str, ...],
        labels: xr.Dataset,
    ) -> None:
        super().__init__(store, runner)
        assert store.manifest is not None
        (down, across), plan = schedule.grids, store.manifest.plan
        self.runner, self.schedule, self.labels = runner, schedule, labels
        self.name, self.chunk = plan["name"], down.block_shape + across.block_shape
        layout = {"shape": down.shape + across.shape, "chunks": self.chunk, "dtype": plan["dtype"]}
        about = {"chunkdist_format": FORMAT, **store.manifest.about}
        # Made now, so that labels that Zarr cannot hold fail before any distance is computed.
        self.small_files = zarr.small_files(
            self.name, layout | {"dimension_names": dims}, labels, about
        )

    def _missing_images(self, key: MatrixKey) -> list[tuple[str, Block, Block]]:
        """A block's own chunk and its mirror image's."""
        images = {key, self.schedule.mirror_image(*key)} if self.schedule.is_mirrored else {key}
        named = [(zarr.chunk_name(self.name, a.number + b.number), a, b) for a, b in images]
        return [image for image in named if image[0] not in self.store.intact]

    def is_missing(self, key: MatrixKey) -> bool:
        return bool(self._missing_images(key))

    def write(self, key: MatrixKey, value: Call[np.ndarray]) -> Call:
        images = [
            (name, a != key[0], a.shape + b.shape) for name, a, b in self._missing_images(key)
        ]
        return Call(_write_images, self.store.writer, images, value, self.chunk)

    def publish(self) -> xr.DataArray:
        store, writer = self.store, self.store.writer
        # Labels are always written anew, since their chunks follow `memory=`.
        for name in [name for name in store.intact if not name.startswith(f"{self.name}/c")]:
            del store.intact[name]
        calls = [
            Call(
                zarr.write_label_chunk, writer, name, zarr.label_layout(labels), number, key, work=1
            )
            for name, labels in self.labels.variables.items()
            if labels.chunks
            for number, key in enumerate(partitions_of(labels.data).keys)
        ]
        for receipts in self.runner.run(calls, "Labels"):
            self.receive(None, receipts)
        small = {
            name: writer.write_bytes(name, content) for name, content in self.small_files.items()
        }
        root = small.pop(zarr.ROOT)
        self.receive(None, list(small.values()))
        self.wait_for_moves()
        store.publish(root)
        return store.result()


def _write_images(
    writer: Writer,
    images: list[tuple[str, bool, tuple[int, ...]]],
    values: np.ndarray,
    chunk: tuple[int, ...],
) -> list[Receipt]:
    return [
        zarr.write_chunk(
            writer, name, (values.T if is_mirror else values).reshape(shape or 1), chunk or (1,)
        )
        for name, is_mirror, shape in images
    ]
