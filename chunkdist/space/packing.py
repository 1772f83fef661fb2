"""Which jobs read their rows as bits: those with ``packed=True``, and those of truth values."""

import numpy as np

from chunkdist.containers.arrays import meta_from_array
from chunkdist.containers.table import Table
from chunkdist.loops.bits import MOST_BITS
from chunkdist.rows.bits import bits_in
from chunkdist.space.request import Request


def with_bits_packed(request: Request, tables: list[Table]) -> list[Table]:
    """Aligned tables that all give words, or none of which does. An index may be packed."""
    has_weights = "w" in request.metric_parameters or (
        request.fit and request.fit.settings.w is not None
    )
    if request.selection.kinds == "bits":
        _refuse_unfit(request, tables, bool(has_weights))
    elif has_weights or not _gains_by_packing(request, tables):
        return [table.as_truth_values() if table.bits else table for table in tables]
    return [table if table.bits else table.as_bits() for table in tables]


def _gains_by_packing(request: Request, tables: list[Table]) -> bool:
    selection = request.selection
    is_plain = request.has_pairs and not (selection.row_by_row or selection.leading_dims)
    takes_bits = "packed" in request.metric.family.parameters
    return takes_bits and is_plain and all(map(_holds_truth_values, tables))


def _holds_truth_values(table: Table) -> bool:
    """Whether its types leave room for nothing else, not even a gap."""
    source, columns = table.source, (table.encoding or {}).values()
    may_have_gaps = any(column.is_nullable for column in columns) or np.ma.isMA(
        meta_from_array(source.data) if source.is_dask and not source.is_dask_frame else source.data
    )
    is_as_read = not (table.is_transposed or source.is_sparse)
    return table.is_boolean and is_as_read and not may_have_gaps and source.columns <= MOST_BITS


def _refuse_unfit(request: Request, tables: list[Table], has_weights: bool) -> None:
    if has_weights or any(table.is_transposed or table.source.is_sparse for table in tables):
        raise ValueError(
            "packed=True is for dense rows, without w= or between='columns'. For those, unpack the "
            "bits first, as with np.unpackbits."
        )
    widths = []
    for table, name in zip(tables, request.names):
        kinds = {
            each.kind
            for each in (*table.types, getattr(table.source.data, "dtype", table.types[0]))
        }
        if not table.bits and (
            np.ma.isMA(table.source.data) or not (kinds <= {"i", "u"} or kinds == {"b"})
        ):
            found = ", ".join(sorted({*map(str, table.types)}))
            raise TypeError(
                f"packed=True reads the bits of integers without gaps, and {name} holds {found}. "
                "Convert it, or leave packed= out. Text, such as CSV, does not say how wide its "
                "integers are, so store those in Parquet or .npy."
            )
        widths.append(np.broadcast_to([*map(bits_in, table.types)], table.features.size))
    if not np.array_equal(widths[0], widths[-1]):
        raise TypeError(
            "With packed=True, data and other need integers of the same widths, since each bit is "
            "a feature. Give both the same types."
        )
    if widths[0].sum() > MOST_BITS:
        raise ValueError(f"packed=True takes at most {MOST_BITS:,} bits a row. Unpack these.")
