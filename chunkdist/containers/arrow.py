"""Arrow tables and arrays as their pandas twins."""

import json
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return kind.storage_type if isinstance(kind, pa.FixedShapeTensorType) else kind


def _plain_field(field: pa.Field) -> pa.Field:
    if not pa.types.is_dictionary(field.type):
        return field.with_type(_plain_type(field.type))
    # Some releases of Polars say only here that an Enum has an order.
    is_enum = any(key.startswith(b"_PL_ENUM_VALUES") for key in field.metadata or ())
    values, is_ordered = _plain_type(field.type.value_type), field.type.ordered or is_enum
    return field.with_type(pa.dictionary(pa.int32(), values, is_ordered))


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """The schema in types that pandas takes. A tensor becomes a list."""
    return pa.schema(map(_plain_field, schema), schema.metadata)


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with the schema's columns and types. A column that it lacks is all null."""
    if table.schema.equals(schema):
        return table.replace_schema_metadata(schema.metadata)
    if (names := table.column_names) != schema.names:
        columns = dict(zip(names, table.columns))
        table = pa.table({f.name: columns.get(f.name, pa.nulls(len(table))) for f in schema})
    return table.cast(schema)


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns in which pandas stored its index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in stored if isinstance(name, str)]


def wanted_positions(schema: pa.Schema, wanted: Collection[Hashable] | None) -> list[int]:
    """Where these columns and the index are. A misspelt name keeps all, for its refusal to list."""
    if wanted is None or not {*wanted} <= {*schema.names}:
        return list(range(len(schema)))
    kept = {*wanted, *index_columns(schema)}
    return [n for n, name in enumerate(schema.names) if name in kept]


def stored_range(schema: pa.Schema, rows: int) -> pd.RangeIndex | None:
    """The RangeIndex that pandas stored as three numbers, if it still fits the rows."""
    for stored in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(stored, dict):
            index = pd.RangeIndex(stored["start"], stored["stop"], stored["step"])
            return index.rename(stored["name"]) if len(index) == rows else None
    return None


def columns_with_nulls(table: pa.Table) -> set[str]:
    """The columns of integers or truth values that hold nulls. Other types have room for those."""
    fields = enumerate(zip(table.column_names, table.schema.types))
    return {name for n, (name, kind) in fields if _needs_a_mask(kind) and table[n].null_count}


def _needs_a_mask(kind: pa.DataType) -> bool:
    # A column of nulls alone may be one of integers in another part.
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)


def _masked_type(kind: pa.DataType) -> Any:
    """pandas' type with room for nulls, where NumPy would round integers or make objects."""
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype
    return None


def to_frame(table: pa.Table, with_nulls: Collection[str]) -> pd.DataFrame:
    """A table of plain types as a DataFrame. `with_nulls` are the columns that may hold any."""
    schema, stored = table.schema, table.schema.pandas_metadata
    if stored and {*schema.names} - {each.get("field_name") for each in stored["columns"]}:
        # A column was added since, and its name need not be a number as the others' may be.
        stored["column_indexes"] = []
        table = table.replace_schema_metadata({"pandas": json.dumps(stored)})
    index_types = {schema.field(name).type for name in index_columns(schema) if name in with_nulls}

    def pandas_type(kind: pa.DataType) -> Any:
        if pa.types.is_nested(kind) or pa.types.is_decimal(kind):
            return pd.ArrowDtype(kind)
        return _masked_type(kind) if kind in index_types else None

    frame = table.to_pandas(types_mapper=pandas_type, date_as_object=False, use_threads=False)
    for n, name in enumerate(schema.names):
        if name in with_nulls and name in frame and _masked_type(table[n].type):
            frame[name] = table[n].to_pandas(types_mapper=_masked_type).array
    return frame


def to_series(values: pa.ChunkedArray, name: str | None) -> pd.Series:
    table = pa.table({"values": values})
    table = in_schema(table, plain_schema(table.schema))
    return to_frame(table, columns_with_nulls(table))["values"].rename(name)
