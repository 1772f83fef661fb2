"""A corpus prepared once, for many small searches: `index`."""

import copy
import inspect
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.containers.types import Data, Frame, Keys, Names, NeighborsResult, PerFeature
from chunkdist.engine.closest import NearestK
from chunkdist.engine.schedules import Search
from chunkdist.kernels.definition import FittedMetric
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import VALUES, Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.sizes import SPARSE
from chunkdist.runtime.tasks import Call
from chunkdist.space.first_pass import run
from chunkdist.space.inputs import Corpus, Input
from chunkdist.space.job import Job
from chunkdist.space.request import (
    PARAMETER_OWNERS,
    Between,
    NanPolicy,
    Request,
    Result,
    Shrinkage,
    Size,
    Verb,
    whole_number,
)
from chunkdist.storage.location import PathLike, StorageOptions
from chunkdist.verbs import neighbors
from chunkdist.verbs.neighbors import (
    GRAPH,
    NEAREST,
    WITHIN,
    require_k_or_threshold,
    require_threshold,
)
from chunkdist.verbs.searching import search
from chunkdist.verbs.signatures import documented
from chunkdist.verbs.statistics import fitted_metric

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

PREPARED_CELL_BYTES = 12  # Typical of a value's prepared copies and codes, beside the value itself.
INHERITED = ("columns", "label", "numeric_only", "between", "dim", "dtype", "memory", "progress")
OF_THE_CORPUS = {"other": "data", "other_label": "label"} | {
    name: name for name in ("nan_policy", "min_periods", *PARAMETER_OWNERS)
}
"""Options of a verb that an index has fixed, and what `index` calls them."""


@cache
def _parameters_of(verb: str) -> frozenset[str]:
    return frozenset(inspect.signature(getattr(neighbors, verb)).parameters)


class Index:
    """What `index` returns. Each method gives what its verb gives with ``other=data``.

    They take that verb's options, except those of the metric. A query may be one row.
    """

    def __init__(self, corpus: Corpus, metric: FittedMetric, defaults: dict[str, Any]) -> None:
        self._corpus, self.metric, self._defaults = corpus, metric, defaults

    def __len__(self) -> int:
        return len(self._corpus.input.rows)

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} rows, by {self.metric.name}>"

    def _keys_of_queries(self, role: str, given: Any) -> Any:
        own = self._corpus.input.table.keys.get(role)
        if (given is None) != (own is None):
            raise ValueError(
                f"{role}= needs keys on both sides. Give those of the corpus to chunkdist.index, "
                "and unless they are a column, those of the queries here."
            )
        if own is None or not own.is_named:
            return [given] if np.isscalar(given) else given  # One query's.
        names = list(given) if isinstance(given, Mapping | list | tuple) else [given]
        if not all(map(np.isscalar, names)) or (
            isinstance(given, list) and len(names) > len(own.names)
        ):
            return given
        if set(names) != set(own.names):
            raise ValueError(
                f"The index was made with {role}={own.names}, and cannot be searched with "
                f"{role}={names}. Rename the queries' columns, or pass their keys as an array."
            )
        return (
            {name: given[name] for name in own.names} if isinstance(given, Mapping) else own.names
        )

    def _search(self, verb: Verb[Result], queries: Data, options: dict[str, Any]) -> Result:
        for name in options.keys() & OF_THE_CORPUS:
            raise TypeError(
                f"{name}= is fixed when an index is made. Give it to chunkdist.index, as "
                f"{OF_THE_CORPUS[name]}=."
            )
        for name in options.keys() - _parameters_of(verb.name):
            raise TypeError(f"Index.{verb.name}() has no option {name!r}.")
        arguments = self._defaults | options | {"data": queries, "metric": self.metric}
        for role in ("by", "exclude"):
            arguments[role] = self._keys_of_queries(role, arguments.get(role))
        return run(replace(Request.of(verb, arguments), corpus=self._corpus)).result

    def nearest(self, queries: Data, k: int, **options: Any) -> NeighborsResult:
        """The `k` closest rows to each query, as `chunkdist.nearest` finds them.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> chunkdist.index(np.array([[0.0], [1.0], [5.0]])).nearest([4.0], 2).indices
        array([[2, 1]])
        """
        return self._search(NEAREST, queries, options | {"k": whole_number("k", k)})

    def within(self, queries: Data, threshold: float, **options: Any) -> Frame:
        """The pairs at least as close as `threshold`, as `chunkdist.within` finds them.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> chunkdist.index(np.array([[0.0], [1.0], [5.0]])).within([4.0], 1)
           i  j  distance
        0  0  2       1.0
        """
        require_threshold(threshold)
        return self._search(WITHIN, queries, options | {"threshold": threshold})

    def graph(
        self, queries: Data, *, k: int | None = None, threshold: float | None = None, **options: Any
    ) -> "csr_matrix":
        """The neighbours as a sparse matrix, as `chunkdist.graph` makes it.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> chunkdist.index(np.array([[0.0], [1.0], [5.0]])).graph([4.0], k=1).toarray()
        array([[0., 0., 1.]])
        """
        require_k_or_threshold(k, threshold)
        return self._search(GRAPH, queries, options | {"k": k, "threshold": threshold})


def _in_memory(job: Job) -> Input:
    """A copy that shares nothing with the user's data."""
    rows, table = replace(job.x, kept=None).rows, job.x.table
    size = rows.nbytes + len(rows) * job.sizes.features * PREPARED_CELL_BYTES * (
        4 if job.sizes.layout is SPARSE else 1
    )
    remedy = "Search it with other= in place of an index, which needs no more than memory=."
    require_memory(size, f"An index of {len(rows):,} rows", remedy)
    calls = [
        Call(Records.of_rows, rows[cut].deferred(), work=1) for cut in rows.task_cuts(job.sizes)
    ]
    recordss = job.x.runner(job.runner).run(calls, "Reading")
    whole = Records.join(recordss) if recordss[1:] else copy.deepcopy(recordss[0])
    values, samples = whole.arrays[VALUES], table.samples
    values = values if rows.entries else np.ascontiguousarray(values)
    if samples.index is None:
        samples = replace(samples, index=whole.labels)
    keys = {
        role: replace(key, words=whole.arrays[role], index=None) for role, key in table.keys.items()
    }
    table = replace(table.in_memory(values), samples=copy.deepcopy(samples), keys=keys)
    own_keys = {role: Rows.of(whole.arrays[role], whole.arrays[role].dtype) for role in keys}
    return Input("the index", table, table.source.rows(), job.x.survey, own_keys, job.x.kept)


def _index(job: Job) -> Index:
    options, corpus = job.options, Corpus(_in_memory(job))
    defaults = {name: getattr(options, name) for name in INHERITED}
    for role, given in options.keys.items():
        if corpus.input.table.keys[role].is_named:
            defaults[role] = copy.deepcopy(given)
    own = replace(job, request=replace(job.request, corpus=corpus), x=corpus.input, y=corpus.input)
    search(own, NearestK(1, np.inf)).work.prepare()  # type: ignore[attr-defined]
    return Index(corpus, fitted_metric(job), defaults)


INDEX = Verb("index", Search, _index)


@documented
def index(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    by: "Keys" = None,
    exclude: "Keys" = None,
    columns: Names = None,
    label: Hashable = None,
    numeric_only: bool = False,
    between: Between = "rows",
    dim: Names = None,
    nan_policy: NanPolicy | None = None,
    min_periods: int | None = None,
    dtype: DTypeLike | None = None,
    memory: Size = None,
    scratch: PathLike | None = None,
    storage_options: StorageOptions = None,
    progress: bool | None = None,
    p: float | None = None,
    w: "PerFeature | None" = None,
    V: "PerFeature | None" = None,
    VI: "PerFeature | None" = None,
    shrinkage: Shrinkage = None,
) -> Index:
    """A copy of `data` in memory, which stays prepared from one search of it to the next.

    Parameters
    ----------
    {shared}

    Returns
    -------
    Index
        With the methods ``nearest``, ``within`` and ``graph``. It pickles, and any number of
        threads may search it at once.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> shops = chunkdist.index(pd.DataFrame({"x": [0, 1, 5]}, index=["a", "b", "c"]))
    >>> shops.nearest(pd.DataFrame({"x": [4]}, index=["me"]), 1)
       i  j source target  distance  rank
    0  0  2     me      c       1.0     1
    """
    return run(Request.of(INDEX, locals())).result
