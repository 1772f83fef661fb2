"""The closest pairs, without the matrix: `nearest`, `within` and `graph`."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import DTypeLike

from chunkdist.engine.calls import Call, shared, tree
from chunkdist.engine.plan import Grid, free_memory, require_memory, spans
from chunkdist.engine.rows import Rows
from chunkdist.engine.scratch import storable
from chunkdist.engine.search import EDGE_BYTES, Edges, Search
from chunkdist.engine.strips import Strips
from chunkdist.verbs.job import Job
from chunkdist.verbs.options import (
    Between,
    Chunks,
    MetricLike,
    NanPolicy,
    Options,
    Path,
    Size,
    verb,
    whole_number,
)

TASK_PAIRS = 10**11  # A few minutes of work, which is what a killed job loses.
LEAST_QUERIES = 2048  # Fewer would spend much of a task on reading the corpus.


@dataclass(frozen=True)
class _EdgeTable:
    """Makes the table that users see. On disk, each level of a label is a column."""

    name: str
    dtype: np.dtype
    ranked: bool
    stored: bool

    def __call__(self, edges: Edges, queries: Rows) -> pd.DataFrame:
        columns = {"i": edges.i, "j": edges.j}
        for role, labels in (("source", queries.labels_at(edges.i)), ("target", edges.target)):
            if labels is not None and self.stored:
                levels = [f"_{n if name is None else name}" for n, name in enumerate(labels.names)]
                names = [role + level * (labels.nlevels > 1) for level in levels]
                columns |= dict(storable(labels).set_axis(names, axis=1).items())
            elif labels is not None:
                columns[role] = labels.to_flat_index()
        values = edges.score if self.name == "distance" else -edges.score
        columns[self.name] = values.astype(self.dtype, copy=False)
        return pd.DataFrame(columns | ({"rank": edges.rank + 1} if self.ranked else {}), copy=False)

    def each(self, search: Search, queries: Rows, corpus: Rows) -> Iterator[pd.DataFrame]:
        return (self(edges, queries) for edges in search.in_parts(queries, corpus))


class _Plan:
    """A job's search, cut into blocks of queries and, if those are few, segments of the corpus."""

    def __init__(self, job: Job, k: int | None, threshold: float | None, once: bool) -> None:
        self.job, self.queries, self.corpus = job, job.x.rows, job.y.rows
        budget, plan, (n, m) = job.budget, job.plan, (len(self.queries), len(self.corpus))
        if k is not None and k > m - job.is_self:
            raise ValueError(
                f"k={k} is more than the {m - job.is_self} rows that can be neighbours. Lower k."
            )
        held = budget.task // 2 if job.store else budget.memory if budget.cluster else free_memory()
        self.search = Search(job.tiler, k, threshold, job.is_self, once, max(held // EDGE_BYTES, m))
        self.table = _EdgeTable(job.name, job.metric.dtype, k is not None, job.store is not None)
        most = min(
            plan.batch,
            max(TASK_PAIRS // m, LEAST_QUERIES),
            budget.task // 4 // EDGE_BYTES // (k or 1),
        )
        streams = job.streams(job.y)
        self.grid = job.grid(
            n if streams else plan.even(n, max(most, 1), LEAST_QUERIES // 2), whole=streams
        )
        splits = min(-(-2 * budget.slots // len(self.grid)), n * m * plan.features // 2**27)
        cuts = self.corpus.cuts(0, m) if streams else spans(m, -(-m // max(splits, 1)))
        if job.store and k is None:
            cuts = [slice(None)]
        self.handle, self.segments = (
            shared(self.search),
            [self.corpus[cut].deferred() for cut in cuts],
        )

    def call(self, span: slice) -> Call:
        queries = self.queries[span].deferred()
        if self.table.stored and not self.table.ranked:
            return Call(self.table.each, self.handle, queries, self.segments[0])
        steps = [Call(Search.run, self.handle, queries, segment) for segment in self.segments]
        return Call(self.table, tree(self.search.bare().merge, steps), queries)

    def compute(self) -> Edges:
        """All edges, in this process."""
        job, search = self.job, self.search
        if search.k is not None:
            size = len(self.queries) * search.k * EDGE_BYTES
            require_memory(size, f"{search.k:,} neighbours of {len(self.queries):,} rows",
                           "Write them to disk with out='n.parquet', or pass chunks='auto'.")  # fmt: skip
            if not job.lazy and job.is_self and job.metric.symmetric:
                return search.among(self.queries, job.runner)
        found, handle = [], shared(replace(search, limit=search.limit // job.budget.slots))
        calls = (
            tree(
                search.bare().merge,
                [Call(Search.run, handle, queries, each) for each in self.segments],
            )
            for queries in (self.queries[span].deferred() for _, span, _ in self.grid)
        )
        with job.runner.bar("Neighbours", len(self.grid)) as bar:
            for edges in job.runner.waves(calls, 2 * job.budget.slots, bar):
                found.append(edges)
                search.check(sum(len(each.i) for each in found))
        return Edges.chain(found)

    def strips(self) -> Strips:
        empty = self.table(Edges.none(self.corpus.no_labels), self.queries)
        if self.job.lazy:
            return Strips(self.grid, [self.call(span) for _, span, _ in self.grid], empty)
        whole = Grid(tuple((length,) for length in self.job.x.table.samples.shape or ()))
        return Strips(whole, [self.table(self.compute(), self.queries)], empty)


def _checked_threshold(threshold: Any) -> float:
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or threshold != threshold:
        raise ValueError(f"threshold={threshold!r} is not allowed. Give a number.")
    return float(threshold)


def _stored(job: Job, k: int | None, threshold: float | None) -> Any:
    if not job.finished:
        plan = _Plan(job, k, threshold, job.is_self and k is None)
        size = len(plan.queries) * (k or 0) * job.metric.dtype.itemsize
        writer = job.begin(plan.grid.chunks[0], [], size)
        job.store.write(writer, plan.call, False, job.runner, "Neighbours")
    return job.store.read()


@verb
def nearest(
    data: Any,
    k: int,
    metric: MetricLike = "euclidean",
    *,
    other: Any = None,
    out: Path | None = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    overwrite: bool = False,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    """The `k` closest rows to each row, exactly: closest first, and equal values by position.

    Without `other`, a row is not its own neighbour. With it, statistics come from `other` alone.

    Parameters
    ----------
    {shared}
    k : int
        How many neighbours to find for each row.

    Returns
    -------
    tuple, DataFrame or Dataset
        ``(distances, indices)`` for arrays and a Dataset for xarray. For DataFrames, and with
        `out` (``x.parquet``), an edge table: i, j, source, target, the value and rank.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> pd.DataFrame({"x": [0, 1, 5]}, index=["a", "b", "c"]).dist.nearest(1)
       i  j source target  distance  rank
    0  0  1      a      b       1.0     1
    1  1  0      b      a       1.0     1
    2  2  1      c      b       4.0     1
    """
    k = whole_number("k", k)
    with Job("nearest", "search", data, metric, other, Options.among(locals()), k=k) as job:
        job.prepare(".parquet", learn_from="other")
        if job.store:
            return _stored(job, k, None)
        edges = _Plan(job, k, None, False).strips()
        return job.x.table.neighbors(edges, job.name, k, job.y.table.samples)


@verb
def within(
    data: Any,
    threshold: float,
    metric: MetricLike = "euclidean",
    *,
    other: Any = None,
    out: Path | None = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    overwrite: bool = False,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> Any:
    """The pairs at least as close as `threshold`; without `other`, each once, with i < j.

    Parameters
    ----------
    {shared}
    threshold : float
        The greatest distance, or the least similarity, to keep.

    Returns
    -------
    DataFrame
        An edge table: i, j, source and target if there are labels, and the value. A dask
        DataFrame for chunked input, and with `out` (``x.parquet``).

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.within(np.array([[0.0], [1.0], [5.0], [0.0]]), 1)
       i  j  distance
    0  0  3       0.0
    1  0  1       1.0
    2  1  3       1.0
    """
    threshold = _checked_threshold(threshold)
    options = Options.among(locals())
    with Job("within", "search", data, metric, other, options, threshold=threshold) as job:
        job.prepare(".parquet", learn_from="other")
        if job.store:
            return _stored(job, None, threshold)
        return _Plan(job, None, threshold, job.is_self).strips().frame()


@verb
def graph(
    data: Any,
    metric: MetricLike = "euclidean",
    *,
    k: int | None = None,
    threshold: float | None = None,
    other: Any = None,
    columns: Any = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Any = None,
    nan_policy: NanPolicy = "propagate",
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    chunks: Chunks = None,
    memory: Size = None,
    scratch: Path | None = None,
    storage_options: dict[str, Any] | None = None,
    progress: bool | None = None,
    p: float | None = None,
    w: Any = None,
    V: Any = None,
    VI: Any = None,
) -> scipy.sparse.csr_matrix:
    """A sparse matrix of neighbours, for scikit-learn's ``metric="precomputed"``.

    Rows are sorted by distance and zeros are stored. Without `other`, each row holds itself first.

    Parameters
    ----------
    {shared}
    k : int, optional
        How many neighbours each row has, besides itself.
    threshold : float, optional
        The greatest distance to keep. Give this or `k`.

    Returns
    -------
    scipy.sparse.csr_matrix

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.graph(np.array([[0.0], [1.0], [5.0]]), k=1).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """
    if (k is None) == (threshold is None):
        raise ValueError("graph needs exactly one of k= and threshold=.")
    k, threshold = (
        (whole_number("k", k), None) if threshold is None else (None, _checked_threshold(threshold))
    )
    with Job("graph", "search", data, metric, other, Options.among(locals())) as job:
        job.refuse_similarity()
        job.prepare(stays_lazy=False, learn_from="other")
        plan = _Plan(job, k, threshold, job.is_self and k is None and job.metric.symmetric)
        edges, n = plan.compute()._replace(target=None), len(plan.queries)
        if plan.search.once:
            edges = Edges.join([edges, Edges(edges.j, edges.i, edges.score)])
        starts = np.searchsorted(edges.i, np.arange(n + 1))
        values, indices = edges.score.astype(job.metric.dtype), edges.j
        if job.is_self:
            values, indices = (
                np.insert(values, starts[:-1], 0),
                np.insert(indices, starts[:-1], np.arange(n)),
            )
            starts += np.arange(n + 1)
        return scipy.sparse.csr_matrix((values, indices, starts), shape=(n, len(plan.corpus)))
