"""`classify`: the class that most of a row's nearest neighbours have."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, Unpack

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from chunkdist.containers.keys import Groups
from chunkdist.containers.matching import listing
from chunkdist.containers.selection import names_in
from chunkdist.containers.types import Data, Keys, ScoresResult
from chunkdist.engine.closest import NearestK
from chunkdist.engine.schedules import Search
from chunkdist.loops.votes import winners
from chunkdist.metrics import MetricLike
from chunkdist.rows.labels import storable
from chunkdist.rows.records import Records
from chunkdist.rows.rows import Rows
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, choice, number, whole_number
from chunkdist.space.space import Space
from chunkdist.space.tables import Columns
from chunkdist.verbs.options import Searching, Storing, verb

CLASSES, ORIGIN = "classes", "origin"


class _Options(Searching, Storing): ...


@verb
def classify(
    data: Data,
    classes: "Keys",
    k: int,
    metric: MetricLike = "euclidean",
    *,
    other: "Data | None" = None,
    vote: Literal["majority", "distance"] = "majority",
    threshold: float | None = None,
    **options: Unpack[_Options],
) -> ScoresResult:
    """The class that most of each row's `k` nearest have. A tie goes to the closest of them.

    Without `other`, a row does not vote for itself. Rows without a class are no one's neighbours.

    Parameters
    ----------
    {shared}
    classes : name, list of names, or one class a row
        The classes of the rows of `other`, or else of `data`.
    k : int
        How many neighbours vote.
    vote : {'majority', 'distance'}
        With ``'distance'``, a vote counts 1/distance. If some neighbours are at 0, only they vote.
    threshold : float, optional
        Only neighbours that are at least this close vote.

    Returns
    -------
    DataFrame or Dataset
        ``class`` and its ``share`` of the votes, which are missing for a row without neighbours.
        Labelled like `data`, and lazy for chunked input.

    Examples
    --------
    >>> import chunkdist, pandas as pd
    >>> df = pd.DataFrame({"x": [0, 1, 2, 8, 9], "kind": ["a", "a", None, "b", "b"]})
    >>> df.dist.classify("kind", 1)["class"].tolist()
    ['a', 'a', 'a', 'b', 'b']
    """
    k, vote = whole_number("k", k), choice("vote", vote, "majority", "distance")
    threshold = None if threshold is None else number("threshold", threshold)
    if classes is None:
        raise ValueError("classes=None is not allowed. Give each row's class.")
    if other is None and isinstance(classes, str) and classes not in (names_in(data) or [classes]):
        raise ValueError(
            f"classes= names {classes!r}, which is not a column: there are "
            f"{listing(names_in(data))}. If the classes are in another table, pass that as other=."
        )
    needs = Needs(Search, tells_copies_apart=other is None)
    request = Request.of(data, other, metric, needs, options, classes=classes)
    if vote == "distance":
        request.require_distance("vote='distance'")
    return run(request, _classify, k=k, vote=vote, threshold=threshold)


def _classify(space: Space, k: int, vote: str, threshold: float | None) -> ScoresResult:
    classes = space.y.table.keys[CLASSES].groups
    if not classes or not len(classes.words):
        raise ValueError(f"No row of {space.y.name} has a class. Check classes=.")
    voters = int(classes.rows.sum())
    is_bounded = threshold is not None or len(space.request.selection.keys) > 1
    if k > voters - space.is_self and not is_bounded:
        raise ValueError(
            f"k={k} is more than the {voters - space.is_self} rows that can vote. Lower k."
        )
    ballot, keys = _Ballot(classes.words, k, is_weighted=vote == "distance"), {}
    if voters < len(space.y.rows):
        positions = np.flatnonzero(~np.isnan(space.y.rows.keys[CLASSES].read()[:, 0]))
        if space.is_self:  # In a copy of the corpus, a row finds itself too.
            k, keys = k + 1, {ORIGIN: positions}
        space = space.with_corpus(positions)
    reducer = NearestK(min(k, voters), space.limit(threshold), ballot)
    found = space.search(reducer, other_keys=keys, carried_keys=[CLASSES, *keys])
    dress = partial(_as_columns, _values_of(classes, space.store is not None), space.settings.dtype)
    return found.per_row({"class": -1, "share": np.nan}, dress)


@dataclass(frozen=True, eq=False)
class _Ballot:
    """The last step of the search: from a row's edges to the number of its class."""

    words: np.ndarray
    k: int
    is_weighted: bool

    def __call__(self, edges: Records, queries: Rows) -> Records:
        if ORIGIN in edges:
            edges = edges.take(edges[ORIGIN] != queries.first_positions(edges["i"]))
            edges = edges.take(edges.ranks < self.k)
        starts = np.flatnonzero(np.diff(edges["i"], prepend=-1, append=-1))
        if not len(edges):
            starts = np.zeros(1, np.int64)
        classes = np.searchsorted(self.words, edges[CLASSES])
        found, shares = winners(starts, classes, edges["score"], len(self.words), self.is_weighted)
        return Records({"i": edges["i"][starts[:-1]], "class": found, "share": shares})


def _values_of(classes: Groups, is_stored: bool) -> ExtensionArray:
    """The classes as they were given, in a type that has room for a missing one."""
    if classes.values.shape[1] > 1:
        values = pd.MultiIndex.from_frame(classes.values).to_flat_index()
    else:
        values = pd.Index(classes.values.iloc[:, 0].infer_objects())
    if is_stored and values.dtype == object:
        values = pd.Index(storable(values, None).iloc[:, 0])
    return pd.array(values.to_numpy()) if values.dtype.kind in "biu" else values.array


def _as_columns(values: ExtensionArray, dtype: np.dtype, found: Columns) -> Columns:
    classes = values.take(found["class"], allow_fill=True)
    return {"class": classes, "share": found["share"].astype(dtype, copy=False)}
