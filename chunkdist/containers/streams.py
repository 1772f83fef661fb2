"""Polars frames, Arrow datasets, DuckDB relations and any other Arrow stream, a batch at a time."""

import sys
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from chunkdist.containers.arrow import (
    columns_with_nulls,
    in_schema,
    plain_schema,
    to_frame,
    to_series,
    wanted_positions,
)
from chunkdist.containers.spooling import PART_BYTES, Spooler

LIKELY_LIST_LENGTH = 512
Wanted = Collection[Hashable] | None
"""The columns that a call can use, or None for all."""


def is_instance(data: object, library: str, *classes: str) -> bool:
    """Whether it is of such a class. A library that was never imported is not imported to ask."""
    return isinstance(data, tuple(getattr(sys.modules.get(library), name, ()) for name in classes))


def is_stream(data: object) -> bool:
    if is_instance(data, "polars", "LazyFrame"):
        return True
    if is_instance(data, "pyarrow.dataset", "Dataset", "Scanner"):
        return True
    # pandas and xarray objects speak the interface too.
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    is_foreign = libraries.isdisjoint({"pandas", "xarray", "dask"})
    return is_foreign and hasattr(type(data), "__arrow_c_stream__")


def from_arrow(data: Any, wanted: Wanted = None, spooler: Spooler | None = None) -> Any:
    """The pandas twin of a stream, and anything else as it is. A stream may be read only once.

    With a `spooler`, a table that is too large to hold becomes a dask DataFrame.
    """
    if not is_stream(data):
        return data
    try:
        schema, batches = _open(data, wanted, spooler.part_bytes if spooler else PART_BYTES)
    except pa.ArrowInvalid as error:
        if "non-struct" not in str(error):  # The interface has no other way to tell one column.
            raise
        return to_series(pa.chunked_array(data), getattr(data, "name", None) or None)
    tables = _plain_tables(schema, batches, wanted)
    if spooler:
        parts = spooler.spool(tables)
        return parts.to_dask() if parts.are_staged else parts.to_pandas()
    table = pa.concat_tables(tables)
    return to_frame(table, columns_with_nulls(table))


def _open(data: Any, wanted: Wanted, part_bytes: int) -> tuple[pa.Schema, Iterable[Any]]:
    """The schema and the batches. A query is told how large a batch may be."""
    batch_bytes = part_bytes // 4  # An engine has several under way.
    if is_instance(data, "polars", "DataFrame", "LazyFrame"):
        return _open_polars(data, wanted, batch_bytes)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        fields = [data.schema.field(n) for n in wanted_positions(data.schema, wanted)]
        data = data.scanner(
            columns=[field.name for field in fields],
            batch_size=_batch_rows(map(_is_list, fields), batch_bytes),
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,  # With threads, it reads ahead without limit.
        )
    if is_instance(data, "pyarrow.dataset", "Scanner"):
        return data.projected_schema, data.to_batches()
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        are_lists = (kind.id in ("list", "array") for kind in data.types)
        data = data.arrow(_batch_rows(are_lists, batch_bytes))  # Unasked, it gives a million rows.
    if not isinstance(data, pa.RecordBatchReader):
        data = pa.RecordBatchReader.from_stream(data)
    return data.schema, data


def _open_polars(frame: Any, wanted: Wanted, batch_bytes: int) -> tuple[pa.Schema, Iterable[Any]]:
    import polars as pl

    names = frame.collect_schema().names()
    untyped = pa.schema((name, pa.null()) for name in names)
    frame = frame.select(pl.nth(wanted_positions(untyped, wanted)))
    types = frame.collect_schema()
    for name in (name for name in types if str(types[name]) in ("Int128", "UInt128")):
        raise TypeError(
            f"Column {name!r} holds {types[name]}, which Arrow lacks. Convert it, as with "
            f"pl.col({name!r}).cast(pl.Float64) or pl.String, or leave it out with columns=."
        )
    schema = pa.table(pl.DataFrame(schema=types)).schema
    if isinstance(frame, pl.DataFrame):
        return schema, [frame]
    rows = _batch_rows(map(_is_list, schema), batch_bytes)
    return schema, frame.collect_batches(chunk_size=rows, lazy=True)


def _is_list(field: pa.Field) -> bool:
    return pa.types.is_nested(getattr(field.type, "storage_type", field.type))


def _batch_rows(are_lists: Iterable[bool], batch_bytes: int) -> int:
    """How many rows of such columns are likely to take so many bytes."""
    cells = sum(LIKELY_LIST_LENGTH if is_list else 1 for is_list in are_lists)
    return 1 + batch_bytes // (8 * max(cells, 1))


def _plain_tables(schema: pa.Schema, batches: Iterable[Any], wanted: Wanted) -> Iterator[pa.Table]:
    """The wanted columns of each batch, after a table without rows that gives their types."""
    positions = wanted_positions(schema, wanted)
    empty = pa.Table.from_batches([], schema)
    plain = plain_schema(empty.select(positions).schema)
    for batch in chain([empty], batches):
        yield in_schema(pa.table(batch).select(positions), plain)
