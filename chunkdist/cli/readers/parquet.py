"""Parquet files as parts that tasks read for themselves, so that nothing has to be staged.

dask's own reader takes the first file's columns for those of all, and a folder with brackets in
its name for an empty glob, both in silence.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from chunkdist.cli.readers.files import Files, reading
from chunkdist.cli.readers.folders import folder_values, with_values
from chunkdist.containers.arrow import plain_schema, stored_range, wanted_positions
from chunkdist.containers.spooling import Part, Parts, common_schema

PARTITION_BYTES = 32 * 2**20


def read_parquet(files: Files) -> Any:
    sources = [files.seekable(path) for path in files.paths]
    with ThreadPoolExecutor(16) as pool:  # Each footer is a round trip to an object store.
        schemas, indexes, runs, with_nulls = zip(*pool.map(_plan, *zip(*sources)))
    for path, schema in zip(files.paths, schemas):
        files.require_same_columns(schemas[0].names, path, schema.names)
    folders = folder_values(files, schemas[0].names)
    empty = with_values(common_schema(schemas).empty_table(), folders[0])
    schema = empty.select(wanted_positions(empty.schema, files.options.wanted)).schema
    # Files that each count from 0 have no labels, unless pandas gave the count a name.
    has_labels = all(index is not None for index in indexes) and any(
        index.name or index.start or index.step != 1 for index in indexes
    )
    parts = []
    for source, values, index, own_runs in zip(sources, folders, indexes, runs):
        for groups, rows in own_runs:
            read = partial(_read, *source, groups, schema.names, values)
            parts.append(Part(read, rows.stop - rows.start, index[rows] if has_labels else None))
    gaps = {name for values in folders for name in values if not values[name].is_valid}
    return Parts(parts, schema, gaps.union(*with_nulls)).to_dask()


def _plan(fs: AbstractFileSystem, path: str) -> tuple[pa.Schema, pd.Index | None, list, set[str]]:
    """A file's schema, its RangeIndex, its runs of row groups, and where nulls may hide."""
    with reading(path), fs.open(path) as file:
        footer = pq.read_metadata(file)
        schema = plain_schema(footer.schema.to_arrow_schema())
    groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
    with_nulls = {
        footer.schema.column(n).path
        for n in range(footer.num_columns)
        if footer.schema.column(n).physical_type in ("INT32", "INT64", "BOOLEAN")
        and any(getattr(each.column(n).statistics, "null_count", None) != 0 for each in groups)
    }
    return schema, stored_range(schema, footer.num_rows), [*_runs(groups)], with_nulls


def _runs(groups: list[pq.RowGroupMetaData]) -> Iterator[tuple[list[int], slice]]:
    """The numbers and the rows of row groups that are read together."""
    run, size, start, stop = [], 0, 0, 0
    for number, group in enumerate(groups):
        run.append(number)
        size += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
        stop += group.num_rows
        if size >= PARTITION_BYTES or number == len(groups) - 1:
            yield run, slice(start, stop)
            run, size, start = [], 0, stop


def _read(
    fs: AbstractFileSystem, path: str, groups: list[int], names: list[str], values: dict[str, Any]
) -> pa.Table:
    with reading(path), fs.open(path) as file:
        parquet = pq.ParquetFile(file, page_checksum_verification=True)
        return with_values(parquet.read_row_groups(groups, names, use_threads=False), values)
