"""`Rows`: a window on an input's numbers and labels, wherever its partitions are."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from chunkdist.loops.sparse_rows import SparseRows, Values, stacked
from chunkdist.rows.labels import LabelType, join_labels, take_labels
from chunkdist.rows.partitions import Extent, InMemory, Partition, Sliceable, Streamed
from chunkdist.runtime.grid import inside, overlap, ranges, spans
from chunkdist.runtime.progress import check_stop
from chunkdist.runtime.sizes import CACHE_CELLS, SPARSE, Sizes
from chunkdist.runtime.tasks import Call, shared

T = TypeVar("T")

WORD = np.dtype(complex)
"""The type of keys, which `containers.words` explains."""
POSITION = "position"
"""The key in which rows that were put in another order keep their first positions."""
COMPONENT = "component"
"""The key of a search in which no row goes with another that has the same number."""
HANDICAP = "handicap"
"""The key of a search in which rows add to their distances, as `loops.select.handicapped` says."""


def as_float(values: ArrayLike | SparseRows, dtype: np.dtype) -> np.ndarray:
    if isinstance(values, SparseRows):
        return values.dense(dtype)
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(dtype), np.nan)
    return np.asarray(values, dtype)


@dataclass(frozen=True, eq=False)
class Rows:
    """A window on an input. Slicing narrows it, and positions count from the input's start."""

    positions: range
    features: range
    dtype: np.dtype
    partitions: Sequence[Partition]
    label_partitions: Sequence[Partition] = ()
    label_type: LabelType | None = None
    keys: Mapping[str, "Rows"] = field(default_factory=dict)
    """More about each row, such as its group, by the option that gave it. It is never streamed."""
    entries: int | None = None
    """If they are sparse, about how many values a row stores."""
    scratch: object = None
    """The folder that they are staged in, which stays as long as anything refers to it."""

    @classmethod
    def of(cls, values: Sliceable, dtype: np.dtype) -> "Rows":
        """The rows of anything two-dimensional that has a shape and can be sliced."""
        rows, features = map(range, values.shape)  # type: ignore[attr-defined]
        kind = InMemory if isinstance(values, Values) else Partition
        entries = values.entries_per_row if isinstance(values, SparseRows) else None
        return cls(rows, features, dtype, [kind((rows, features), values)], entries=entries)

    @classmethod
    def end_to_end(cls, pieces: Sequence["Rows"]) -> "Rows":
        """The rows of these pieces, one after another, and counted from 0."""
        first, spans = pieces[0], ranges(map(len, pieces))
        values, labels = list[Partition](), list[Partition]()
        for piece, to in zip(pieces, spans):
            values += (_moved(each, piece.positions, to) for each in piece.partitions)
            labels += (_moved(each, piece.positions, to) for each in piece.label_partitions)
        keys = {role: cls.end_to_end([each.keys[role] for each in pieces]) for role in first.keys}
        whole = replace(first, positions=range(spans[-1].stop), keys=keys)
        entries = max(each.entries or 0 for each in pieces) or None
        return replace(whole, partitions=values, label_partitions=labels, entries=entries)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, key: slice | tuple[slice, slice]) -> "Rows":
        down, across = key if isinstance(key, tuple) else (key, slice(None))
        extent = self.positions[down], self.features[across]
        values = _within(self.partitions, lambda: self._value_bounds, extent)
        labels = _within(self.label_partitions, lambda: self._label_bounds, extent[:1])
        keys = {role: each[down] for role, each in self.keys.items()}
        return Rows(
            *extent, self.dtype, values, labels, self.label_type, keys, self.entries, self.scratch
        )

    @cached_property
    def _value_bounds(self) -> np.ndarray:
        return _bounds(self.partitions)

    @cached_property
    def _label_bounds(self) -> np.ndarray:
        return _bounds(self.label_partitions)

    def with_labels(self, labels: pd.Index | None) -> "Rows":
        if labels is None and not (self.label_partitions or self.label_type):
            return self
        if labels is None:
            return replace(self, label_partitions=(), label_type=None)
        partition = InMemory((self.positions,), labels)
        return replace(self, label_partitions=[partition], label_type=LabelType.of(labels))

    def with_keys(self, keys: Mapping[str, "Rows"]) -> "Rows":
        return replace(self, keys={**self.keys, **keys}) if keys else self

    def only_labels(self) -> "Rows":
        return replace(self, partitions=(), keys={})

    def no_data(self) -> "Rows":
        """These rows with only their positions."""
        return Rows(self.positions, self.features, self.dtype, ())

    def only_features(self, kept: np.ndarray) -> "Rows":
        """These rows with just the features at these positions, which are in order."""
        partitions = []
        for each in self.partitions:
            own = each.extent[1]
            start, stop = np.searchsorted(kept, [own.start, own.stop]).tolist()
            if start < stop:
                partitions.append(
                    each.only_features(kept[start:stop] - own.start, range(start, stop))
                )
        return replace(self, features=range(len(kept)), partitions=partitions)

    def transposed(self) -> "Rows":
        partitions = [each.transposed() for each in self.partitions]
        entries = self.entries
        if entries is not None:
            known = (each.data for each in partitions if isinstance(each.data, SparseRows))
            entries = sum(each.entries_per_row for each in known) or len(self)
        return Rows(
            self.features,
            self.positions,
            self.dtype,
            partitions,
            entries=entries,
            scratch=self.scratch,
        )

    # Where they are

    @property
    def nbytes(self) -> int:
        return len(self) * self._value_bytes

    @property
    def width(self) -> int:
        """How many values a row stores."""
        return self.entries or len(self.features)

    @property
    def _value_bytes(self) -> int:
        return self.width * (self.dtype.itemsize + (8 if self.entries else 0))

    @property
    def label_bytes(self) -> int:
        return self.label_type.bytes_each if self.label_type else 0

    @property
    def label_names(self) -> list[object]:
        return self.label_type.names if self.label_type else []

    @property
    def row_bytes(self) -> int:
        """The size of a row with its label, its keys, and room for more of those."""
        keys = sum(len(each.features) * each.dtype.itemsize for each in self.keys.values())
        return self._value_bytes + self.label_bytes + keys + 32

    @property
    def is_streamed(self) -> bool:
        return any(isinstance(p, Streamed) for p in (*self.partitions, *self.label_partitions))

    @property
    def is_in_memory(self) -> bool:
        return all(isinstance(each, InMemory) for each in self.partitions)

    @property
    def longest_partition(self) -> int:
        return max(len(each.rows) for each in self.partitions)

    @property
    def streamed_partition_bytes(self) -> int:
        """The size of the largest that has to be computed whole."""
        cell = self._value_bytes / max(1, len(self.features))
        label = self.label_bytes
        extents = (each.extent for each in self.partitions if isinstance(each, Streamed))
        return int(
            max((len(rows) * (len(across) * cell + label) for rows, across in extents), default=0)
        )

    def cuts(self, most: int, axis: int = 0) -> list[slice]:
        """Spans of at most `most` rows (axis 0) or features; within a partition, if streamed."""
        own = self.features if axis else self.positions
        edges = {0, len(own)}
        if self.is_streamed:
            edges |= {max(each.extent[axis].start - own.start, 0) for each in self.partitions}
        cuts = []
        for start, stop in pairwise(sorted(edges)):
            count = -(-(stop - start) // most)
            cuts += spans(stop, -(-(stop - start) // count), start)
        return cuts

    def task_cuts(self, sizes: Sizes, axis: int = 0, pairs: int = 0) -> list[slice]:
        """The spans for the tasks of a pass that reads each value once, and sums so many pairs."""
        shape = len(self), self.width if sizes.layout is SPARSE else len(self.features)
        block = sizes.linear_block(shape[axis], shape[1 - axis], self.is_streamed, pairs)
        return self.cuts(block, axis)

    def calls(self, function: Callable[..., T], sizes: Sizes, *arguments: Any) -> list[Call[T]]:
        """A pass that reads each value once: ``function(some_rows, *arguments)`` in each task."""
        rows = self.with_labels(None)
        cuts = rows.task_cuts(sizes)
        return [Call(function, rows[cut].deferred(), *arguments, work=1) for cut in cuts]

    def deferred(self) -> "Call[Rows]":
        """These rows as a task's argument, with streamed partitions computed for it."""
        everything = [*self.partitions, *self.label_partitions]
        calls = [each.data for each in everything if isinstance(each, Streamed)]
        if not calls:
            return shared(self)

        def emptied(partitions: Sequence[Partition]) -> list[Partition]:
            return [replace(p, data=None) if isinstance(p, Streamed) else p for p in partitions]  # type: ignore[arg-type]

        values, labels = emptied(self.partitions), emptied(self.label_partitions)
        return Call(
            _with_partitions, replace(self, partitions=values, label_partitions=labels), *calls
        )

    # Reading, inside a task

    def read(self) -> np.ndarray:
        extent = self.positions, self.features
        if len(self.partitions) == 1:
            return as_float(self.partitions[0].read(extent), self.dtype)
        values = np.empty((len(self), len(self.features)), self.dtype)
        for partition in self.partitions:
            own = partition.shared_with(extent)
            values[tuple(map(inside, own, extent))] = as_float(partition.read(own), self.dtype)
        return values

    def read_sparse(self) -> SparseRows:
        bands = defaultdict[int, list[SparseRows]](list)
        extent = (self.positions, self.features)
        for partition in sorted(self.partitions, key=lambda each: each.extent[1].start):
            values = partition.read(window := partition.shared_with(extent))
            own = values if isinstance(values, SparseRows) else as_float(values, self.dtype)
            bands[window[0].start].append(SparseRows.of(own).astype(self.dtype))
        if not bands:
            return SparseRows(np.zeros(1, int), np.empty(0, int), np.empty(0), len(self.features))
        return SparseRows.stacked([SparseRows.side_by_side(bands[top]) for top in sorted(bands)])

    def read_as_stored(self) -> Values:
        return self.read_sparse() if self.entries else self.read()

    def read_for(self, sizes: Sizes) -> Any:
        """The values in the job's row layout."""
        return self.read_sparse() if sizes.layout is SPARSE else self.read()

    def read_keys(self) -> dict[str, np.ndarray]:
        return {role: np.ascontiguousarray(each.read()) for role, each in self.keys.items()}

    def read_in_cache(self, sizes: Sizes, least: int = 1) -> Iterator[np.ndarray]:
        """The values of whole rows, read in batches, and handed out in runs that stay in cache."""
        step = max(CACHE_CELLS // len(self.features), least, 1)
        for batch in spans(len(self), sizes.batch):
            values = self[batch].read()
            for run in spans(len(values), step):
                check_stop()
                yield values[run]

    def read_at(self, positions: np.ndarray, sizes: Sizes) -> np.ndarray:
        """The values at these positions, which are in order."""
        found = [self.no_data()[:0].read_for(sizes)]
        for batch in spans(len(self), sizes.batch):
            own = self.positions[batch]
            wanted = (
                positions[slice(*np.searchsorted(positions, [own.start, own.stop]))] - own.start
            )
            if len(wanted):
                check_stop()
                found.append(
                    self[batch][wanted[0] : wanted[-1] + 1].read_for(sizes)[wanted - wanted[0]]
                )
        return stacked(found[1:] or found)

    def keys_at(self, role: str, positions: np.ndarray) -> np.ndarray:
        """The first word of a key, for the rows at these positions."""
        keys = self.keys[role]
        if len(keys) <= CACHE_CELLS:
            return keys.read()[positions - self.positions.start, 0]
        found = np.empty(len(positions), keys.dtype)
        for span in spans(len(keys), CACHE_CELLS):
            own = keys[span]
            at = np.flatnonzero(
                (positions >= own.positions.start) & (positions < own.positions.stop)
            )
            if len(at):
                found[at] = own.read()[positions[at] - own.positions.start, 0]
        return found

    def first_positions(self, positions: np.ndarray) -> np.ndarray:
        """Where the rows at these positions were in the input, if this is a rearranged copy."""
        return self.keys_at(POSITION, positions) if POSITION in self.keys else positions

    def labels(self) -> pd.Index | None:
        found = [each.read(each.shared_with((self.positions,))) for each in self.label_partitions]
        return join_labels(found) if found else self.label_type and self.label_type.empty

    @property
    def first_of_counting_labels(self) -> int | None:
        """If the labels are at hand and go up by one, the label that position 0 would have."""
        if len(self.label_partitions) != 1:
            return None
        (partition,) = self.label_partitions
        if isinstance(labels := partition.data, pd.RangeIndex) and labels.step == 1:
            return labels.start - partition.rows.start
        return None

    def labels_at(self, positions: np.ndarray) -> pd.Index | None:
        """The labels at these positions, reading one partition at a time."""
        partitions = self.label_partitions
        if not partitions or not len(positions):
            return self.label_type and self.label_type.empty
        if len(partitions) == 1:
            return take_labels(
                partitions[0].read(partitions[0].extent), positions, partitions[0].rows.start
            )
        wanted, back = np.unique(positions, return_inverse=True)
        groups = np.split(wanted, np.searchsorted(wanted, [p.rows.start for p in partitions[1:]]))
        found = [
            take_labels(partition.read(partition.extent), group, partition.rows.start)
            for partition, group in zip(partitions, groups)
            if len(group)
        ]
        return join_labels(found).take(back)


def _moved(partition: Partition, window: range, to: range) -> Partition:
    """The part of a partition that lies in a window of rows, once the window has moved."""
    own, shift = overlap(partition.rows, window), to.start - window.start
    if own != partition.rows:
        partition = partition.only_rows(own)
    return replace(
        partition, extent=(range(own.start + shift, own.stop + shift), *partition.extent[1:])
    )


def _bounds(partitions: Sequence[Partition]) -> np.ndarray:
    """The partitions' extents, of shape (partitions, axes, 2)."""
    return np.array([[(axis.start, axis.stop) for axis in each.extent] for each in partitions])


def _within(
    partitions: Sequence[Partition], all_bounds: Callable[[], np.ndarray], extent: Extent
) -> list[Partition]:
    if len(partitions) > 1:
        bounds = all_bounds()
        starts, stops = [axis.start for axis in extent], [axis.stop for axis in extent]
        is_met = ((bounds[..., 0] < stops) & (bounds[..., 1] > starts)).all(axis=1)
        partitions = [partitions[n] for n in np.flatnonzero(is_met).tolist()]
    if not extent[0]:  # So that no rows can be read anywhere, without a task.
        partitions = [each for each in partitions if not isinstance(each, Streamed)]
    return [each.narrowed(extent) for each in partitions]


def _with_partitions(rows: Rows, *computed: Sliceable) -> Rows:
    arrived = iter(computed)
    values, labels = (
        [InMemory(p.extent, next(arrived)) if isinstance(p, Streamed) else p for p in partitions]
        for partitions in (rows.partitions, rows.label_partitions)
    )
    return replace(rows, partitions=values, label_partitions=labels)
