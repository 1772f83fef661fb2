"""Matrices and outliers, as a ratio to the fastest peer. Usage: speed.py [GROUP ...]"""

from timing import compare, run_groups  # isort: skip

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.covariance import MinCovDet
from sklearn.metrics import pairwise_distances
from sklearn.metrics.pairwise import haversine_distances

import chunkdist

random = np.random.default_rng(1)


def scipy_on_threads(x, y, name, **parameters):
    def job():
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            parts = np.array_split(x, CPU_COUNT)
            list(pool.map(partial(cdist, XB=y, metric=name, **parameters), parts))

    return job


def product():
    """8,000 × 8,000 × 128, against the matrix product alone"""
    x, y = random.standard_normal((2, 8000, 128))
    for name in ("euclidean", "cosine", "mahalanobis"):
        compare(name, partial(chunkdist.pairwise, x, name, other=y), **{"X @ Y.T": lambda: x @ y.T})
    compare(
        "euclidean, self-matrix", partial(chunkdist.pairwise, x), **{"X @ X.T": lambda: x @ x.T}
    )


def matrix():
    """A metric of each kind, 128 features, against scipy on all cores and scikit-learn"""
    x, y = random.random((2, 8000, 128))
    centres = 1000 * random.standard_normal((10, 128))[random.integers(0, 10, (2, 8000))]
    cases = {
        "float64": (x, y),
        "float32": np.float32([x, y]),
        "tight clusters": centres + np.array([x, y]),
    }
    for case, (a, b) in cases.items():
        ours = partial(chunkdist.pairwise, a, other=b)
        peer = partial(pairwise_distances, a, b)
        compare(f"euclidean, {case}, 8,000 rows", ours, sklearn=peer)
    rows = {"minkowski": 1000, "mahalanobis": 400, "jensenshannon": 700}
    names = [
        "cityblock",
        "chebyshev",
        "canberra",
        "cosine",
        "mahalanobis",
        "jensenshannon",
        "jaccard",
    ]
    runs = [(name, {}) for name in names] + [("minkowski", {"p": p}) for p in (3, 3.2)]
    for name, parameters in runs:
        n = rows.get(name, 3000)
        a, b = (side[:n] < 0.2 if name == "jaccard" else side[:n] for side in (x, y))
        if name == "mahalanobis":
            parameters = {"VI": np.linalg.inv(np.cov(x.T))}
        peers = {"scipy": scipy_on_threads(a, b, name, **parameters)}
        if name in ("cosine", "cityblock"):
            peers["sklearn"] = partial(
                pairwise_distances, a, b, name, n_jobs=None if name == "cosine" else -1
            )
        title = f"{name}, p={parameters['p']}" if "p" in parameters else name
        compare(
            f"{title}, {n:,} rows",
            partial(chunkdist.pairwise, a, name, other=b, **parameters),
            **peers,
        )
    a, b = random.uniform(-90, 90, (2, 3000, 2))
    peer = partial(haversine_distances, np.radians(a), np.radians(b))
    compare(
        "haversine, 3,000 rows of 2",
        partial(chunkdist.pairwise, a, "haversine", other=b),
        sklearn=peer,
    )
    small = pd.DataFrame(x[:200, :10])
    peers = {"sklearn": partial(pairwise_distances, small), "scipy": partial(cdist, small, small)}
    compare("euclidean, 200 rows of 10", small.dist.pairwise, **peers)


def correlations():
    """600 columns of 2,000 rows"""
    full = pd.DataFrame(random.standard_normal((2000, 600)))
    gappy = full.mask(random.random(full.shape) < 0.05)
    for case, df in [
        ("pearson, 5% gaps", gappy),
        ("spearman", full),
        ("spearman, 5% gaps, 150 columns", gappy.iloc[:, :150]),
        ("kendall, 60 columns", full.iloc[:, :60]),
    ]:
        method = case.split(",")[0]
        ours = partial(df.dist.pairwise, method, between="columns", nan_policy="omit")
        compare(case, ours, pandas=partial(df.corr, method))


def outliers():
    """20 features"""
    x = random.standard_normal((2_000_000, 20))
    (n, r), some = x.shape, x[:50_000]

    def with_numpy():
        deviations = x - x.mean(axis=0)
        whitened = deviations @ np.linalg.cholesky(np.linalg.inv(np.cov(x, rowvar=False)))
        squares = np.einsum("ij,ij->i", whitened, whitened)
        return stats.beta.sf(squares * n / (n - 1) ** 2, r / 2, (n - r - 1) / 2)

    compare("classical, 2,000,000 rows", partial(chunkdist.outliers, x), NumPy=with_numpy)
    ours = partial(chunkdist.outliers, some, robust=True)
    compare("robust, 50,000 rows", ours, MinCovDet=lambda: MinCovDet(random_state=0).fit(some))


if __name__ == "__main__":
    run_groups([product, matrix, correlations, outliers])
