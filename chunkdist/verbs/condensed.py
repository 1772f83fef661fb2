"""`condensed`: the pairs i < j as one vector."""

from typing import Unpack

import numpy as np

from chunkdist.containers.types import Data
from chunkdist.engine.schedules import Matrix
from chunkdist.engine.sinks import CondensedArray
from chunkdist.metrics import MetricLike
from chunkdist.runtime.budget import require_memory
from chunkdist.space.first_pass import run
from chunkdist.space.request import Needs, Request
from chunkdist.space.space import Space
from chunkdist.verbs.options import Chunked, Measuring, verb


class _Options(Measuring, Chunked): ...


@verb
def condensed(
    data: Data, metric: MetricLike = "euclidean", **options: Unpack[_Options]
) -> np.ndarray:
    """The distance of each pair i < j, in the order of scipy's ``pdist``, computed at once.

    Parameters
    ----------
    {shared}

    Returns
    -------
    numpy.ndarray
        One-dimensional, as ``scipy.cluster.hierarchy.linkage`` takes it.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> chunkdist.condensed(np.array([[0.0], [1.0], [5.0]]))
    array([1., 5., 4.])
    """
    request = Request.of(data, None, metric, Needs(Matrix, at_once=True), options)
    request.require_distance()
    return run(request, condensed_in)


def condensed_in(space: Space) -> np.ndarray:
    """The same for a space."""
    rows, dtype = len(space.x.rows), space.settings.dtype
    require_memory(
        rows * (rows - 1) // 2 * dtype.itemsize,
        f"The distances among {rows:,} rows",
        "Use pairwise() with out= or chunks=, or graph() for the close pairs alone.",
    )
    side = space.sizes.condensed_block(rows)
    sink = CondensedArray(rows, dtype, space.runner)
    return space.matrix((side, side), flat=True).fill(sink, space.runner)
