import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import chunked, computed, table, values
from scipy.spatial.distance import cdist
from searches import assert_nearest, assert_within, chosen

import chunkdist

BITS = np.random.default_rng(0).random((150, 128)) < 0.3
PACKED = np.packbits(BITS, axis=1)
HAMMING = cdist(BITS, BITS, "hamming")
DISTANCES = ["hamming", "jaccard", "dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]


@given(st.data(), st.sampled_from(DISTANCES), st.sampled_from([3, 32, 70, 1100]))
def test_truth_values_give_what_their_floats_give(data, metric, width):
    share = data.draw(st.sampled_from([0.02, 0.5, 0.98]))
    x = np.random.default_rng(width).random((45, width)) < share
    full, given = chunkdist.pairwise(x.astype(float), metric), data.draw(chunked(x))
    memory, limit = data.draw(st.sampled_from([None, "40kB"])), np.sort(full, axis=None)[300]
    assert_array_equal(values(chunkdist.pairwise(given, metric, memory=memory)), full)
    full = chosen(full, is_self=True)
    assert_nearest(table(x).dist.nearest(3, metric, memory=memory), full, 3)
    assert_within(chunkdist.within(given, limit, metric, memory=memory), full, limit, is_self=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", ">u4", "u8", "i8"])
def test_integers_of_any_width(dtype):
    assert_allclose(chunkdist.pairwise(PACKED.view(dtype), "hamming", packed=True), HAMMING)


def test_rows_that_differ_only_in_a_top_bit_are_no_copies():
    x = np.array([[0]] * 5 + [[2**31]] * 2, "u4")
    assert chunkdist.nearest(x, 1, "hamming", packed=True).indices[-2:, 0].tolist() == [6, 5]


def test_columns_of_unlike_widths_are_aligned_by_name(tmp_path):
    words = PACKED[:, :8].copy().view("i8")[:, 0]
    df = pd.DataFrame({"wide": words, "narrow": PACKED[:, 8], "list": [*PACKED[:, 9:]]})
    lazy = dd.from_pandas(df[["narrow", "wide"]], npartitions=3)
    found = lazy.dist.nearest(2, "hamming", other=df[["wide", "narrow"]], packed=True, memory="9kB")
    assert_nearest(found, cdist(BITS[:, :72], BITS[:, :72], "hamming"), 2)
    lists = pa.table({"code": pa.array(PACKED.tolist(), pa.list_(pa.uint8()))})
    assert_allclose(chunkdist.pairwise(lists, "hamming", packed=True), HAMMING)
    assert_allclose(df.dist.pairwise("hamming", columns=[*df], packed=True), HAMMING)


def test_other_verbs():
    model, shops = chunkdist.fit(PACKED, "hamming", packed=True), np.arange(150) % 2
    assert_allclose(
        chunkdist.paired(PACKED, model, other=PACKED[::-1]), np.fliplr(HAMMING).diagonal()
    )
    assert_allclose(chunkdist.condensed(PACKED, model), chunkdist.condensed(BITS * 1.0, "hamming"))
    for verb, argument in [
        (chunkdist.hdbscan, 4),
        (chunkdist.kmedoids, 3),
        (chunkdist.deduplicate, 0.33),
    ]:
        expected = verb(BITS * 1.0, argument, "hamming", by=shops)
        assert computed(verb(PACKED, argument, model, by=shops)).equals(expected)


def test_an_index_keeps_a_bit_for_a_bit_and_takes_any_queries():
    index = pickle.loads(pickle.dumps(chunkdist.index(BITS, "tanimoto")))
    expected = chunkdist.nearest(BITS[:9] * 1.0, 4, "tanimoto", other=BITS * 1.0)
    assert_array_equal(index.nearest(BITS[:9], 4), expected)
    assert_array_equal(index.nearest(BITS[:9] * 7.0, 4), expected)
    assert (
        len(pickle.dumps(chunkdist.index(np.tile(BITS, (50, 1)), "jaccard")))
        < 1.3 * 50 * PACKED.nbytes
    )


def test_scratch_keeps_a_bit_for_a_bit(tmp_path):
    lazy = dd.from_pandas(pd.DataFrame(np.tile(BITS, (40, 1))), npartitions=2)
    result = lazy.dist.nearest(1, "jaccard", memory="200kB", scratch=tmp_path)
    staged = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert result.npartitions and 1 <= staged / (40 * PACKED.nbytes) < 1.2


def test_a_stored_job_is_the_same_whether_packed_inside_or_not(tmp_path):
    nullable = table(BITS).astype("boolean")
    first = chunkdist.nearest(nullable, 1, "jaccard", out=tmp_path / "n.parquet").compute()
    lazy = dd.from_pandas(table(BITS), npartitions=2)
    assert chunkdist.nearest(lazy, 1, "jaccard", out=tmp_path / "n.parquet").compute().equals(first)


def test_truth_values_with_gaps_or_weights_stay_unpacked():
    df = pd.DataFrame({"a": pd.array([True, None, False]), "b": [True, True, True]})
    assert df.dist.pairwise("hamming")[0].fillna(-1).tolist() == [0, -1, 0.5]
    assert_allclose(
        chunkdist.pairwise(BITS, "hamming", w=range(128)),
        cdist(BITS, BITS, "hamming", w=range(128)),
    )


def test_bytes_that_look_packed_get_a_warning():
    with pytest.warns(UserWarning, match="packed=True"):
        chunkdist.nearest(PACKED.view("i1"), 1, "hamming")
    chunkdist.nearest(PACKED % 5, 1, "hamming")
    chunkdist.nearest(PACKED, 1, "hamming", packed=False)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (PACKED / 2, {}, "holds float64"),
        (PACKED, {"other": PACKED.astype("u2")}, "same widths"),
        (PACKED, {"w": np.ones(16)}, "without w="),
        (PACKED, {"metric": "euclidean"}, "no parameter packed="),
        (pd.DataFrame({"a": pd.array([1, None])}), {}, "has a gap"),
    ],
)
def test_refusals(data, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        chunkdist.pairwise(data, **{"metric": "hamming", "packed": True} | options)
