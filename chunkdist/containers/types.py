"""What the verbs take and return, for type checkers and editors."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


class ArrowStream(Protocol):
    """A Polars DataFrame, an Arrow table, a DuckDB relation and the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Neighbors(NamedTuple):
    """Arrays of shape (rows, k), closest first; NaN and −1 where a row has fewer than k."""

    distances: "Array"
    indices: "Array"


Array: TypeAlias = "np.ndarray | da.Array"
Frame: TypeAlias = "pd.DataFrame | dd.DataFrame"
Xarray: TypeAlias = "xr.DataArray | xr.Dataset"
Data: TypeAlias = "Frame | Xarray | pd.Series | dd.Series | ArrowStream | da.Array | ArrayLike"
InMemory: TypeAlias = "np.ndarray | ArrowStream | pd.DataFrame | pd.Series"
Names: TypeAlias = Hashable | Iterable[Hashable]
Keys: TypeAlias = "Names | ArrayLike | pd.Series | dd.Series | xr.DataArray | Mapping[Any, Any]"
PerFeature: TypeAlias = "ArrayLike | Mapping[Any, float] | pd.Series | pd.DataFrame | Xarray"

MatrixResult: TypeAlias = "Array | pd.DataFrame | xr.DataArray"
NeighborsResult: TypeAlias = "Neighbors | Frame | xr.Dataset"
ColumnResult: TypeAlias = "Array | pd.Series | dd.Series | xr.DataArray"
ScoresResult: TypeAlias = "Frame | xr.Dataset"
StatisticResult: TypeAlias = "np.ndarray | pd.Series | pd.DataFrame | xr.DataArray"
