"""Staged copies of input, from which tasks read their own rows."""

import atexit
import io
import os
import tempfile
import uuid
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd

from chunkdist.rows.labels import emptied, storable
from chunkdist.rows.rows import Piece, Rows
from chunkdist.runtime.budget import spans
from chunkdist.storage.location import Place, unseen

PANEL = 512  # Columns stored together, so that a window on long rows is a few reads.
LABEL_ROWS = 2**17
MARKER = "scratch"


@dataclass(frozen=True)
class StagedValues:
    """Raw numbers: panels of columns one after another, each in row order."""

    file: Place
    shape: tuple[int, int]
    dtype: str

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        (rows, columns), size = key, np.dtype(self.dtype).itemsize
        found = []
        for panel in spans(self.shape[1], PANEL, columns.start // PANEL * PANEL):
            if panel.start >= columns.stop:
                break
            width, before = panel.stop - panel.start, panel.start * self.shape[0]
            raw = self.file.read(*((before + at * width) * size for at in (rows.start, rows.stop)))
            values = np.frombuffer(raw, self.dtype).reshape(rows.stop - rows.start, width)
            found.append(
                values[:, max(columns.start - panel.start, 0) : columns.stop - panel.start]
            )
        return np.hstack(found) if found[1:] else found[0]


@dataclass(frozen=True)
class StagedLabels:
    file: Place
    names: list[Any]

    def __getitem__(self, rows: slice) -> pd.Index:
        levels = pd.read_parquet(io.BytesIO(self.file.read())).iloc[rows]
        return levels.set_index(list(levels)).index.set_names(self.names)


@dataclass(frozen=True)
class Scratch:
    """A folder of this job's own."""

    folder: Place

    @classmethod
    def create(cls, parent: Place | None) -> "Scratch":
        parent = parent or Place.of(
            dask.config.get("temporary-directory", None) or tempfile.gettempdir(), None
        )
        folder = parent / f"chunkdist-{uuid.uuid4().hex}"
        if folder.is_local:
            os.makedirs(folder.path, mode=0o700)  # A copy of the data is for its owner alone.
        (folder / MARKER).write(b"Staged input of a chunkdist job.\n")
        return cls(folder)

    def check_shared(self) -> None:
        (self.folder / MARKER).check_shared("scratch=")

    def remove_at_exit(self) -> None:
        atexit.register(self._remove_if_in, os.getpid())

    def _remove_if_in(self, process: int) -> None:
        if process == os.getpid():  # A forked child inherits exit handlers.
            self.folder.remove()

    def _new_file(self, suffix: str) -> Place:
        if not (self.folder / MARKER).exists():
            raise ValueError(unseen(self.folder, "scratch="))
        return self.folder / f"{uuid.uuid4().hex}.{suffix}"

    def put_values(self, values: np.ndarray) -> StagedValues:
        file, panels = self._new_file("bin"), spans(values.shape[1], PANEL)
        with file.writing() as stream:
            for panel in panels:
                stream.write(np.ascontiguousarray(values[:, panel]).reshape(-1).view("u1").data)
        return StagedValues(file, (values.shape[0], values.shape[1]), values.dtype.str)

    def with_labels(self, rows: Rows, labels: pd.Index) -> Rows:
        """`rows` with these labels, staged from this process."""
        named, parts = rows.labelled(labels), spans(len(labels), LABEL_ROWS)
        pieces = [Piece(self.put_labels(labels[part]), rows.rows[part]) for part in parts]
        return replace(named, pieces=rows.labelled(None).pieces + pieces)

    def put_labels(self, labels: pd.Index) -> StagedLabels:
        file = self._new_file("parquet")
        file.write(storable(labels, emptied(labels)).to_parquet())
        return StagedLabels(file, list(labels.names))


def is_staged(piece: Piece) -> bool:
    return isinstance(piece.source, StagedValues | StagedLabels)


def describe(rows: Rows) -> list[dict[str, Any]]:
    """Wholly staged rows as JSON, from which a later run can `restore` them."""
    return [
        {
            "file": piece.source.file.path,
            "rows": [piece.rows.start, piece.rows.stop],
            "features": piece.features and [piece.features.start, piece.features.stop],
            "dtype": getattr(piece.source, "dtype", None),
        }
        for piece in rows.pieces
        if is_staged(piece)
    ]


def restore(described: list[dict[str, Any]], fs: Any, like: Rows) -> Rows | None:
    """The rows that an earlier run staged, or None if any are gone or cut short."""
    pieces = []
    for entry in described:
        file, rows = Place(fs, entry["file"]), range(*entry["rows"])
        if not file.exists():
            return None
        if entry["features"] is None:
            if file.read(-4) != b"PAR1":
                return None
            pieces.append(Piece(StagedLabels(file, list(like.no_labels.names)), rows))
            continue
        features = range(*entry["features"])
        if fs.size(file.path) != len(rows) * len(features) * np.dtype(entry["dtype"]).itemsize:
            return None
        pieces.append(
            Piece(StagedValues(file, (len(rows), len(features)), entry["dtype"]), rows, features)
        )
    return replace(like, pieces=pieces) if pieces else None
