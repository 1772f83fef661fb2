"""`paired`: row against row."""

from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
import pandas as pd

from chunkdist.containers.matching import first_difference
from chunkdist.containers.types import ArrowStream, ColumnResult, Data, InMemory, Xarray
from chunkdist.engine.evaluators import Evaluator, sums_by_panels
from chunkdist.engine.schedules import RowByRow
from chunkdist.engine.work import BlockByBlock
from chunkdist.loops.numerics import quietly
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block, spans
from chunkdist.runtime.progress import advance
from chunkdist.runtime.sizes import LONG
from chunkdist.runtime.tasks import Call, shared
from chunkdist.space.first_pass import run
from chunkdist.space.request import Chunks, Needs, Request
from chunkdist.space.results import Result
from chunkdist.space.space import Space
from chunkdist.verbs.options import Chunked, Pairing, verb

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


class _Options(Pairing, Chunked): ...


# fmt: off
@overload
def paired(data: np.ndarray, metric: MetricLike = ..., *, other: "InMemory",
           **options: Unpack[Pairing]) -> np.ndarray: ...
@overload
def paired(data: "da.Array", metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[Pairing]) -> "da.Array": ...
@overload
def paired(data: Xarray, metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[Pairing]) -> "xr.DataArray": ...
@overload
def paired(data: "dd.DataFrame", metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[Pairing]) -> "dd.Series": ...
@overload
def paired(data: ArrowStream | pd.DataFrame, metric: MetricLike = ..., *, other: "InMemory",
           **options: Unpack[Pairing]) -> pd.Series: ...
@overload
def paired(data: Data, metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[Pairing]) -> ColumnResult: ...
# fmt: on
@verb
def paired(
    data: Data, metric: MetricLike = "euclidean", *, other: Data, **options: Unpack[_Options]
) -> ColumnResult:
    """Each row of `data` against its row of `other`.

    Rows go together by label if both have labels, and otherwise by position. Two xarray objects
    are broadcast against each other, as in ``xr.corr``.

    Parameters
    ----------
    {shared}

    Returns
    -------
    1-D array, Series or DataArray
        Labelled like `data`, and lazy for chunked input.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.paired(np.zeros((2, 2)), other=np.array([[3.0, 4.0], [0.0, 1.0]]))
    array([5., 1.])
    """
    if other is None:
        raise TypeError("paired needs a second data set. Pass it as other=.")
    return run(Request.of(data, other, metric, Needs(RowByRow), options), _paired)


def _paired(space: Space) -> ColumnResult:
    sizes, dtype, name = space.sizes, space.settings.dtype, space.request.metric.value_name
    evaluator = Evaluator.of(space.kernel, sizes)
    handle = shared(evaluator)
    # Labels that are in this process have been matched already.
    are_matched = (
        space.x.table.samples.index is not None and space.y.table.samples.index is not None
    )
    other = space.y.rows.with_labels(None) if are_matched else space.y.rows

    def of_block(block: Block, own: Call[Rows]) -> Call[Records]:
        x, y = space.x.rows[block.span], other[block.span]
        if sizes.layout is LONG:
            at = (np.arange(len(x)),) * 2
            sums = sums_by_panels(evaluator, x.with_labels(None), y.with_labels(None), at, len(x))
            values = Call(Evaluator.finish, handle, sums)
            return Call(
                _checked, values, name, x.only_labels().deferred(), y.only_labels().deferred()
            )
        theirs = y.deferred()
        values = Call(_row_by_row, handle, own, theirs, work=len(x))
        return Call(_checked, values, name, own, theirs)

    rows = space.x.rows.only_labels() if sizes.layout is LONG else space.x.rows
    empty = Records.for_each(range(0), **{name: np.empty(0, dtype)})
    work = BlockByBlock("Distances", rows, sizes, empty, of_block)
    return Result(work, space.output).per_row({name: np.nan})


@quietly
def _row_by_row(evaluator: Evaluator, x: Rows, y: Rows) -> np.ndarray:
    kernel, sizes = evaluator.kernel, evaluator.sizes
    values, step = (
        np.empty(len(x), kernel.dtype),
        min(sizes.passing_batch, kernel.largest_tile or len(x)),
    )
    each = np.arange(min(step, len(x)))
    for span in spans(len(x), max(step, 1)):
        at = each[: span.stop - span.start]
        kernel.write_pairs(x[span].read_for(sizes), y[span].read_for(sizes), (at, at), values[span])
        advance(len(at))
    return values


def _checked(values: np.ndarray, name: str, x: Rows, y: Rows) -> Records:
    own, theirs = (x.labels(), y.labels()) if y.label_type else (None, None)
    if own is not None and theirs is not None and (differing := first_difference(own, theirs)):
        raise ValueError(
            f"paired compares row with row, but data has the label {differing[0]!r} where other "
            f"has {differing[1]!r}, and there are too many to align. Put both in the same order "
            "(after a shuffle, with persist()), or drop the labels."
        )
    return Records.for_each(x.positions, **{name: values})
