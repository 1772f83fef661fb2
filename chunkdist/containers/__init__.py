"""pandas, dask, xarray and arrays in; labelled results out."""

import sys
from importlib import import_module
from typing import Any

from chunkdist.containers.selection import Selection
from chunkdist.containers.table import Table

# A library that was never imported cannot have made the input, so none is imported to ask.
KINDS = [
    ("pandas", ("DataFrame", "Series"), "frames"),
    ("dask.dataframe", ("DataFrame", "Series"), "frames"),
    ("xarray", ("DataArray", "Dataset"), "grids"),
]


def unwrap(data: Any, selection: Selection) -> Table:
    """Take any supported container apart."""
    module = "arrays"
    for library, classes, home in KINDS:
        if isinstance(data, tuple(getattr(sys.modules.get(library), name, ()) for name in classes)):
            module = home
    return import_module(f"chunkdist.containers.{module}").unwrap(data, selection)
