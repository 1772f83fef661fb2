"""`graph`: neighbours as a sparse matrix."""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from chunkdist.containers.types import Data
from chunkdist.engine.schedules import Search
from chunkdist.metrics import MetricLike
from chunkdist.rows.records import Records
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, number, whole_number
from chunkdist.space.space import Space
from chunkdist.verbs.options import Chunked, Searching, verb

if TYPE_CHECKING:  # Slow to import, and many jobs never need them.
    from scipy.sparse import csr_matrix


class _Options(Searching, Chunked): ...


@verb
def graph(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    k: int | None = None,
    threshold: float | None = None,
    other: "Data | None" = None,
    **options: Unpack[_Options],
) -> "csr_matrix":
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
    request = Request.of(data, other, metric, Needs(Search, at_once=True), options)
    request.require_distance()
    if k is not None:
        return run(request, _graph_of_nearest, k=whole_number("k", k))
    return run(request, _graph_of_close_pairs, threshold=number("threshold", threshold))


def _graph_of_nearest(space: Space, k: int) -> "csr_matrix":
    return _in_shape_of(space, space.nearest(k).gather())


def _graph_of_close_pairs(space: Space, threshold: float) -> "csr_matrix":
    once = space.is_self and bool(space.request.metric.symmetric)
    found = space.within(threshold, each_pair_once=once).gather()
    if once:
        mirrored = Records.edges(found["j"], found["i"], found["score"])
        found = Records.join([found, mirrored]).in_order()
    return _in_shape_of(space, found)


def _in_shape_of(space: Space, edges: Records) -> "csr_matrix":
    shape = len(space.x.rows), len(space.y.rows)
    return as_graph(edges, shape, space.settings.dtype, with_self=space.is_self)


def as_graph(
    edges: Records, shape: tuple[int, int], dtype: np.dtype, with_self: bool
) -> "csr_matrix":
    """Edges that are in order as a sparse matrix, which keeps that order."""
    from scipy.sparse import csr_matrix  # Slow to import, and seldom needed.

    starts = np.searchsorted(edges["i"], np.arange(shape[0] + 1))
    values, j = edges["score"].astype(dtype), edges["j"]
    if with_self:
        values = np.insert(values, starts[:-1], 0)
        j = np.insert(j, starts[:-1], range(shape[0]))
        starts += np.arange(shape[0] + 1)
    return csr_matrix((values, j, starts), shape=shape)
