"""Row against row: `paired`."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.matching import first_difference
from chunkdist.containers.types import (
    ArrowStream,
    ColumnResult,
    Data,
    InMemory,
    Names,
    PerFeature,
    Xarray,
)
from chunkdist.engine.evaluators import Evaluator
from chunkdist.engine.loop import TileLoop
from chunkdist.engine.reducers import KeepDiagonal
from chunkdist.engine.schedules import RowByRow
from chunkdist.engine.tilings import ListedTiling
from chunkdist.engine.work import BlockByBlock
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.grid import Block
from chunkdist.runtime.sizes import LONG
from chunkdist.runtime.tasks import Call, shared
from chunkdist.space.first_pass import run
from chunkdist.space.job import Job
from chunkdist.space.request import Between, Chunks, NanPolicy, Request, Shrinkage, Size, Verb
from chunkdist.space.results import Result
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs.signatures import PairKeywords, documented

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    import dask.array as da
    import dask.dataframe as dd
    import xarray as xr


def _checked(values: np.ndarray, name: str, x: Rows, y: Rows) -> Records:
    own, theirs = (x.labels(), y.labels()) if y.label_type else (None, None)
    if own is not None and theirs is not None and (differing := first_difference(own, theirs)):
        raise ValueError(
            f"paired compares row with row, but data has the label {differing[0]!r} where other "
            f"has {differing[1]!r}, and there are too many to align. Put both in the same order "
            "(after a shuffle, with persist()), or drop the labels."
        )
    return Records.for_each(x.positions, **{name: values})


def _paired(job: Job) -> ColumnResult:
    sizes, dtype, batch, name = job.sizes, job.kernel.dtype, job.sizes.cached_batch, job.value_name
    evaluator = Evaluator.of(job.kernel, sizes)
    loop = TileLoop(RowByRow(), KeepDiagonal(dtype), evaluator, ListedTiling(), batch, batch)
    handle = shared(loop)
    # Labels that are in this process have been matched already.
    are_matched = job.x.table.samples.index is not None and job.y.table.samples.index is not None
    other = job.y.rows.with_labels(None) if are_matched else job.y.rows

    def of_block(block: Block, own: Call[Rows]) -> Call[Records]:
        x, y = job.x.rows[block.span], other[block.span]
        if sizes.layout is LONG:
            values = loop.by_panels(handle, x.with_labels(None), y.with_labels(None))
            return Call(
                _checked, values, name, x.only_labels().deferred(), y.only_labels().deferred()
            )
        theirs = y.deferred()
        values = Call(TileLoop.run, handle, own, theirs, work=len(x))
        return Call(_checked, values, name, own, theirs)

    rows = job.x.rows.only_labels() if sizes.layout is LONG else job.x.rows
    empty = Records.for_each(range(0), **{name: np.empty(0, dtype)})
    work = BlockByBlock("Distances", rows, sizes, empty, of_block)
    return Result(work, job.output).per_row({name: np.nan})


PAIRED = Verb("paired", RowByRow, _paired, can_be_lazy=True, pairs_by_label=True)


# fmt: off
@overload
def paired(data: np.ndarray, metric: MetricLike = ..., *, other: "InMemory",
           **options: Unpack[PairKeywords]) -> np.ndarray: ...
@overload
def paired(data: "da.Array", metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[PairKeywords]) -> "da.Array": ...
@overload
def paired(data: Xarray, metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[PairKeywords]) -> "xr.DataArray": ...
@overload
def paired(data: "dd.DataFrame", metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[PairKeywords]) -> "dd.Series": ...
@overload
def paired(data: ArrowStream | pd.DataFrame, metric: MetricLike = ..., *, other: "InMemory",
           **options: Unpack[PairKeywords]) -> pd.Series: ...
@overload
def paired(data: Data, metric: MetricLike = ..., *, other: "Data", chunks: Chunks = ...,
           **options: Unpack[PairKeywords]) -> ColumnResult: ...
# fmt: on
@documented
def paired(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    other: Data,
    columns: Names = None,
    label: Hashable = None,
    other_label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Names = None,
    nan_policy: NanPolicy | None = None,
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: PathLike | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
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
    return run(Request.of(PAIRED, locals())).result
