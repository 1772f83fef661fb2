"""Searches, as a ratio to the fastest peer. Usage: searches.py [GROUP ...]"""

from timing import best_times, compare, header, row, run_groups  # isort: skip

from functools import partial

import faiss
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from samples import documents, on_the_sphere, patches, settlements, short_texts, word_vectors
from scipy.spatial import KDTree
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors
from sparse_dot_topn import sp_matmul_topn

import chunkdist

random = np.random.default_rng(1)
INNER_PRODUCT = faiss.METRIC_INNER_PRODUCT


def real():
    """Real data, k=10 unless stated"""
    words = word_vectors()
    queries, corpus = words[:6000], words[6000:]
    compare(
        "6,000 word vectors among 24,522, cosine",
        partial(chunkdist.nearest, queries, 10, "cosine", other=corpus),
        faiss=partial(faiss.knn, queries, corpus, 10, INNER_PRODUCT),
    )
    compare(
        "all 30,522 among themselves",
        partial(chunkdist.nearest, words, 10, "cosine"),
        faiss=partial(faiss.knn, words, words, 11, INNER_PRODUCT),
    )
    squares = patches(30_000, 8)
    compare(
        "30,000 patches of a photograph, 8 × 8 pixels, among themselves",
        partial(chunkdist.nearest, squares, 10),
        faiss=partial(faiss.knn, squares, squares, 11),
    )
    small = patches(250_000, 2)
    compare(
        "the nearest of 256 for 250,000 patches of 2 × 2",
        partial(chunkdist.nearest, small, 1, other=small[:256]),
        faiss=partial(faiss.knn, small, small[:256], 1),
        KDTree=lambda: KDTree(small[:256]).query(small, workers=-1),
    )
    colours = patches(250_000, 1)
    compare(
        "250,000 pixels' colours among themselves",
        partial(chunkdist.nearest, colours, 10),
        KDTree=lambda: KDTree(colours).query(colours, 11, workers=-1),
    )


def neighbors():
    """Many features: 30,000 Gaussian rows of 128 in float32, and k=10, unless stated"""
    x = random.standard_normal((30_000, 128), "float32")
    queries = random.standard_normal((8000, 128), "float32")
    ours = partial(chunkdist.nearest, queries, 10, other=x)
    compare("8,000 separate queries", ours, faiss=partial(faiss.knn, queries, x, 10))
    for k in (10, 100):
        compare(
            f"self, k={k}", partial(chunkdist.nearest, x, k), faiss=partial(faiss.knn, x, x, k + 1)
        )
    docs, flat = documents(30_000), faiss.IndexFlatIP(384)
    flat.add(docs)
    ours = partial(chunkdist.within, docs, 0.95, "cosine_similarity")
    compare("near-duplicates, 384 features", ours, faiss=partial(flat.range_search, docs, 0.95))
    peer = partial(faiss.knn, queries, queries, 11, metric=faiss.METRIC_L1)
    compare(
        "cityblock, self, 8,000 rows",
        partial(chunkdist.nearest, queries, 10, "cityblock"),
        faiss=peer,
    )
    double = x[:15_000].astype(float)
    brute = NearestNeighbors(n_neighbors=10, algorithm="brute", n_jobs=-1).fit(double)
    compare(
        "self, 15,000 rows in float64",
        partial(chunkdist.nearest, double, 10),
        sklearn=brute.kneighbors,
    )


def serving():
    """A prepared corpus of 200,000 rows of 384, cosine, k=10"""
    corpus = documents(200_000)
    queries = documents(100, seed=1)
    flat = faiss.IndexFlatIP(384)
    flat.add(corpus)
    index = chunkdist.index(corpus, "cosine")
    for count in (1, 100):
        some = queries[:count]
        compare(
            f"queries: {count}",
            partial(index.nearest, some, 10),
            faiss=partial(flat.search, some, 10),
        )


def spatial():
    """Few features: 100,000 rows"""
    homes, shops = settlements(100_000), settlements(30_000, seed=1)
    compare(
        "nearest of 30,000 shops, haversine",
        partial(chunkdist.nearest, homes, 1, "haversine", other=shops),
        KDTree=lambda: KDTree(on_the_sphere(shops)).query(on_the_sphere(homes), workers=-1),
    )
    for features in (3, 6):
        x = random.standard_normal((100_000, features))
        compare(
            f"self, {features} features, k=10",
            partial(chunkdist.nearest, x, 10),
            KDTree=lambda x=x: KDTree(x).query(x, 11, workers=-1),
        )


def groups():
    """Within groups, against a loop over them: 100,000 rows of 64 in float32, k=5"""
    x = random.standard_normal((100_000, 64), "float32")
    for size in (10, 2000):
        keys = random.permutation(len(x)) // size

        def loop(keys=keys):
            for rows in pd.Series(keys).groupby(keys).indices.values():
                faiss.knn(x[rows], x[rows], 6)

        compare(f"groups of {size:,}", partial(chunkdist.nearest, x, 5, by=keys), faiss=loop)


def sparse():
    """Sparse rows of about 20 entries, cosine"""
    both = short_texts(60_000)
    a, b = both[:30_000], both[30_000:]
    for threshold in (0.6, None):
        compare(
            f"best 5 of 30,000 for 30,000, threshold {threshold}",
            partial(chunkdist.nearest, a, 5, "cosine_similarity", other=b, threshold=threshold),
            sparse_dot_topn=partial(
                sp_matmul_topn, a, b.T.tocsr(), 5, threshold, sort=True, n_threads=CPU_COUNT
            ),
        )
    a, b = a[:5000], b[:5000]
    ours = partial(chunkdist.pairwise, a, "cosine", other=b)
    compare("matrix, 5,000 rows", ours, sklearn=partial(pairwise_distances, a, b, "cosine"))


def bits():
    """Packed bits: the 10 nearest of 100,000 codes for 4,000"""
    for width in (64, 1024):
        a, b = np.split(random.integers(256, size=(104_000, width // 8), dtype="uint8"), [4000])
        ours = partial(chunkdist.nearest, a, 10, "hamming", other=b, packed=True)
        compare(f"hamming, {width:,} bits", ours, faiss=partial(faiss.knn_hamming, a, b, 10))


def approximate():
    header(
        "Exact search against faiss's HNSW (M=32): 50,000 rows of 384, cosine, k=10",
        "Queries", "Ours, s", "HNSW, s to build", "HNSW, s to search", "HNSW's recall", "Our speed",
    )  # fmt: skip
    corpus = documents(50_000)
    graph = faiss.IndexHNSWFlat(384, 32, INNER_PRODUCT)
    graph.hnsw.efSearch = 64
    building = best_times({"build": partial(graph.add, corpus)}, rounds=1)["build"]
    for count in (1000, 50_000):
        queries = documents(count, seed=1)
        exact = partial(chunkdist.nearest, queries, 10, "cosine", other=corpus)
        search = partial(graph.search, queries, 10)
        recall = (search()[1][:, :, None] == exact().indices[:, None]).any(axis=2).mean()
        own, searching = best_times({"ours": exact, "graph": search}, rounds=1).values()
        times = (f"{each:.2f}" for each in (own, building, searching))
        row(f"{count:,}", *times, f"{recall:.1%}", f"{(building + searching) / own:.1f}×")


if __name__ == "__main__":
    run_groups([real, neighbors, serving, spatial, groups, sparse, bits], [approximate])
