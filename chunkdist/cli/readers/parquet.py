"""Parquet files as a dask DataFrame.

dask's own reader takes the first file's columns for those of all, and a folder with brackets in
its name for an empty glob, both in silence.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from chunkdist.cli.readers.folders import folder_columns, with_folder_columns
from chunkdist.cli.readers.options import ReadOptions
from chunkdist.containers.arrow import pandas_types

PARTITION_BYTES = 32 * 2**20

RowGroups = tuple[str, list[int], pd.RangeIndex | None]


def read_parquet(fs: AbstractFileSystem, paths: list[str], options: ReadOptions) -> Any:
    with ThreadPoolExecutor(16) as pool:  # Each footer is a round trip to an object store.
        schemas, plans, nullable = zip(*pool.map(partial(_plan, fs), paths))
    for path, schema in zip(paths, schemas):
        if differing := set(schema.names) ^ set(schemas[0].names):
            raise ValueError(f"only one of {paths[0]} and {path} has column {min(differing)!r}.")
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    index = [name for name in _index(schema) if isinstance(name, str)]
    folders = folder_columns(paths, options, schema.names)
    # A misspelt name keeps every column, so that the refusal can list them.
    if options.columns and set(options.columns) <= {*schema.names, *folders}:
        wanted = {*options.named, *index}
        schema = pa.schema([field for field in schema if field.name in wanted], schema.metadata)
    parts = [part for plan in plans for part in plan]
    if not parts:
        raise ValueError("it has no rows.")
    if all(labels is None or labels.start == 0 for _, _, labels in (p[0] for p in plans if p)):
        # Files that each count from 0 have no labels, unless pandas gave the count a name.
        parts = [(path, groups, _named(labels)) for path, groups, labels in parts]
    # NumPy would make floats of integers beside a null, and so round large ones.
    with_nulls = set().union(*nullable)
    types = {field.type for field in schema if field.name in with_nulls} | {pa.bool_()}
    meta = _frame(schema.empty_table(), parts[0], types, folders)
    read = partial(_read, fs, schema, types, folders)
    with dask.config.set({"dataframe.convert-string": False}):  # It would turn lists into text.
        return dd.from_map(read, parts, meta=meta, enforce_metadata=False)


def _named(labels: pd.RangeIndex | None) -> pd.RangeIndex | None:
    return labels if labels is not None and (labels.name or labels.step != 1) else None


def _index(schema: pa.Schema) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _plan(fs: AbstractFileSystem, path: str) -> tuple[pa.Schema, list[RowGroups], set[str]]:
    """A file's schema, its row groups gathered into partitions, and where nulls may hide."""
    with fs.open(path) as file:
        try:
            footer = pq.read_metadata(file)
        except pa.ArrowInvalid as error:
            raise ValueError(f"{path}: {error}") from error
    schema = footer.schema.to_arrow_schema()
    # pandas stores a RangeIndex as three numbers, not as a column.
    labels = None
    for stored in _index(schema):
        if isinstance(stored, dict):
            labels = pd.RangeIndex(*map(stored.get, ("start", "stop", "step")), name=stored["name"])
    if labels is not None and len(labels) != footer.num_rows:
        labels = None
    parts: list[RowGroups] = []
    groups, size, start, stop = [], 0, 0, 0
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        groups.append(number)
        size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
        stop += group.num_rows
        if size >= PARTITION_BYTES or number == footer.num_row_groups - 1:
            parts.append((path, groups, None if labels is None else labels[start:stop]))
            groups, size, start = [], 0, stop
    return schema, parts, _integers_with_nulls(footer, schema)


def _integers_with_nulls(footer: pq.FileMetaData, schema: pa.Schema) -> set[str]:
    names = {field.name for field in schema if pa.types.is_null(field.type)}
    integers = {
        field.name for field in schema if pa.types.is_integer(field.type) and field.nullable
    }
    for n in range(footer.num_columns):
        if (name := footer.schema.column(n).path) in integers:
            known = (footer.row_group(g).column(n).statistics for g in range(footer.num_row_groups))
            if any(each is None or each.null_count != 0 for each in known):
                names.add(name)
    return names


def _read(
    fs: AbstractFileSystem,
    schema: pa.Schema,
    nullable: set[pa.DataType],
    folders: pd.DataFrame,
    part: RowGroups,
) -> pd.DataFrame:
    path, groups, _ = part
    with fs.open(path) as file:
        table = pq.ParquetFile(file).read_row_groups(groups, schema.names, use_threads=False)
    return _frame(table.select(schema.names).cast(schema), part, nullable, folders)


def _frame(
    table: pa.Table, part: RowGroups, nullable: set[pa.DataType], folders: pd.DataFrame
) -> pd.DataFrame:
    path, _, labels = part
    frame = table.to_pandas(types_mapper=pandas_types(nullable), date_as_object=False)
    frame = with_folder_columns(frame, folders, path)
    if labels is not None:
        return frame.set_axis(labels[: len(frame)])
    return frame.reset_index(drop=True) if isinstance(frame.index, pd.RangeIndex) else frame
