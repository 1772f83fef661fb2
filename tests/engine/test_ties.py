"""Identical rows get identical values, so the earlier one wins."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import NAMES, suited
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import chunkdist
from chunkdist.metrics import REGISTRY

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_copies_tie(x, name, k, is_self, wrap=np.asarray, **options):
    rng = np.random.default_rng(0)
    original = np.r_[np.arange(len(x)), rng.permutation(len(x)), rng.permutation(len(x))[:7]]
    corpus = wrap(x[original])
    if is_self:
        found = chunkdist.nearest(corpus, k, name, **options)
    else:
        queries = x[:20] * (1 - rng.choice([1e-6, 0.3], (20, 1)) * rng.random(x.shape[1]))
        found = chunkdist.nearest(wrap(queries.astype(x.dtype)), k, name, other=corpus, **options)
    i, rank = np.nonzero(found.indices >= 0)
    edges = pd.DataFrame({"i": i, "j": found.indices[i, rank], "value": found.distances[i, rank]})
    edges["original"] = original[edges["j"]]
    assert len(edges) and (edges.groupby(["i", "original"])["value"].nunique() == 1).all()
    others = edges[edges["i"] != edges["original"]] if is_self else edges
    firsts = others.groupby(["i", "original"])["j"].first()
    assert firsts.tolist() == firsts.index.get_level_values("original").tolist()


@given(st.sampled_from(NAMES), st.sampled_from(["f4", "f8"]), st.booleans(), st.data())
def test_under_any_metric_and_option(name, dtype, is_self, data):
    rng, metric = np.random.default_rng(1), REGISTRY[name]
    x = suited(rng.random((150, 24)) + 3, name).astype(dtype)
    options = {"memory": data.draw(st.sampled_from(["300kB", "2MB", None]))}
    if metric.family.gaps != "propagate" and data.draw(st.booleans()):
        x[:3, 0] = np.nan
        options["nan_policy"] = "omit"
    if "w" in metric.family.parameters and data.draw(st.booleans()):
        options["w"] = rng.random(24)
    assert_copies_tie(x, name, 5, is_self, absolute=metric.similarity, **options)


@pytest.mark.parametrize("is_self", [False, True])
@pytest.mark.parametrize("name", ["euclidean", "pearson", "normalized_sqeuclidean"])
def test_without_a_screen(name, is_self):
    x = np.random.default_rng(0).random((300, 24))
    assert_copies_tie(x, name, 3, is_self, nan_policy="omit", memory="400kB")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["cosine", "euclidean", "correlation", "braycurtis"])
def test_in_sparse_rows_so_crowded_that_some_go_by_whole_tiles(name, weighted):
    rng = np.random.default_rng(0)
    x = rng.random((200, 40)) * (rng.random((200, 40)) < 0.5)
    w = rng.random(40) if weighted else None
    assert_copies_tie(x, name, 30, True, csr_array, w=w, memory="2MB")


@pytest.mark.parametrize(("name", "features"), [("cosine", 9000), ("jensenshannon", 17_000)])
def test_in_very_long_rows(name, features):
    x = np.random.default_rng(0).random((21, features))
    assert_copies_tie(x, name, 4, False, memory="20MB")


@pytest.mark.parametrize("chunks", [None, 2500])
def test_queries_that_come_many_times(chunks):
    random = np.random.default_rng(0)
    x, y = random.integers(4, size=(5000, 3)) / 1, random.integers(6, size=(60, 3)) / 1
    x[::7, 1] = np.nan
    distances = cdist(x, y, "cityblock")
    options = {"other": y, "chunks": chunks}
    found = chunkdist.nearest(x, 3, "cityblock", **options)
    is_whole = ~np.isnan(x[:, 1])
    expected = np.argsort(distances, axis=1, kind="stable")[is_whole, :3]
    assert np.array_equal(np.asarray(found.indices)[is_whole], expected)
    assert (np.asarray(found.indices)[~is_whole] == -1).all()
    x, distances = x[is_whole], distances[is_whole]
    counts = chunkdist.count_within(x, 1, "cityblock", **options)
    assert np.array_equal(np.asarray(counts), (distances <= 1).sum(axis=1))
    edges = chunkdist.within(x, 1, "cityblock", **options)
    edges = edges.compute() if chunks else edges
    assert sorted(zip(edges["i"], edges["j"])) == [*zip(*np.nonzero(distances <= 1))]
