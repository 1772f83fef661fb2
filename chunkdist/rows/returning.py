"""Results for rows that were put in another order, on the way back to their rows' blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128

from chunkdist.rows.parcels import Buckets, Parcel, SpilledBuckets, collect
from chunkdist.rows.rows import POSITION, Rows
from chunkdist.runtime.grid import Grid
from chunkdist.storage.location import Location
from chunkdist.storage.scratch import Scratch
from chunkdist.storage.store import Store
from chunkdist.storage.writer import Writer

Sorted = Buckets | SpilledBuckets


@dataclass(frozen=True, eq=False)
class Destination:
    """Where tasks leave their results: in a folder, or if there is none, in memory."""

    starts: np.ndarray
    """Of the result's blocks."""
    folder: Location | None
    keeper: Scratch | Writer | None
    """Whose folder it is."""

    @classmethod
    def of(cls, grid: Grid, scratch: Scratch | None, store: Store | None = None) -> "Destination":
        starts = np.array([block.rows.start for block in grid])
        if store is not None:  # Where the next run finds them, if this one is stopped.
            return cls(starts, store.interim_folder(), store.writer)
        if scratch is not None:
            scratch.create()
            scratch.require_shared()
        return cls(starts, scratch.folder if scratch else None, scratch)

    def sort(self, rows: Rows, compute: Callable[[], Parcel]) -> Sorted:
        """These rows' results, by their array "i". They are computed unless they are there."""
        name, count = xxh3_128(self.starts.tobytes()), len(self.starts)
        name.update(rows.keys[POSITION].read().tobytes())
        file = self.folder and self.folder / name.hexdigest()
        if file and (earlier := SpilledBuckets.if_intact(file, count)):
            return earlier
        parcel = compute()
        numbers = np.searchsorted(self.starts, parcel.arrays["i"], "right") - 1
        buckets = Buckets.of(parcel, numbers, count)
        if isinstance(self.keeper, Writer):
            self.keeper.require_owner()
        return buckets.spill(file) if file else buckets

    def collect(self, sources: list[Sorted], rows: range, empty: Parcel) -> Parcel:
        """The results of the block of these rows. While tasks hold this, its folder stays."""
        number = int(np.searchsorted(self.starts, rows.start, "right")) - 1
        label_names = [] if empty.labels is None else empty.labels.names
        return (collect(sources, number, label_names) if rows else None) or empty
