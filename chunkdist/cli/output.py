"""A lazy result as CSV on standard output."""

import csv
import io
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from dask.system import CPU_COUNT
from distributed import get_client
from tqdm import tqdm

MAX_CELLS = 25_000_000
# A plain signed number is the one such start that no spreadsheet runs.
FORMULA = re.compile(r"(?![-+]\d*\.?\d+\Z)([\t\r\n]|\s*[-+=@－＋＝＠])")


def write(verb: str, result: Any, name: str, progress: bool | None) -> None:
    """Nothing is written until all is computed, so that a refusal leaves no half result."""
    if verb == "pairwise":
        table = _matrix(result, progress)
    elif isinstance(result, xr.Dataset):
        table = _grid(result, progress)
    elif isinstance(result, tuple):
        dims = ("i", "neighbor")
        table = _grid(xr.Dataset({name: (dims, result[0]), "j": (dims, result[1])}), progress)
        table = table.iloc[:, 1:]  # Plain arrays have no labels.
    else:
        table = _table(result, progress)
        if verb == "outliers":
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


def _computed(blocks: Sequence[Any], progress: bool | None) -> Iterator[Any]:
    """A few blocks at a time, so that a result of unknown size can be given up early."""
    try:
        step = 2 * max(1, sum(get_client().nthreads().values()))
    except ValueError:
        step = 2 * CPU_COUNT
    hidden = None if progress is None else not progress
    delay = 0 if progress else 2
    with tqdm(desc="Result", total=len(blocks), unit="block", disable=hidden, delay=delay) as bar:
        for start in range(0, len(blocks), step):
            done = dask.compute(*blocks[start : start + step])
            bar.update(len(done))
            yield from done


def _arrays(arrays: list[Any], progress: bool | None) -> list[np.ndarray]:
    """Compute arrays that are chunked alike, sharing the work behind each block."""
    require_small(sum(array.size for array in arrays))
    blocks = list(zip(*(array.to_delayed(optimize_graph=False).flat for array in arrays)))
    results = [np.empty(array.shape, array.dtype) for array in arrays]
    edges = [np.cumsum([0, *sizes]) for sizes in arrays[0].chunks]
    for parts, index in zip(_computed(blocks, progress), np.ndindex(arrays[0].numblocks)):
        for whole, part in zip(results, parts):
            whole[tuple(slice(*edge[n : n + 2]) for edge, n in zip(edges, index))] = part
    return results


def _table(result: dd.DataFrame, progress: bool | None) -> pd.DataFrame:
    parts, cells = [], 0
    for part in _computed(result.to_delayed(), progress):
        parts.append(part)
        cells += part.size
        require_small(cells)
    return pd.concat(parts)


def _labels(array: Any, dims: Sequence[Any]) -> pd.MultiIndex:
    """The labels along each dimension: its index, else its other coordinates, else positions."""
    axes = []
    for dim in dims:
        others = [c for c in array.coords.values() if c.dims == (dim,)]
        if dim in array.indexes or not others:
            axes.append(array.get_index(dim).to_flat_index())
        else:
            axes.append(pd.Index([*zip(*(c.values.tolist() for c in others))]).to_flat_index())
    return pd.MultiIndex.from_product(axes, names=dims)


def _matrix(result: Any, progress: bool | None) -> pd.DataFrame:
    if not isinstance(result, xr.DataArray):
        result = xr.DataArray(result, dims=("row", "row_other"))
    (values,) = _arrays([result.data], progress)
    across = [dim for dim in result.dims[1:] if str(dim).endswith("_other")]
    rows, columns = (
        _labels(result, result.dims[: result.ndim - len(across)]),
        _labels(result, across),
    )
    names = [label if label[1:] else label[0] for label in columns] if across else [result.name]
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
