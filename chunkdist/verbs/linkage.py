"""`linkage`: a hierarchy of all rows, in scipy's form."""

from typing import Literal, Unpack

import numpy as np

from chunkdist.containers.types import Data
from chunkdist.engine.schedules import Search
from chunkdist.loops.hierarchy import Merges, linkage_matrix
from chunkdist.metrics import MetricLike
from chunkdist.runtime.budget import require_memory
from chunkdist.space.checks import require_symmetric
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request, choice
from chunkdist.space.space import Space
from chunkdist.space.spanning import spanning_forest
from chunkdist.space.ward import ward_tree
from chunkdist.verbs.condensed import condensed_in
from chunkdist.verbs.options import Chunked, Measuring, verb

METHODS = "single", "ward", "average", "complete"


class _Options(Measuring, Chunked): ...


@verb
def linkage(
    data: Data,
    metric: MetricLike = "euclidean",
    *,
    method: Literal["single", "ward", "average", "complete"] = "single",
    **options: Unpack[_Options],
) -> np.ndarray:
    """The tree of merges that ``scipy.cluster.hierarchy.linkage`` gives, computed at once.

    Rows with gaps, or for which the metric is undefined, are refused.

    Parameters
    ----------
    {shared}
    method : {'single', 'ward', 'average', 'complete'}
        ``'single'`` holds a few numbers for each row. ``'ward'`` holds the rows themselves, and
        needs a Euclidean metric. The other two hold every pair, if that fits in memory.

    Returns
    -------
    numpy.ndarray
        Of shape (rows − 1, 4): the two clusters of each merge, its height and its size.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.linkage(np.array([[0.0], [1.0], [5.0]]))
    array([[0., 1., 1., 2.],
           [2., 3., 4., 3.]])
    """
    if isinstance(metric, str) and metric in METHODS:
        raise ValueError(f"{metric!r} is a method, and not a metric. Pass method={metric!r}.")
    if isinstance(data, np.ndarray) and data.ndim == 1:
        raise ValueError(
            "linkage takes rows, and not their distances. Pass the rows themselves, or for one "
            "feature data.reshape(-1, 1). scipy's linkage takes condensed distances."
        )
    choice("method", method, *METHODS)
    needs = Needs(Search, at_once=True, rounds=True, every_row=True)
    request = Request.of(data, None, metric, needs, options)
    request.require_distance()
    if method == "ward" and not request.metric.family.is_euclidean:
        raise ValueError(
            f"method='ward' merges centres, which {request.metric.name} does not have. Use "
            "'euclidean', 'seuclidean', 'mahalanobis', 'hellinger' or 'aitchison'; for cosines, "
            "scale the rows to length 1 and use 'euclidean'."
        )
    if method == "ward" and request.omits:
        raise ValueError("method='ward' needs every feature of a row. Fill the gaps first.")
    return run(request, _linkage, method=method)


def _linkage(space: Space, method: str) -> np.ndarray:
    require_symmetric(space)
    if (count := len(space.x.rows)) < 2:
        raise ValueError("linkage needs at least two rows, and data has one.")
    if method in ("average", "complete"):
        return _from_all_pairs(space, method)
    edges = ward_tree(space) if method == "ward" else spanning_forest(space)
    if len(edges) < count - 1:
        raise _pairs_are_missing()
    return linkage_matrix(Merges.of(edges["i"], edges["j"], edges["score"], count))


def _from_all_pairs(space: Space, method: str) -> np.ndarray:
    from scipy.cluster import hierarchy  # Slow to import, and seldom needed.

    count = len(space.x.rows)
    require_memory(
        count * (count - 1) // 2 * 17,  # scipy makes a copy, and tests it.
        f"method={method!r} holds all distances among {count:,} rows, which",
        "Use method='ward' or 'single', or hdbscan(), which do not.",
    )
    if not np.isfinite(distances := condensed_in(space.in_float64())).all():
        raise _pairs_are_missing()
    return hierarchy.linkage(distances, method)


def _pairs_are_missing() -> ValueError:
    return ValueError(
        "Some rows have no finite distance to each other, so no tree joins them. If they share too "
        "few features, lower min_periods= or fill the gaps; otherwise rescale the values."
    )
