"""`index`: a space that the user keeps, for many small searches."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from chunkdist.containers.types import (
    Data,
    Frame,
    Keys,
    Neighbors,
    NeighborsResult,
)
from chunkdist.engine.closest import NearestK
from chunkdist.engine.schedules import Search
from chunkdist.engine.screens import LARGE_K
from chunkdist.engine.searches.base import SearchLoop
from chunkdist.loops.numerics import FLOAT32, FLOAT64
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import VALUES, Records
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import require_memory
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.sizes import LEAST_TASK_WORK, SPARSE
from chunkdist.runtime.tasks import Call
from chunkdist.space.first_pass import run
from chunkdist.space.inputs import Input
from chunkdist.space.request import (
    PARAMETER_OWNERS,
    Needs,
    Request,
)
from chunkdist.space.space import Space
from chunkdist.verbs.fit import FittedMetric
from chunkdist.verbs.graph import graph
from chunkdist.verbs.nearest import nearest
from chunkdist.verbs.options import (
    Grouping,
    Measuring,
    verb,
)
from chunkdist.verbs.within import within

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    from scipy.sparse import csr_matrix


PREPARED_BYTES, PREPARED_SPARSE_BYTES = 2, 48  # Typical of what is made of each value, beside it.
INHERITED = ("columns", "label", "numeric_only", "between", "dim", "dtype", "memory", "progress")
OF_THE_CORPUS = {"other": "data", "other_label": "label"} | {
    name: name for name in ("nan_policy", "min_periods", *PARAMETER_OWNERS)
}
"""Options of a verb that an index has fixed, and what `index` calls them."""


class Index:
    """What `index` returns. Each method gives what its verb gives with ``other=data``.

    They take that verb's options, except those of the metric. A query may be one row.
    """

    def __init__(self, space: Space, metric: FittedMetric, defaults: dict[str, Any]) -> None:
        self._space, self.metric, self._defaults = space, metric, defaults

    def __len__(self) -> int:
        return len(self._space.x.rows)

    def __repr__(self) -> str:
        return f"<Index of {len(self):,} rows, by {self.metric.name}>"

    @property
    def labels(self) -> pd.Index:
        """The labels of its rows, which a result's indices and j count; or else their positions."""
        labels = self._space.x.table.samples.index
        return pd.RangeIndex(len(self)) if labels is None else labels

    def _keys_of_queries(self, role: str, given: Any) -> Any:
        own = self._space.x.table.keys.get(role)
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

    def _arguments(self, options: dict[str, Any]) -> dict[str, Any]:
        """The keywords of a verb that searches this index."""
        for name in options.keys() & OF_THE_CORPUS:
            raise TypeError(
                f"{name}= is fixed when an index is made. Give it to chunkdist.index, as "
                f"{OF_THE_CORPUS[name]}=."
            )
        if options.get("include") is not None:
            raise TypeError(
                "An index keeps no columns to include. Look them up by the result's j, or search "
                "the table itself with other=."
            )
        arguments = self._defaults | options | {"metric": self.metric, "other": self._space}
        for role in ("by", "exclude"):
            arguments[role] = self._keys_of_queries(role, arguments.get(role))
        return arguments

    def nearest(self, queries: Data, k: int, **options: Any) -> NeighborsResult:
        """The `k` closest rows to each query, as `chunkdist.nearest` finds them.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> chunkdist.index(np.array([[0.0], [1.0], [5.0]])).nearest([4.0], 2).indices
        array([[2, 1]])
        """
        found = None if options else self._nearest_at_once(queries, k)
        return found or nearest(queries, k, **self._arguments(options))

    def _nearest_at_once(self, queries: Data, k: int) -> Neighbors | None:
        """The result for a few plain queries, by the loop that pass 1 made for the first such.

        Pass 1 takes longer than their search. It is None if pass 1 could have something to say.
        """
        corpus = self._space.x
        if type(queries) is not np.ndarray or type(k) is not int or not self._is_plain:
            return None
        values, rows = np.atleast_2d(queries), len(corpus.rows)
        is_small = 0 < values.size * rows <= LEAST_TASK_WORK and 0 < k < min(LARGE_K, rows)
        fits = values.dtype in (FLOAT32, FLOAT64) and values.shape[1:] == (
            self._space.settings.size,
        )
        if not (is_small and fits):
            return None

        def plan() -> SearchLoop:
            example = corpus.rows[:1].read().astype(values.dtype)
            arguments = self._arguments({})
            request = Request.of(
                example, arguments.pop("other"), arguments.pop("metric"), Needs(Search), arguments
            )
            return run(request, lambda space: space.nearest(k).work.prepare())

        loop = self._space.cache.get((Index, k, values.dtype), plan)
        edges = loop.search(Rows.of(values, values.dtype), corpus.rows)
        if len(edges) < len(values) * k:  # A query has gaps, say, which calls for a warning.
            return None
        scores = -edges["score"] if self.metric.similarity else edges["score"]
        return Neighbors(
            scores.astype(loop.evaluator.kernel.dtype).reshape(-1, k), edges["j"].reshape(-1, k)
        )

    @cached_property
    def _is_plain(self) -> bool:
        """Whether queries are held against nothing: no names, keys, statistics, gaps or limits."""
        corpus, settings = self._space.x, self._space.settings
        has_more = (
            corpus.table.keys or corpus.rows.entries or corpus.rows.label_type or settings.kept
        )
        is_checked = (
            settings.statistics
            or self.metric.family.domain(settings)
            or settings.min_periods
            or settings.bits
        )
        is_whole = corpus.survey and not (corpus.survey.incomplete or corpus.survey.undefined)
        is_bare = settings.names is None and self._defaults.keys() <= {"dtype", "memory"}
        return bool(is_whole and is_bare and not (has_more or is_checked))

    def within(self, queries: Data, threshold: float, **options: Any) -> Frame:
        """The pairs at least as close as `threshold`, as `chunkdist.within` finds them.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> chunkdist.index(np.array([[0.0], [1.0], [5.0]])).within([4.0], 1)
           i  j  distance
        0  0  2       1.0
        """
        return within(queries, threshold, **self._arguments(options))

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
        return graph(queries, k=k, threshold=threshold, **self._arguments(options))


class _Options(Measuring, Grouping, total=False):
    exclude: "Keys"


@verb
def index(data: Data, metric: MetricLike = "euclidean", **options: Unpack[_Options]) -> Index:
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
    request = Request.of(data, None, metric, Needs(Search, at_once=True), options)
    defaults = {name: each for name, each in options.items() if name in INHERITED}
    if request.labels[0] is not None:  # They are the corpus's own.
        del defaults["label"]
    return run(request, _index, defaults=defaults)


def _index(space: Space, defaults: dict[str, Any]) -> Index:
    metric, corpus = FittedMetric(space), _in_memory(space)
    for role, given in space.request.selection.keys.items():
        if corpus.table.keys[role].is_named:
            defaults[role] = copy.deepcopy(given)
    # The call's own request would keep the user's data alive.
    request = Request.of(None, None, metric, Needs(Search), {})
    kept = replace(space, request=request, inputs=[corpus], cache=Cache(), reuse="index")
    kept.search(NearestK(1, np.inf)).work.prepare()
    return Index(kept, metric, defaults)


def _in_memory(space: Space) -> Input:
    """A copy of the input that shares nothing with the user's data."""
    rows, table = replace(space.x, kept=None).rows, space.x.table
    given, is_sparse = table.source.data, space.sizes.layout is SPARSE
    # A plain array keeps its own type, which may be as small as a byte.
    is_plain = type(given) is np.ndarray and not table.is_transposed and given.dtype.kind in "biuf"
    cells = len(rows) * space.sizes.features
    size = (given.nbytes if is_plain else rows.nbytes) + cells * (
        PREPARED_SPARSE_BYTES if is_sparse else PREPARED_BYTES
    )
    remedy = "Search it with other= in place of an index, which needs no more than memory=."
    require_memory(size, f"An index of {len(rows):,} rows", remedy)
    if is_plain and given.itemsize <= rows.dtype.itemsize:
        whole = Records({VALUES: np.array(given, order="C"), **copy.deepcopy(rows.read_keys())})
    else:
        cuts = rows.task_cuts(space.sizes)
        calls = [Call(Records.of_rows, rows[cut].deferred(), work=1) for cut in cuts]
        parts = space.x.runner(space.runner).run(calls, "Reading")
        whole = Records.join(parts) if parts[1:] else copy.deepcopy(parts[0])
    values, samples = whole.arrays[VALUES], table.samples
    values = values if rows.entries else np.ascontiguousarray(values)
    if samples.index is None:
        samples = replace(samples, index=whole.labels)
    keys = {
        role: replace(key, words=whole.arrays[role], index=None) for role, key in table.keys.items()
    }
    table = replace(table.in_memory(values), samples=copy.deepcopy(samples), keys=keys)
    own_keys = {role: Rows.of(whole.arrays[role], whole.arrays[role].dtype) for role in keys}
    return Input("the index", table, table.source.rows(), space.x.survey, own_keys, space.x.kept)
