"""A table as the engine sees it: rows of numbers in pieces, wherever those pieces are."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkdist.rows.labels import emptied, join_labels
from chunkdist.runtime.budget import spans
from chunkdist.runtime.tasks import Call, shared


class Part(NamedTuple):
    """One partition of a source, with the labels that came with it."""

    values: np.ndarray
    labels: pd.Index | None = None


class Piece(NamedTuple):
    """Values for some rows and features, or with no `features`, labels for the rows.

    The source is anything that can be sliced, or a `Call` that makes a `Part`.
    """

    source: Any
    rows: range
    features: range | None = None
    flipped: bool = False

    def get(self, rows: range, features: range) -> Any:
        at = slice(rows.start - self.rows.start, rows.stop - self.rows.start)
        if self.features is None:
            return self.source[at]
        across = slice(features.start - self.features.start, features.stop - self.features.start)
        return self.source[across, at].T if self.flipped else self.source[at, across]

    def narrowed(self, rows: range, features: range) -> "Piece":
        """Only what lies within, where that makes the piece smaller to send."""
        if not isinstance(self.source, np.ndarray | pd.Index):
            return self
        rows, inside = (
            _overlap(self.rows, rows),
            self.features and _overlap(self.features, features),
        )
        return Piece(self.get(rows, inside or features), rows, inside)


def _overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def as_float(values: Any, dtype: np.dtype) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(dtype), np.nan)
    return np.asarray(values, dtype)


@dataclass(frozen=True, eq=False)
class Rows:
    """A window on a table. Slicing narrows it, and keeps the table's own positions."""

    pieces: list[Piece]
    rows: range
    features: range
    dtype: np.dtype
    no_labels: Any = None
    """An empty index of the labels' type, if there are labels."""

    @classmethod
    def of(cls, values: Any, dtype: np.dtype) -> "Rows":
        rows, features = map(range, values.shape)
        return cls([Piece(values, rows, features)], rows, features, dtype)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> "Rows":
        at, across = key if isinstance(key, tuple) else (key, slice(None))
        rows, features = self.rows[at], self.features[across]
        top, bottom, left, right = self._boxes
        met = (top < rows.stop) & (bottom > rows.start)
        met &= (left < features.stop) & (right > features.start)
        pieces = [self.pieces[n].narrowed(rows, features) for n in np.flatnonzero(met)]
        return Rows(pieces, rows, features, self.dtype, self.no_labels)

    @cached_property
    def _boxes(self) -> np.ndarray:
        extents = [(piece.rows, piece.features or range(2**62)) for piece in self.pieces]
        return np.array([(r.start, r.stop, f.start, f.stop) for r, f in extents]).T

    def _replaced(self, pieces: list[Piece]) -> "Rows":
        return replace(self, pieces=pieces)

    @property
    def _values(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.features is not None]

    @property
    def _labels(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.features is None]

    def labelled(self, labels: pd.Index | None) -> "Rows":
        if labels is None:
            return replace(self, pieces=self._values, no_labels=None)
        return replace(
            self, pieces=[*self._values, Piece(labels, self.rows)], no_labels=emptied(labels)
        )

    def only_labels(self) -> "Rows":
        return self._replaced(self._labels)

    def transposed(self) -> "Rows":
        pieces = [
            Piece(p.source, p.features or self.features, p.rows, not p.flipped)
            for p in self._values
        ]
        return Rows(pieces, self.features, self.rows, self.dtype)

    @property
    def nbytes(self) -> int:
        return len(self.rows) * len(self.features) * self.dtype.itemsize

    @property
    def streamed(self) -> bool:
        """Whether some piece has to be computed whole, by a task of its own."""
        return any(isinstance(piece.source, Call) for piece in self.pieces)

    @property
    def has_labels(self) -> bool:
        return bool(self._labels)

    @property
    def in_memory(self) -> bool:
        return all(isinstance(piece.source, np.ndarray) for piece in self._values)

    @property
    def longest_piece(self) -> int:
        return max(len(piece.rows) for piece in self._values)

    def cuts(self, axis: int, most: int) -> list[slice]:
        """Spans of at most `most` rows (axis 0) or features; of one piece each, if streamed."""
        own = self.features if axis else self.rows
        edges = {0, len(own)}
        if self.streamed:
            starts = ((p.features if axis else p.rows) or own for p in self._values)
            edges |= {max(each.start - own.start, 0) for each in starts}
        return [
            span
            for start, stop in pairwise(sorted(edges))
            for span in spans(stop, -((start - stop) // -((start - stop) // most)), start)
        ]

    def deferred(self) -> Call:
        """These rows as a task's argument, with streamed pieces computed for it."""
        calls = [piece.source for piece in self.pieces if isinstance(piece.source, Call)]
        if not calls:
            return shared(self)
        waiting = [
            p._replace(source=None) if isinstance(p.source, Call) else p for p in self.pieces
        ]
        return Call(_fill_in, self._replaced(waiting), *calls)

    def read(self) -> np.ndarray:
        pieces = self._values
        if len(pieces) == 1:
            return as_float(pieces[0].get(self.rows, self.features), self.dtype)
        values = np.empty((len(self.rows), len(self.features)), self.dtype)
        for piece in pieces:
            rows = _overlap(piece.rows, self.rows)
            features = _overlap(piece.features or self.features, self.features)
            at = slice(rows.start - self.rows.start, rows.stop - self.rows.start)
            across = slice(
                features.start - self.features.start, features.stop - self.features.start
            )
            values[at, across] = as_float(piece.get(rows, features), self.dtype)
        return values

    def labels(self) -> pd.Index | None:
        parts = [
            piece.get(_overlap(piece.rows, self.rows), self.features) for piece in self._labels
        ]
        return join_labels(parts) if parts else None

    def labels_at(self, positions: np.ndarray) -> pd.Index | None:
        """The labels at these positions in the table, reading one piece at a time."""
        pieces = self._labels
        if not pieces or not len(positions):
            return self.no_labels
        if len(pieces) == 1:
            return (
                pieces[0].get(pieces[0].rows, self.features).take(positions - pieces[0].rows.start)
            )
        wanted, back = np.unique(positions, return_inverse=True)
        groups = np.split(wanted, np.searchsorted(wanted, [p.rows.start for p in pieces[1:]]))
        found = [
            piece.get(piece.rows, self.features).take(group - piece.rows.start)
            for piece, group in zip(pieces, groups)
            if len(group)
        ]
        return join_labels(found).take(back)


def _fill_in(rows: Rows, *parts: Part) -> Rows:
    pieces, arrived = list(rows.pieces), iter(parts)
    for n, piece in enumerate(pieces):
        if piece.source is None:
            part = next(arrived)
            pieces[n] = piece._replace(
                source=part.labels if piece.features is None else part.values
            )
    return replace(rows, pieces=pieces)
