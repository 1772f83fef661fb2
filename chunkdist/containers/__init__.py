"""pandas, dask, xarray and arrays in; labelled results out."""

import sys
from dataclasses import replace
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


def unwrap_all(data: Any, other: Any, selection: Selection) -> list[Table]:
    """`data`, and `other` unless it is None, with columns of the same name encoded alike."""
    if other is None:
        return [unwrap(data, selection)]
    # An unlabelled query may search a labelled table.
    names = getattr(other, "columns", None)
    if names is not None and selection.dim is None and selection.label in [None, *names]:
        selection = replace(selection, optional=True)
    first = unwrap(data, selection)
    if selection.mixed and not selection.encoding and first.encoding:
        # Either side may be the one that knows the order of some categories.
        theirs = unwrap(other, replace(selection, like=first, optional=True)).encoding or {}
        ordered = {
            k: c for e in (theirs, first.encoding) for k, c in e.items() if c.kind == "ordered"
        }
        selection = replace(selection, encoding=first.encoding | ordered)
        first = unwrap(data, selection)
    return [first, unwrap(other, replace(selection, like=first, optional=True))]
