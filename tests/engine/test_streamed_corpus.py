"""A few queries against a corpus larger than memory=, which streams past them."""

from collections import Counter

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import computed, normal, table
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.storage.scratch import Scratch

CORPUS = normal(16_000, 20)  # 2.6 MB.
CORPUS[15_999] = CORPUS[3]  # A tie between the first partition and the last.
FRAME, MEMORY = table(CORPUS), "2MB"


@pytest.fixture(params=["array", "frame"])
def streamed(request, monkeypatch):
    """The corpus, and how often each of its partitions was read."""
    monkeypatch.setattr(Scratch, "create", lambda *a: pytest.fail("The corpus was staged."))
    reads = Counter()

    def read(number):
        reads[number] += 1
        return FRAME[1000 * number : 1000 * (number + 1)]

    if request.param == "frame":
        return dd.from_map(read, range(16), meta=FRAME[:0]), reads
    blocks = da.arange(16, chunks=1).map_blocks(
        lambda n: read(int(n[0])).to_numpy(), new_axis=1, chunks=(1000, 20), meta=CORPUS[:0]
    )
    return blocks, reads


def queries_of(count):
    return np.r_[CORPUS[3:4], normal(count - 1, 20, 1)]


@pytest.mark.parametrize(
    ("name", "count"), [("euclidean", 1), ("euclidean", 40), ("cityblock", 3), ("seuclidean", 8)]
)
def test_nearest(streamed, name, count):
    (corpus, reads), queries = streamed, queries_of(count)
    given = {"V": CORPUS.var(axis=0, ddof=1)} if name == "seuclidean" else {}
    matrix = cdist(queries, CORPUS, name, **given)
    edges = computed(chunkdist.nearest(table(queries), 4, name, other=corpus, memory=MEMORY))
    assert_array_equal(edges["j"], np.argsort(matrix, kind="stable")[:, :4].ravel())
    assert_allclose(edges["distance"], np.sort(matrix)[:, :4].ravel(), rtol=1e-10)
    if isinstance(corpus, dd.DataFrame):
        assert edges["target"].tolist() == FRAME.index[edges["j"]].tolist()
    assert reads == dict.fromkeys(range(16), 2)  # Once in each pass.


@pytest.mark.parametrize("count", [2, 9])
def test_within(streamed, count):
    (corpus, reads), queries = streamed, queries_of(count)
    matrix = cdist(queries, CORPUS)
    edges = computed(chunkdist.within(queries, 3.5, other=corpus, memory=MEMORY))
    i, j = np.nonzero(matrix <= 3.5)
    assert len(i) > 10
    expected = np.c_[i, j, matrix[i, j]][np.lexsort((j, matrix[i, j], i))]
    assert_allclose(edges[["i", "j", "distance"]], expected, rtol=1e-10)
    assert max(reads.values()) <= 3  # A sample may read a partition once more.
