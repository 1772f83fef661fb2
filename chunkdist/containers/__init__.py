"""pandas, dask, xarray, Arrow and arrays in; labelled results out."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from chunkdist.containers.features import common_encoding, differing_kinds
from chunkdist.containers.keys import CORPUS_ROLES
from chunkdist.containers.selection import Selection
from chunkdist.containers.streams import is_instance
from chunkdist.containers.table import Table
from chunkdist.containers.types import Data

KINDS = [
    ("pandas", ("DataFrame", "Series"), "frames"),
    ("dask.dataframe", ("DataFrame", "Series"), "frames"),
    ("xarray", ("DataArray", "Dataset"), "grids"),
]


def module_for(data: object) -> str:
    for library, classes, module in KINDS:
        if is_instance(data, library, *classes):
            return module
    return "arrays"


def unwrap(data: Data, selection: Selection) -> Table:
    """Take any supported container apart. A stream has to be read first, with `from_arrow`."""
    if selection.leading_dims and module_for(data) != "grids":
        raise ValueError(
            "pairwise takes only an xarray dimension as by=, since other groups do not make one "
            "array. For the pairs within each group, use within(threshold=np.inf, by=...)."
        )
    return import_module(f"chunkdist.containers.{module_for(data)}").unwrap(data, selection)


def _is_a_row_of(data: Any, other: Any) -> bool:
    """Whether `data` is a Series such as ``other.iloc[0]``, and none of the columns of `other`."""
    if not (is_instance(data, "pandas", "Series") and hasattr(type(other), "columns")):
        return False
    is_named = len(data) <= len(other.columns) and all(isinstance(name, str) for name in data.index)
    return is_named and {*data.index} <= {*other.columns} and data.name not in other.columns


def unwrap_all(data: Any, other: Any, selection: Selection) -> list[Table]:
    """`data`, and `other` unless it is None, with columns of the same name encoded alike."""
    if other is None:
        return [unwrap(data, selection)]
    if module_for(data) == module_for(other) == "grids":
        from chunkdist.containers.grids import matched

        data, other = matched(data, other, selection)
    if _is_a_row_of(data, other) and not selection.between_columns:
        data = data.to_frame().T.infer_objects()
    # An unlabelled query may search a labelled table.
    names = getattr(other, "columns", None)
    if names is not None and selection.dim is None and selection.label in [None, *names]:
        selection = replace(selection, may_be_for_other=True)

    def both(selection: Selection) -> list[Table]:
        own, theirs = selection.for_two(data, other)
        first = unwrap(data, own)
        keys = {role: key for role, key in first.keys.items() if role not in CORPUS_ROLES}
        first = replace(first, keys=keys)
        return [first, unwrap(other, replace(theirs, first=first, may_be_for_other=True))]

    tables = both(selection)
    if selection.kinds != "mixed" or selection.encoding:
        return tables
    if unclear := differing_kinds(tables[0].encoding, tables[1].encoding):
        tables = both(selection := replace(selection, look_at=unclear))
    return both(replace(selection, encoding=common_encoding(*(each.encoding for each in tables))))
