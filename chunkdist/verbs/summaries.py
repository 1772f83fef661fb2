"""One number a row, straight from the tiles: `count_within`, `clusters` and `silhouette`."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from chunkdist.containers.types import ColumnResult, Data, Frame, Keys, Names, PerFeature
from chunkdist.engine.links import CORE, Forest, Links
from chunkdist.engine.row_sums import LABEL, CountWithin, Silhouettes
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.space.first_pass import run
from chunkdist.space.job import Job
from chunkdist.space.request import (
    Between,
    Chunks,
    NanPolicy,
    Request,
    Shrinkage,
    Size,
    Verb,
    whole_number,
)
from chunkdist.space.row_facts import (
    are_usable,
    in_order_of_label,
    require_symmetric,
    whole_key,
    with_key,
)
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs.neighbors import require_threshold
from chunkdist.verbs.searching import limit_of, search
from chunkdist.verbs.signatures import documented


def _count_within(job: Job) -> "ColumnResult | Frame":
    counting = CountWithin(limit_of(job), is_weighted=job.options.weights is not None)
    return search(job, counting).per_row({"count": 0})


def _clusters(job: Job) -> "ColumnResult | Frame":
    require_symmetric(job)
    limit = limit_of(job)
    is_core = are_usable(job)
    least = job.options.min_samples or 1
    if least > 1:
        found, counts = search(job, CountWithin(limit)).gather(), np.zeros(len(is_core), int)
        counts[found["i"]] = found["count"]
        is_core &= counts + 1 >= least
    forest = Forest(len(is_core))

    def add(links: Records) -> None:
        forest.add(links, is_core[links["i"]], is_core[links["j"]])

    search(job, Links(limit), rows=with_key(job, CORE, is_core), is_triangle=True).each(add)
    return job.per_row(cluster=forest.clusters(is_core))


def _label_numbers(job: Job) -> np.ndarray:
    """From 0 within each group, and −1 for a row that is left out."""
    words = whole_key(job, "labels")
    at = np.flatnonzero(are_usable(job) & ~np.isnan(words))
    numbers = np.full(len(words), -1)
    codes, distinct = pd.factorize(words[at])
    if len(distinct) < 2:
        raise ValueError(
            f"silhouette compares clusters, so it needs at least two labels, and the rows that it "
            f"can use have {len(distinct)}. Check labels=."
        )
    if job.options.by is not None:
        groups = pd.factorize(whole_key(job, "by")[at])[0]
        codes = pd.Series(codes).groupby(groups).rank("dense").to_numpy(int) - 1
    numbers[at] = codes
    return numbers


def _silhouette(job: Job) -> "ColumnResult | Frame":
    labels = _label_numbers(job)
    scores = np.full(len(labels), np.nan, job.kernel.dtype)
    rows, first_positions = in_order_of_label(job, with_key(job, LABEL, labels))
    found = search(job, Silhouettes(int(labels.max()) + 1), rows=rows).gather()
    scores[first_positions[found["i"]]] = found["silhouette"]
    return job.per_row(silhouette=scores)


COUNT_WITHIN = Verb(
    "count_within", Search, _count_within, ".parquet", can_be_lazy=True, learns_from_other=True
)
CLUSTERS = Verb(
    "clusters", Search, _clusters, ".parquet", can_be_lazy=True, leaves_out_of="clusters"
)
SILHOUETTE = Verb(
    "silhouette",
    Search,
    _silhouette,
    ".parquet",
    can_be_lazy=True,
    needs_distance=True,
    leaves_out_of="silhouette",
)


@documented
def count_within(
    data: Data,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    weights: "Keys" = None,
    by: "Keys" = None,
    exclude: "Keys" = None,
    absolute: bool = False,
    out: PathLike | None = None,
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
    overwrite: bool = False,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> "ColumnResult | Frame":
    """How many rows are at least as close as `threshold`. Without `other`, not the row itself.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, to count.
    weights : name, or one number a row, optional
        Add up these instead of counting. With `other`, they belong to its rows.

    Returns
    -------
    1-D array, Series or DataArray
        Labelled like `data`, and lazy for chunked input. With `out` (``x.parquet``), a dask
        DataFrame with the column ``count``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.count_within(np.array([[0.0], [1.0], [2.0], [9.0]]), 1)
    array([1, 2, 1, 0])
    """
    require_threshold(threshold)
    return run(Request.of(COUNT_WITHIN, locals())).result


@documented
def clusters(
    data: Data,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    min_samples: int = 1,
    by: "Keys" = None,
    out: PathLike | None = None,
    columns: Names = None,
    label: Hashable = None,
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
    overwrite: bool = False,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> "ColumnResult | Frame":
    """DBSCAN: rows that a chain of close pairs joins. By default, the groups of near-duplicates.

    A row that is close to core rows, but is none itself, joins the nearest. It is computed at once.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, of a close pair.
    min_samples : int
        A core row has at least this many close rows, itself included.

    Returns
    -------
    1-D array, Series or DataArray
        Clusters are numbered from 0 in the order of their first rows. Noise and rows with gaps
        have −1. With `out` (``x.parquet``), a dask DataFrame with the column ``cluster``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.clusters(np.array([[0.0], [9.0], [1.0], [2.0]]), 1)
    array([0, 1, 0, 0])
    """
    require_threshold(threshold)
    whole_number("min_samples", min_samples)
    return run(Request.of(CLUSTERS, locals())).result


@documented
def silhouette(
    data: Data,
    labels: "Keys",
    metric: MetricLike = "euclidean",
    *,
    by: "Keys" = None,
    out: PathLike | None = None,
    columns: Names = None,
    label: Hashable = None,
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
    overwrite: bool = False,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> "ColumnResult | Frame":
    """How much closer each row is to its own cluster than to the next, from −1 to 1.

    It is scikit-learn's ``silhouette_samples``, and is computed at once.

    Parameters
    ----------
    {shared}
    labels : name, list of names, or one label a row
        Each row's cluster. Every value is a label, −1 too, so make noise missing to leave it out.

    Returns
    -------
    1-D array, Series or DataArray
        NaN for a row with gaps or no label, or whose group has no other cluster. With `out`
        (``x.parquet``), a dask DataFrame with the column ``silhouette``.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.silhouette(np.array([[0.0], [1.0], [5.0]]), ["a", "a", "b"])
    array([0.8 , 0.75, 0.  ])
    """
    if labels is None:
        raise ValueError("labels=None is not allowed. Give each row's cluster.")
    return run(Request.of(SILHOUETTE, locals())).result
