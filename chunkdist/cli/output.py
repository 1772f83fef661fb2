"""A lazy result as CSV on standard output."""

import csv
import io
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.runtime.budget import Budget
from chunkdist.runtime.collections import partitions_together
from chunkdist.runtime.runner import Runner
from chunkdist.runtime.tasks import Call, SourceKey

MAX_CELLS = 25_000_000
COLUMN_NAMES = {"count-within": "count", "clusters": "cluster", "silhouette": "silhouette"}
# A plain signed number is the one such start that no spreadsheet runs.
FORMULA = re.compile(r"(?![-+]\d*\.?\d+\Z)([\t\r\n]|\s*[-+=@－＋＝＠])")


def write(verb: str, result: Any, name: str, progress: bool | None, renumber: bool) -> None:
    """Print the result once all is computed, so that a refusal leaves no half result."""
    if verb == "pairwise":
        table = _matrix(result, progress)
    elif verb == "linkage":
        table = pd.DataFrame(result, columns=["left", "right", "distance", "size"])
        table = table.astype({"left": int, "right": int, "size": int})
    elif verb == "diverse":
        table = result.rename_axis(_or_row(result.index.names)).reset_index(allow_duplicates=True)
    elif isinstance(result, xr.Dataset):
        table = _grid(result, progress)
    elif isinstance(result, xr.DataArray):
        table = _grid(result.to_dataset(), progress)
    elif hasattr(result, "chunks"):
        table = _grid(xr.Dataset({COLUMN_NAMES[verb]: ("row", result)}), progress)
    elif isinstance(result, tuple):
        dims = ("i", "neighbor")
        table = _grid(xr.Dataset({name: (dims, result[0]), "j": (dims, result[1])}), progress)
        table = table.iloc[:, 1:]  # Plain arrays have no labels.
    else:
        table = _table(result.to_frame() if result.ndim == 1 else result, progress)
        if verb not in ("nearest", "within", "match"):
            table = table.reset_index(drop=True) if renumber else table
            table = table.rename_axis(_or_row(table.index.names)).reset_index(allow_duplicates=True)
        else:
            table = table[sorted(table, key=lambda column: column not in ("source", "target"))]

    header = [*map(_as_text, table.columns)]
    texts = set(header)
    for n, dtype in enumerate(table.dtypes):
        if dtype.kind in "OSU":
            table.isetitem(n, table.iloc[:, n].astype(object).map(_as_text))
            texts.update(table.iloc[:, n])
    # Readers may start a new cell at these too, but Python would not quote them.
    splits = any(re.search("[\r\t;]", str(text)) for text in texts)
    quoting = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    stream = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8", newline="")
    try:
        table.to_csv(stream, index=False, header=header, quoting=quoting)
    finally:
        stream.detach()


def _as_text(label: Any) -> Any:
    """The label, kept from being run as a formula if it is text."""
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, tuple):
        label = " ".join(map(str, label))
    return f"'{label}" if isinstance(label, str) and FORMULA.match(label) else label


def _or_row(names: Sequence[Any]) -> list[Any]:
    return ["row" if name is None else name for name in names]


def require_small(cells: int) -> None:
    if cells > MAX_CELLS:
        raise ValueError(
            f"The result has {cells:,} cells or more, and standard output takes {MAX_CELLS:,}. "
            "Store it with --out: a .zarr path for pairwise, else a .parquet path."
        )


def _together(*blocks: Any) -> tuple[Any, ...]:
    return blocks


def _compute(
    collections: list[Any], receive: Callable[[int, tuple[Any, ...]], None], progress: bool | None
) -> None:
    """A few blocks at a time, so that a result of unknown size can be given up early."""
    blocks: list[tuple[SourceKey, ...]] = partitions_together(collections)
    numbers = {Call(_together, *keys, work=1): number for number, keys in enumerate(blocks)}
    runner = Runner(Budget.of_scheduler(None), progress)
    runner.run_waves(
        runner.waves(numbers, 2),
        lambda call, done: receive(numbers[call], done),
        "Result",
        len(numbers),
    )


def _arrays(arrays: list[Any], progress: bool | None) -> list[np.ndarray]:
    """Compute arrays that are chunked alike, sharing the work behind each block."""
    require_small(sum(array.size for array in arrays))
    results = [np.empty(array.shape, array.dtype) for array in arrays]
    edges = [np.cumsum([0, *sizes]) for sizes in arrays[0].chunks]

    def receive(number: int, blocks: tuple[np.ndarray, ...]) -> None:
        index = np.unravel_index(number, arrays[0].numblocks) if edges else ()
        for whole, block in zip(results, blocks):
            whole[tuple(slice(*edge[n : n + 2]) for edge, n in zip(edges, index))] = block

    _compute(arrays, receive, progress)
    return results


def _table(result: dd.DataFrame, progress: bool | None) -> pd.DataFrame:
    tables: dict[int, pd.DataFrame] = {}

    def receive(number: int, blocks: tuple[pd.DataFrame, ...]) -> None:
        (tables[number],) = blocks
        require_small(sum(table.size for table in tables.values()))

    _compute([result], receive, progress)
    return pd.concat([tables[number] for number in sorted(tables)])


def _labels(array: Any, dims: Sequence[Any]) -> pd.MultiIndex:
    """The labels along each dimension: its index, else its other coordinates, else positions."""
    shape = [array.sizes[dim] for dim in dims]
    names, levels = list[Hashable](), list[pd.Index]()
    for dim, at in zip(dims, np.indices(shape).reshape(len(dims), -1)):
        own = {name: c.to_index() for name, c in array.coords.items() if c.dims == (dim,)}
        if dim in array.indexes or not own:
            own = {dim: array.get_index(dim).to_flat_index()}
        names += own
        levels += [labels[at] for labels in own.values()]
    return pd.MultiIndex.from_arrays(levels, names=names)


def _matrix(result: Any, progress: bool | None) -> pd.DataFrame:
    if not isinstance(result, xr.DataArray):
        result = xr.DataArray(result, dims=("row", "row_other"))
    (values,) = _arrays([result.data], progress)
    across = [dim for dim in result.dims[1:] if str(dim).endswith("_other")]
    rows = _labels(result, result.dims[: result.ndim - len(across)])
    names = [result.name]
    if across:
        names = [label if label[1:] else label[0] for label in _labels(result, across)]
    table = pd.DataFrame(values.reshape(len(rows), -1), rows, pd.Index(names, tupleize_cols=False))
    return table.reset_index(allow_duplicates=True)


def _grid(result: xr.Dataset, progress: bool | None) -> pd.DataFrame:
    """Scores, or neighbours as an edge table."""
    values = _arrays([variable.data for variable in result.data_vars.values()], progress)
    dims = next(iter(result.data_vars.values())).dims
    table = pd.DataFrame({name: each.ravel() for name, each in zip(result.data_vars, values)})
    labels = _labels(result, dims).to_frame(index=False)
    if "j" not in table:
        return pd.concat([labels, table], axis=1)
    i, rank = np.divmod(np.arange(len(table)), values[0].shape[-1])
    edges = pd.DataFrame({"i": i, "j": table.pop("j"), **table.iloc[:, :1], "rank": rank + 1})
    sources = labels.iloc[:, :-1]
    return pd.concat([sources, table.iloc[:, 1:].convert_dtypes(), edges], axis=1)[edges["j"] >= 0]
