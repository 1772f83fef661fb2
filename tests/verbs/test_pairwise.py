"""pairwise, condensed and paired, over containers and chunkings."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_true_values
from samples import NAMES, chunked, normal, partitioned, plans, suited, table, values
from scipy.spatial.distance import cdist, pdist, squareform

import chunkdist
from chunkdist.engine.loop import TileLoop

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")
SCIPY = ["euclidean", "cityblock", "seuclidean", "mahalanobis", "cosine", "correlation", "canberra"]


@given(st.data(), st.sampled_from(NAMES), st.integers(0, 99), plans)
def test_any_chunking_gives_the_true_matrix(data, name, seed, plan):
    x = suited(np.round(normal(17, 5, seed), 1), name)
    x[data.draw(st.lists(st.integers(0, 16), max_size=2)), 1] = np.nan
    assert_true_values(values(chunkdist.pairwise(data.draw(chunked(x)), name, **plan)), x, name)


@given(st.data(), st.sampled_from(SCIPY), st.integers(1, 70), st.integers(30, 70), plans)
def test_two_inputs_in_any_containers(data, name, n, m, plan):
    x, y = normal(n, 13), normal(m, 13, 1)
    x, y = (y, x) if data.draw(st.booleans()) else (x, y)
    got = chunkdist.pairwise(data.draw(chunked(x)), name, other=data.draw(chunked(y)), **plan)
    assert_allclose(values(got), cdist(x, y, name), rtol=1e-10)


@given(st.data(), st.sampled_from(SCIPY), plans)
def test_condensed(data, name, plan):
    x = normal(45, 4)
    assert_allclose(
        chunkdist.condensed(data.draw(chunked(x)), name, **plan), pdist(x, name), rtol=1e-9
    )


@given(st.data(), st.sampled_from(SCIPY), plans)
def test_paired_with_sides_chunked_differently(data, name, plan):
    x, y = normal(45, 4), normal(45, 4, 1)
    got = chunkdist.paired(data.draw(chunked(x)), name, other=data.draw(chunked(y)), **plan)
    assert_allclose(values(got), cdist(x, y, name).diagonal(), rtol=1e-9)


@given(
    st.data(),
    st.sampled_from(["euclidean", "seuclidean", "correlation", "chebyshev"]),
    st.sampled_from(["200kB", "100MB"]),
    st.sampled_from([None, 2]),
)
def test_columns_of_a_tall_table(data, name, memory, chunks):
    x, y = normal(9000, 5) + 40, normal(9000, 5, 1)
    options = {"between": "columns", "memory": memory, "chunks": chunks}
    own, other = data.draw(chunked(x)), data.draw(chunked(y))
    got = chunkdist.pairwise(own, name, **options)
    assert_allclose(values(got), squareform(pdist(x.T, name)), rtol=1e-10)
    expected = cdist(x.T, y.T, name)
    assert_allclose(
        values(chunkdist.pairwise(own, name, other=other, **options)), expected, rtol=1e-10
    )
    got = chunkdist.paired(own, name, other=other, **options)
    assert_allclose(values(got), expected.diagonal(), rtol=1e-10)


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
def test_correlations_with_gaps_equal_pandas(method):
    df = table(np.round(normal(9000, 6), 1)).mask(normal(9000, 6, 1) > 1)
    df.iloc[20:, 0] = np.nan
    for data in (df, dd.from_pandas(df, npartitions=4)):
        got = data.dist.pairwise(method, between="columns", nan_policy="omit", min_periods=17)
        assert_allclose(values(got), df.corr(method, min_periods=17), atol=1e-13)


def test_unknown_chunk_lengths():
    x = normal(60, 3)
    lazy = da.from_array(x, (7, 2))
    got = chunkdist.pairwise(lazy[lazy[:, 0] > 0], "seuclidean")
    assert_allclose(
        got, cdist(*[x[x[:, 0] > 0]] * 2, "seuclidean", V=x[x[:, 0] > 0].var(0, ddof=1))
    )


def test_the_call_reads_nothing_that_it_does_not_need():
    reads = []

    def read(block, block_id):
        reads.append(block_id)
        return block

    x = da.ones((50, 3), chunks=9).map_blocks(read, meta=np.empty((0, 0)))
    assert isinstance(chunkdist.pairwise(x, "cosine"), da.Array)
    assert reads == [(0, 0)]  # A complete first row shows that no feature is empty.


def test_a_small_call_builds_no_graph():
    with Callback(start=lambda graph: pytest.fail("a graph ran")):
        assert table(normal(30, 3)).dist.pairwise("mahalanobis").shape == (30, 30)


@pytest.mark.parametrize("memory", ["10kB", None])
def test_the_first_pass_reads_each_partition_once(memory):
    reads = []

    def read(number):
        reads.append(number)
        return pd.DataFrame(normal(100, 3, number))

    df = dd.from_map(read, range(5), meta=pd.DataFrame(normal(0, 3)))
    lazy = df.dist.pairwise("mahalanobis", memory=memory)
    assert sorted(reads) == list(range(5))
    lazy[:3, :3].compute()
    assert len(reads) == 5


def test_a_lazy_self_matrix_computes_each_block_once(monkeypatch):
    blocks, run = [], TileLoop.run
    monkeypatch.setattr(TileLoop, "run", lambda *a: blocks.append(1) or run(*a))
    lazy = chunkdist.pairwise(normal(40, 2), chunks=10)
    assert not blocks
    lazy.compute()
    assert len(blocks) == 4 * 5 // 2


def test_a_corner_of_a_huge_matrix():
    x = normal(1_000_000, 2)
    with pytest.raises(MemoryError, match=r"TiB.*out=.*chunks="):
        chunkdist.pairwise(x)
    lazy = chunkdist.pairwise(x, chunks="auto")
    assert_allclose(lazy[-2:, :2], cdist(x[-2:], x[:2]))
    built = [len(layer) for layer in lazy.dask.layers.values() if layer.is_materialized()]
    assert sum(built) < lazy.npartitions / 10


@pytest.mark.parametrize("memory", ["20kB", None])
def test_labels_stay_with_their_rows_after_a_shuffle(memory):
    df = table(normal(300, 3))
    shuffled = dd.from_pandas(df, npartitions=8).shuffle("f0", npartitions=11)
    got = shuffled.dist.pairwise(other=df[:4], memory=memory)
    names = got["id"].values
    assert_allclose(got, cdist(df.loc[names], df[:4]))


def test_a_partition_that_changes_between_passes_is_caught():
    random = np.random.default_rng(0)
    df = partitioned(table(normal(400, 3)), (200, 200))
    df = df.map_partitions(lambda part: part.sample(frac=1, random_state=random))
    lazy = df.dist.pairwise(other=normal(2, 3), memory="20kB")
    with pytest.raises(ValueError, match="changed since the first pass"):
        lazy.compute()


@pytest.mark.parametrize("name", NAMES)
def test_inputs_are_never_modified(name):
    x = suited(normal(30, 14), name)
    x[3, 1] = np.inf
    before = x.copy()
    chunkdist.pairwise(x, name)
    chunkdist.nearest(x, 2, name)
    assert_array_equal(x, before)


def test_progress_goes_to_standard_error_only_when_asked(capsys):
    df = dd.from_pandas(table(normal(30, 3)), npartitions=3)
    df.dist.condensed()
    assert capsys.readouterr() == ("", "")
    df.dist.condensed(progress=True)
    shown = capsys.readouterr()
    assert not shown.out
    assert "Reading: 100%" in shown.err
    assert "Distances: 100%" in shown.err


def test_a_matrix_so_large_that_its_tiles_grow():
    x = normal(3500, 3)
    with dask.config.set(num_workers=1):
        assert_allclose(chunkdist.pairwise(x)[::97], cdist(x[::97], x), rtol=1e-10)
