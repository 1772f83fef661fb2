"""Jobs of random shapes, each as a ratio to the fastest peer. Usage: shapes.py [SEED [JOBS]]

A table of chosen jobs shows what an engine was tuned for. This shows what it was not.
"""

from timing import best_times, header, row  # isort: skip

import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import faiss
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from samples import documents
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, pdist
from scipy.stats import gmean, loguniform
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

import chunkdist

CELLS = 12_000_000
METRICS = ["euclidean", "cosine", "correlation", "cityblock", "seuclidean"]


def gaussian(random, rows, features):
    return random.standard_normal((rows, features))


def clustered(random, rows, features):
    centres = 5 * gaussian(random, 50, features)
    return centres[random.integers(50, size=rows)] + gaussian(random, rows, features)


def ratings(random, rows, features):
    """Whole numbers, and so many ties."""
    return random.integers(1, 6, (rows, features)) + np.linspace(0, 0.5, features)


def few_factors(random, rows, features):
    loadings = gaussian(random, 3, features)
    return gaussian(random, rows, 3) @ loadings + 0.05 * gaussian(random, rows, features)


def embeddings(random, rows, features):
    return documents(rows, features, random.integers(1000))


def between(random, low, high):
    return round(loguniform.rvs(low, high, random_state=random))


def for_a_peer(metric, *sides):
    """The rows as a user would scale them for a tool that has only plain norms."""
    sides = [np.ascontiguousarray(side) for side in sides]
    if metric == "seuclidean":
        deviations = max(sides, key=len).std(axis=0)
        return [side / deviations for side in sides]
    if metric == "correlation":
        sides = [side - side.mean(axis=1)[:, None] for side in sides]
    if metric in ("cosine", "correlation"):
        return [side / np.linalg.norm(side, axis=1)[:, None] for side in sides]
    return sides


def norm_of(metric):
    return "cityblock" if metric == "cityblock" else "euclidean"


def matrix(random, draw, features, metric):
    columns = between(random, 1, 4000)
    x, y = draw(min(20_000_000 // columns, CELLS // features), columns)

    def with_scipy():
        a, b = for_a_peer(metric, x, y)
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            list(
                pool.map(partial(cdist, XB=b, metric=norm_of(metric)), np.array_split(a, CPU_COUNT))
            )

    peers = {"scipy": with_scipy}
    if metric != "cityblock":
        peers["sklearn"] = lambda: pairwise_distances(*for_a_peer(metric, x, y))
    return f"{len(x):,} × {len(y):,}", partial(chunkdist.pairwise, x, metric, other=y), peers


def condensed(random, draw, features, metric):
    x, _ = draw(between(random, 2000, 5000), 1)
    peers = {"scipy": lambda: pdist(*for_a_peer(metric, x), norm_of(metric))}
    return f"{len(x):,}", partial(chunkdist.condensed, x, metric), peers


def paired(random, draw, features, metric):
    x, y = draw(*[CELLS // (features + 4)] * 2)

    def with_numpy():
        gaps = np.subtract(*for_a_peer(metric, x, y))
        return abs(gaps).sum(axis=1) if metric == "cityblock" else np.sqrt(np.vecdot(gaps, gaps))

    return f"{len(x):,}", partial(chunkdist.paired, x, metric, other=y), {"NumPy": with_numpy}


def columns(random, draw, features, metric):
    x, _ = draw(CELLS // (features + 4), 1)
    ours = partial(chunkdist.pairwise, x, "pearson", between="columns")
    values = np.asarray(x)
    return f"{len(x):,}", ours, {"NumPy": partial(np.corrcoef, values.T, dtype=values.dtype)}


def nearest(random, draw, features, metric):
    rows = min(between(random, 50, 100_000), CELLS // features)
    queries = min(4_000_000_000 // rows // (features + 50), 500_000, CELLS // features)
    x, y = draw(queries, rows)
    k, order = min(between(random, 1, 100), rows // 2), 1 if metric == "cityblock" else 2

    def with_faiss():
        kind = faiss.METRIC_L1 if order == 1 else faiss.METRIC_L2
        return faiss.knn(*for_a_peer(metric, x, y), k, kind)

    def with_sklearn():
        a, b = for_a_peer(metric, x, y)
        return NearestNeighbors(n_neighbors=k, algorithm="brute", p=order).fit(b).kneighbors(a)

    def with_tree():
        a, b = for_a_peer(metric, x, y)
        return KDTree(b).query(a, k, p=order, workers=CPU_COUNT)

    peers = {"faiss": with_faiss} if np.asarray(x).itemsize == 4 else {"sklearn": with_sklearn}
    if features <= 16:
        peers["KDTree"] = with_tree
    ours = partial(chunkdist.nearest, x, k, metric, other=y)
    return f"{queries:,} × {rows:,}, k={k}", ours, peers


def timed_job(random):
    """A job's verb, its description, its fastest peer, and our speed against that."""
    verb = random.choice([matrix, matrix, condensed, paired, columns, nearest, nearest, nearest])
    kind = random.choice([gaussian, clustered, ratings, few_factors, embeddings])
    metric, dtype = str(random.choice(METRICS)), random.choice(["float32", "float64"])
    features, container = between(random, 3, 700), random.choice([np.asarray, pd.DataFrame])

    def draw(rows, others):
        both = kind(random, rows + others, features).astype(dtype)
        return container(both[:rows]), container(both[rows:])

    shape, ours, peers = verb(random, draw, features, metric)
    ours()  # Compiles.
    times = best_times({"ours": ours, **peers}, rounds=3, seconds=2)
    own, peer = times.pop("ours"), min(times, key=times.get)
    metric = "pearson" if verb is columns else metric
    job = f"{metric}, {shape}, {features} features, {kind.__name__}, {dtype}"
    return verb.__name__, job, peer, times[peer] / own


def main(seed=2, jobs=60):
    results = [timed_job(np.random.default_rng([seed, number])) for number in range(jobs)]
    speeds = defaultdict(list)
    for verb, _, _, speed in sorted(results):
        speeds[verb].append(speed)
    speeds["all"] = [speed for *_, speed in results]
    header("By kind of job", "Kind", "Jobs", "Geometric mean", "Worst", "Best")
    for verb, own in speeds.items():
        row(verb, len(own), *(f"{each(own):.2f}×" for each in (gmean, min, max)))
    header("The losses", "Kind", "Job", "Fastest peer", "Our speed")
    for *about, speed in sorted(results, key=lambda result: result[-1]):
        if speed < 1:
            row(*about, f"{speed:.2f}×")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
