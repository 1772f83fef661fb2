"""Whatever speaks Arrow's stream interface, such as Polars, as its pandas twin."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def _in_types_pandas_takes(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return kind


def _column(column: pa.ChunkedArray, field: pa.Field | None = None) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(column.type):
        return column.cast(_in_types_pandas_takes(column.type))
    values = _in_types_pandas_takes(column.type.value_type)
    # Some releases of Polars say only here that an Enum has an order.
    is_enum = any(key.startswith(b"_PL_ENUM_VALUES") for key in (field and field.metadata) or ())
    return column.cast(pa.dictionary(pa.int32(), values, column.type.ordered or is_enum))


def pandas_types(with_nulls: Collection[pa.DataType] = ()) -> Callable[[pa.DataType], Any]:
    """The mapper for ``to_pandas`` of the types that NumPy could hold only as objects or rounded.

    For integers and truth values, that depends on whether their type is among `with_nulls`.
    """

    def pandas_type(kind: pa.DataType) -> Any:
        if pa.types.is_nested(kind) or pa.types.is_decimal(kind):
            return pd.ArrowDtype(kind)
        if kind in with_nulls and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            return pd.array(np.empty(0, kind.to_pandas_dtype())).dtype
        return None

    return pandas_type


def from_arrow(data: Any) -> Any:
    """The pandas twin of an Arrow stream; anything else as it is."""
    # pandas and xarray objects speak the interface too.
    libraries = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    is_foreign = libraries.isdisjoint({"pandas", "xarray", "dask"})
    return to_pandas(data) if is_foreign and hasattr(type(data), "__arrow_c_stream__") else data


def to_pandas(data: Any) -> pd.DataFrame | pd.Series:
    """The whole stream as a pandas object. It may be read only once, so this comes first."""
    stream = pa.chunked_array(data)
    if not pa.types.is_struct(stream.type):
        with_nulls = [stream.type] if stream.null_count else []
        values = _column(stream).to_pandas(types_mapper=pandas_types(with_nulls))
        return values.rename(getattr(data, "name", None) or None)
    metadata = getattr(getattr(data, "schema", None), "metadata", None)  # It may hold an index.
    columns = [*map(_column, stream.flatten(), stream.type)]
    table = pa.Table.from_arrays(columns, [each.name for each in stream.type], metadata=metadata)
    frame = table.to_pandas(types_mapper=pandas_types(), date_as_object=False)
    for name, column in zip(table.column_names, columns):
        # With a null among them, integers would have become floats and lost their last digits.
        if column.null_count and pa.types.is_integer(column.type) and name in frame:
            frame[name] = column.to_pandas(types_mapper=pandas_types([column.type])).array
    return frame
