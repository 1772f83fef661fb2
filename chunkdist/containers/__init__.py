"""pandas, dask, xarray, Arrow and arrays in; labelled results out."""

import sys
from dataclasses import replace
from importlib import import_module

from chunkdist.containers.arrow import from_arrow
from chunkdist.containers.features import common_encoding, differing_kinds
from chunkdist.containers.selection import Selection
from chunkdist.containers.table import Table
from chunkdist.containers.types import Data

# A library that was never imported cannot have made the input, so none is imported to ask.
KINDS = [
    ("pandas", ("DataFrame", "Series"), "frames"),
    ("dask.dataframe", ("DataFrame", "Series"), "frames"),
    ("xarray", ("DataArray", "Dataset"), "grids"),
]


def module_for(data: object) -> str:
    for library, classes, module in KINDS:
        if isinstance(data, tuple(getattr(sys.modules.get(library), name, ()) for name in classes)):
            return module
    return "arrays"


def unwrap(data: Data, selection: Selection) -> Table:
    """Take any supported container apart."""
    if selection.leading_dims and module_for(data) != "grids":
        raise ValueError(
            "pairwise takes only an xarray dimension as by=, since other groups do not make one "
            "array. For the pairs within each group, use within(threshold=np.inf, by=...)."
        )
    return import_module(f"chunkdist.containers.{module_for(data)}").unwrap(data, selection)


def unwrap_all(data: Data, other: "Data | None", selection: Selection) -> list[Table]:
    """`data`, and `other` unless it is None, with columns of the same name encoded alike."""
    if other is None:
        return [unwrap(from_arrow(data), selection)]
    data, other = [from_arrow(data)] * 2 if other is data else map(from_arrow, (data, other))
    if module_for(data) == module_for(other) == "grids":
        from chunkdist.containers.grids import matched

        data, other = matched(data, other, selection)
    # An unlabelled query may search a labelled table.
    names = getattr(other, "columns", None)
    if names is not None and selection.dim is None and selection.label in [None, *names]:
        selection = replace(selection, may_be_for_other=True)

    def both(selection: Selection) -> list[Table]:
        own, theirs = selection.for_two(data, other)
        first = unwrap(data, own)
        first = replace(first, keys={r: key for r, key in first.keys.items() if r != "weights"})
        return [first, unwrap(other, replace(theirs, first=first, may_be_for_other=True))]

    tables = both(selection)
    if selection.kinds != "mixed" or selection.encoding:
        return tables
    if unclear := differing_kinds(tables[0].encoding, tables[1].encoding):
        tables = both(selection := replace(selection, look_at=unclear))
    return both(replace(selection, encoding=common_encoding(*(each.encoding for each in tables))))
