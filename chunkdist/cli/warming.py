"""``chunkdist warm``: small jobs that together need every compiled function, in every type."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

import chunkdist
from chunkdist.engine.screens.directions import leading_directions

METRICS = ["euclidean", "cosine", "pearson", "spearman", "mahalanobis", "cityblock"]
SPARSE_METRICS = ["cosine", "cityblock"]


def _searches(data: object, few: object, metric: str, **options: object) -> Iterator[Callable]:
    yield partial(chunkdist.pairwise, few, metric, other=data, **options)
    yield partial(chunkdist.nearest, few, 1, metric, other=data, **options)
    for k in (3, 300):
        yield partial(chunkdist.nearest, data, k, metric, **options)
    yield partial(chunkdist.within, data, 1e-6, metric, **options)


def _in_rounds(data: np.ndarray, groups: np.ndarray) -> Iterator[Callable]:
    yield partial(chunkdist.hdbscan, data, 3)
    yield partial(chunkdist.linkage, data, method="ward")
    yield partial(chunkdist.kmedoids, data[:60], 2, by=groups[:60] % 2)
    yield partial(chunkdist.kmedoids, data[:60], 2, by=groups[:60])
    yield partial(chunkdist.deduplicate, data, 0.1)
    yield partial(chunkdist.match, data)
    yield partial(chunkdist.classify, data, groups, 3)


def _jobs(dtype: str) -> Iterator[Callable]:
    rng = np.random.default_rng(0)
    wide, groups = rng.random((1100, 40)).astype(dtype), np.arange(1100) % 7
    with_gaps = np.where(rng.random(wide.shape) < 0.02, np.nan, wide)
    # Each layout in memory has its own code. Tight groups take a screen through all its levels.
    tight = (wide * 1e-6 + groups[:, None] % 2).astype(dtype)
    for data in (wide, wide[:, :3], np.asfortranarray(wide), tight):
        for metric in METRICS:
            yield from _searches(data, data[:2], metric)
        yield partial(chunkdist.nearest, data, 2, by=groups, exclude=np.arange(1100))
        yield partial(chunkdist.clusters, data, 0.05, min_samples=3)
        yield partial(chunkdist.silhouette, data, groups)
        yield partial(chunkdist.silhouette, data, np.arange(1100) % 2, by=np.arange(1100) // 9)
        yield partial(chunkdist.outliers, data, robust=True, explain=True)
        yield partial(chunkdist.outliers, data, by=groups)
        yield from _in_rounds(data[:300], groups[:300])
    for metric in ("euclidean", "pearson", "spearman"):
        yield from _searches(with_gaps, with_gaps[:2], metric, nan_policy="omit")
    yield partial(chunkdist.outliers, with_gaps, nan_policy="omit")
    yield partial(chunkdist.nearest, wide[:40], 1, "kendall")
    yield from _searches(wide > 0.5, wide[:2] > 0.5, "jaccard")
    yield partial(chunkdist.linkage, wide[:, :2])  # Its tree is searched outside each component.
    stored = sparse.csr_array(wide * (wide > 0.9))
    for metric in SPARSE_METRICS:
        yield from _searches(stored, stored[:2], metric)
    yield partial(chunkdist.nearest, wide[:, :2], 2, memory="200kB")  # It is sorted into cells.
    yield partial(chunkdist.within, wide, 2, by=groups)
    yield partial(chunkdist.nearest, np.tile(wide, (2, 1)), 1)  # Large blocks are checked at once.
    yield partial(chunkdist.clusters, wide[:, :2], 0.02, min_samples=3)
    for columns in (3, 20):  # Long rows, whose products are in float32 if there are many.
        for metric in ("pearson", "correlation"):
            yield partial(chunkdist.pairwise, np.tile(wide[:, :columns], (8, 1)).T, metric)
    yield partial(leading_directions, wide.astype(float), 0.1, 1e6)  # Only huge searches get here.


def warm() -> None:
    with warnings.catch_warnings(action="ignore"):
        for dtype in ("float64", "float32"):
            for job in _jobs(dtype):
                job()
