"""`Included`: columns that are no features, and go beside each pair as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from chunkdist.storage.scratch import Scratch, StagedTable


@dataclass(frozen=True, eq=False)
class Included:
    """Some columns of an input, as parts that are in memory or staged."""

    parts: Sequence[pd.DataFrame | StagedTable]
    stops: np.ndarray
    """The position after each part's last row."""
    empty: pd.DataFrame
    """No rows, in types that hold those of all parts."""
    object_types: dict[object, pd.ArrowDtype | str]
    """For each column of Python's objects, the type that holds them on disk and in dask."""
    row_bytes: int
    scratch: Scratch | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, scratch: Scratch | None = None) -> "Included":
        """A copy of the columns: staged, if there is a `scratch`."""
        frame = frame.reset_index(drop=True).copy()
        types = {name: _type_for(own) for name, own in frame.items() if own.dtype == object}
        part = frame
        if scratch:
            numbered = frame.set_axis(map(str, range(frame.shape[1])), axis=1)
            (part,) = scratch.put([pa.Table.from_pandas(numbered, preserve_index=False)])
        row_bytes = int(frame.memory_usage(deep=True).sum()) // max(len(frame), 1)
        return cls([part], np.array([len(frame)]), frame.take([]), types, row_bytes, scratch)

    @classmethod
    def end_to_end(cls, pieces: Sequence["Included"]) -> "Included":
        empty = pd.concat([each.empty for each in pieces])
        for n in np.flatnonzero(pieces[0].empty.dtypes == "category").tolist():
            empty.isetitem(n, union_categoricals([each.empty.iloc[:, n] for each in pieces]))
        parts = [each.parts[0] for each in pieces]
        stops = np.cumsum([each.stops[0] for each in pieces])
        scratch = next((each.scratch for each in pieces if each.scratch), None)
        return cls(
            parts,
            stops,
            empty,
            pieces[0].object_types,
            max(each.row_bytes for each in pieces),
            scratch,
        )

    def read(self, number: int) -> pd.DataFrame:
        """One of the parts."""
        part = self.parts[number]
        frame = part.read().to_pandas() if isinstance(part, StagedTable) else part
        return frame.set_axis(self.empty.columns, axis=1)

    def without_objects(self) -> "Included":
        return replace(self, empty=self.empty.astype(self.object_types))

    def at(self, positions: np.ndarray) -> dict[object, pd.Series]:
        """The columns for the rows at these positions, reading one part at a time."""
        numbers = np.searchsorted(self.stops, positions, "right")
        starts, found = np.r_[0, self.stops], []
        for number, at in pd.Series(numbers).groupby(numbers).indices.items():
            own = self.read(number).take(positions[at] - starts[number]).set_axis(at)
            found.append(own.astype(self.empty.dtypes))
        return dict(pd.concat(found or [self.empty]).sort_index().reset_index(drop=True).items())


def _type_for(objects: pd.Series) -> pd.ArrowDtype | str:
    try:
        kind = pa.array(objects, from_pandas=True).type
    except (pa.ArrowException, OverflowError):  # They are of several kinds.
        return "string"
    return "string" if kind in (pa.null(), pa.string()) else pd.ArrowDtype(kind)
