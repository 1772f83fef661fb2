"""Clustering, classifying and matching, as a ratio to a peer. Usage: learning.py [GROUP ...]"""

from timing import compare, run_groups  # isort: skip

from functools import partial

import fastcluster
import kmedoids
import numpy as np
from quitefastmst import mst_euclid
from samples import documents, settlements
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import DBSCAN
from sklearn.metrics import pairwise_distances, silhouette_samples
from sklearn.neighbors import KNeighborsClassifier

import chunkdist

random = np.random.default_rng(1)


def clustering():
    """Clustering documents of 384 features, and places"""
    docs, places = documents(15_000), settlements(300_000)
    for case, x in [("5,000 documents", docs[:5000]), ("300,000 places", places)]:
        ours = partial(chunkdist.hdbscan, x, 15, min_samples=5)
        compare(f"hdbscan, {case}", ours, quitefastmst=partial(mst_euclid, x, M=4))
    x = docs[:4000].astype(float)
    peer = partial(fastcluster.linkage, x, "ward")
    compare("ward, 4,000 documents", partial(chunkdist.linkage, x, method="ward"), fastcluster=peer)
    x = documents(15_000, 64).astype(float)
    compare(
        "kmedoids, cityblock, 8,000 rows of 64",
        partial(chunkdist.kmedoids, x[:8000], 20, "cityblock"),
        FasterPAM=lambda: kmedoids.fasterpam(
            pairwise_distances(x[:8000], metric="cityblock", n_jobs=-1), 20, random_state=0
        ),
    )
    for case, data, radius in [("15,000 rows of 64", x, 0.6), ("300,000 places", places, 0.02)]:
        ours = partial(chunkdist.clusters, data, radius, min_samples=5)
        compare(f"clusters, {case}", ours, DBSCAN=partial(DBSCAN(radius, n_jobs=-1).fit, data))
    labels = random.integers(12, size=len(x))
    ours, peer = partial(chunkdist.silhouette, x, labels), partial(silhouette_samples, x, labels)
    compare("silhouette, 15,000 rows of 64", ours, sklearn=peer)


def classifying():
    """Classifying and matching documents of 384 features"""
    known, new = documents(30_000), documents(8000, seed=1)
    classes = random.integers(20, size=len(known))
    compare(
        "classify, 8,000 by 30,000, k=10",
        partial(chunkdist.classify, new, classes, 10, other=known),
        sklearn=lambda: KNeighborsClassifier(10, n_jobs=-1).fit(known, classes).predict(new),
    )
    a, b = new[:4000], known[:4000]
    compare(
        "match, 4,000 with 4,000",
        partial(chunkdist.match, a, other=b),
        scipy=lambda: linear_sum_assignment(pairwise_distances(a, b)),
    )


if __name__ == "__main__":
    run_groups([clustering, classifying])
