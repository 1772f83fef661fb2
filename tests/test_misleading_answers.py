"""Ordinary calls that would be easy to answer wrongly, or to refuse for no good reason."""

import io
import logging

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, table, values
from scipy.spatial.distance import cdist, pdist

import chunkdist
from chunkdist.cli import main

X = normal(8, 3)
SIZES = ["small", "medium", "large"]
# As floats, each column's values would all be equal.
HASHES = {
    "int64": np.array([2**62, -(2**63), 2**53]) + np.array([[0, 0, 0], [1, 0, 0], [1, 2, 1]]),
    "uint64": np.uint64(2**64 - 1) - np.array([[0, 0, 0], [1, 0, 0], [1, 2, 1]], "uint64"),
}
UNEQUAL = np.array([[0, 1, 3], [1, 0, 2], [3, 2, 0]]) / 3
HOLDERS = {
    "numpy": np.asarray,
    "lists": np.ndarray.tolist,
    "pandas": table,
    "nullable": lambda x: table(x).convert_dtypes(),
    "objects": lambda x: table(x).astype(object),
    "column of lists": lambda x: pd.DataFrame({"hashes": list(x)}),
    "dask": lambda x: da.from_array(x, 2),
    "dask frame": lambda x: dd.from_pandas(table(x), npartitions=2),
    "xarray": lambda x: xr.DataArray(x, dims=("site", "band")),
    "dataset": lambda x: table(x).to_xarray(),
    "arrow": lambda x: pa.table([*x.T], list("abc")),
    "polars": lambda x: pl.DataFrame(dict(zip("abc", x.T))),
}


@pytest.mark.parametrize("dtype", HASHES)
@pytest.mark.parametrize("holder", HOLDERS)
def test_hamming_tells_large_integers_apart(holder, dtype):
    data = HOLDERS[holder](HASHES[dtype])
    assert_allclose(values(chunkdist.pairwise(data, "hamming")), UNEQUAL)
    other = HASHES[dtype]
    edges = values(chunkdist.within(data, 0, "hamming", other=other)[["i", "j"]])
    assert edges.tolist() == [[0, 0], [1, 1], [2, 2]]


def test_hamming_on_large_integers_beside_gaps_floats_and_other_types():
    df = pd.DataFrame({"hash": pd.array([2**60, 2**60 + 1, None]), "x": [0.5, 0.5, 0.5]})
    for data in (df, pa.table({"hash": [2**60, 2**60 + 1, None], "x": df["x"]})):
        assert chunkdist.condensed(data, "hamming", nan_policy="omit").tolist() == [0.5, 0, 0]
    signed, unsigned = np.array([[2**60 + 1], [-1]]), np.array([[2**60 + 1], [2**64 - 1]], "u8")
    assert chunkdist.paired(signed, "hamming", other=unsigned).tolist() == [0, 1]
    assert chunkdist.condensed([[2**80], [2**80 + 1], [2**80]], "hamming").tolist() == [1, 0, 1]


@pytest.mark.parametrize("dtype", HASHES)
@pytest.mark.parametrize("suffix", ["parquet", "npy", "csv"])
def test_hamming_on_large_integers_through_the_command(suffix, dtype, tmp_path):
    df, path = table(HASHES[dtype]), str(tmp_path / f"hashes.{suffix}")
    if suffix == "npy":
        np.save(path, df)
    else:
        getattr(df, f"to_{suffix}")(path, index=False)
    words = ["pairwise", path, "--metric", "hamming"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    assert_allclose(pd.read_csv(io.StringIO(result.stdout), index_col=0), UNEQUAL)


@pytest.mark.parametrize(
    ("sign", "term"),
    [
        ("&", lambda u, v: u & v),
        (r"\|", lambda u, v: (u > 0) | v),
        (r"\^", lambda u, v: u ^ v),
        (r"\^", lambda u, v: np.bitwise_xor(u - v, 1)),
        ("~", lambda u, v: ~u * v),
    ],
)
def test_bitwise_operators_are_refused_on_features(sign, term):
    with pytest.raises(TypeError, match=f"{sign} only on comparisons"):
        chunkdist.pairwise(np.array([[1, 2], [3, 4]]), chunkdist.Metric("bits", term))


def test_bitwise_operators_stay_for_comparisons():
    def term(u, v):
        return ((u > 0) ^ (v > 0)) | (~(u > 1) & (v < -1))

    got = chunkdist.pairwise(X, chunkdist.Metric("signs", term))
    assert_array_equal(got, term(X[:, None], X).sum(axis=2))


@pytest.mark.parametrize("value", [None, "1.5", 1j, [1.0, 2.0], np.zeros(0)], ids=repr)
def test_a_function_that_returns_no_number_is_refused(value):
    with pytest.raises(TypeError, match="one real number"):
        chunkdist.pairwise(X, lambda u, v: value)
    with pytest.raises(TypeError, match="one real number"):
        chunkdist.nearest(X, 1, lambda u, v: value)


@pytest.mark.parametrize("value", [1, True, np.True_, np.float32(1), np.array(1.0)], ids=repr)
def test_a_function_may_return_any_kind_of_number(value):
    assert chunkdist.condensed(X[:2], lambda u, v: value).tolist() == [1]


def test_a_weight_that_is_negative_by_rounding_is_zero():
    w = np.cos(np.radians(np.array([-90, 0, 60, 90], "float32")))
    assert (w[[0, 3]] < 0).all()
    x = normal(5, 4) * [1e9, 1, 1, 1e9]
    assert_allclose(chunkdist.condensed(x, w=w), pdist(x[:, 1:3], w=w[1:3]))
    for negative in ([-1e-4, 1, 1, 1], [-1, 1e9, 1, 1]):
        with pytest.raises(ValueError, match="negative"):
            chunkdist.condensed(x, w=negative)


@pytest.mark.parametrize("wrap", [lambda df: df, lambda df: dd.from_pandas(df, 2), pa.table])
def test_spearman_ranks_ordered_categories(wrap):
    codes = pd.DataFrame({"a": [0, 2, 1, 1, -1, 0, 2], "b": [1, 2, 2, 0, 0, 0, 1]})
    df = codes.apply(lambda c: pd.Categorical.from_codes(c, SIZES, ordered=True)).assign(x=X[:7, 0])
    got = chunkdist.pairwise(wrap(df), "spearman", between="columns", nan_policy="omit")
    assert_allclose(values(got), codes.mask(codes < 0).assign(x=df["x"]).corr("spearman"))


def test_categories_have_no_rank_without_an_order_and_no_size_with_one():
    df = pd.DataFrame({"a": pd.Categorical(SIZES, SIZES, ordered=True), "x": [1, 2, 3]})
    with pytest.raises(TypeError, match="'a'"):
        df.dist.pairwise("pearson", between="columns")
    with pytest.raises(TypeError, match="'a'"):
        df.assign(a=df["a"].cat.as_unordered()).dist.pairwise("spearman", between="columns")


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT], ids=repr)
def test_an_all_missing_column_matches_any_type(gap):
    corpus = pd.DataFrame(
        {
            "x": [0.0, 1, 4],
            "number": [1.5, 2, 3],
            "text": list("abc"),
            "day": pd.date_range("2021", periods=3),
            "size": pd.Categorical(SIZES, SIZES, ordered=True),
        }
    )
    query = pd.DataFrame({name: [1.0 if name == "x" else gap] for name in corpus})
    expected = [[1 / 4, 0, 3 / 4]]
    assert_allclose(query.dist.pairwise("gower", other=corpus), expected)
    assert_allclose(corpus.dist.pairwise("gower", other=query).T, expected)
    assert_allclose(corpus.dist.fit("gower").block(query, corpus), expected)
    assert query.dist.nearest(3, "gower", other=corpus)["j"].tolist() == [1, 0, 2]


def test_gower_refuses_text_against_numbers():
    numbers, text = pd.DataFrame({"code": [1, 2]}), pd.DataFrame({"code": ["1", "2"]})
    for data, other in [(numbers, text), (text, numbers)]:
        with pytest.raises(TypeError, match=r"'code'.*same type"):
            data.dist.pairwise("gower", other=other)
        with pytest.raises(TypeError, match=r"'code'.*same type"):
            data.dist.pairwise(other.dist.fit("gower"))


def test_gower_refuses_two_orders_of_the_same_categories():
    up, down = (
        pd.DataFrame({"size": pd.Categorical(SIZES, order, ordered=True)})
        for order in (SIZES, SIZES[::-1])
    )
    with pytest.raises(ValueError, match=r"'size'.*same order"):
        up.dist.nearest(1, "gower", other=down)
    with pytest.raises(ValueError, match=r"'size'.*same order"):
        up.dist.pairwise(down.dist.fit("gower"))


@pytest.mark.parametrize("names", [("a", "flat"), ("north", "plateau")])
@pytest.mark.filterwarnings("ignore:.*haversine takes")
def test_a_name_that_only_contains_lat_is_no_latitude(names):
    df = pd.DataFrame([[60.0, 0], [60, 180]], columns=names)
    assert_allclose(df.dist.condensed("haversine"), [np.pi / 3 * 6371.0088])


@pytest.mark.parametrize(
    ("names", "kind"), [(("pickup_lat", "dropoff_lat"), "lat"), (("lon", "Longitude"), "long")]
)
def test_two_latitudes_or_two_longitudes_are_refused(names, kind):
    with pytest.raises(ValueError, match=f"both {kind}itudes"):
        pd.DataFrame(X[:, :2], columns=names).dist.pairwise("haversine")


@pytest.mark.parametrize("value", ["no", "False", 2, []], ids=repr)
def test_flags_take_only_true_or_false(value):
    for option in ("numeric_only", "progress", "overwrite"):
        with pytest.raises(TypeError, match=f"{option}=.*True or False"):
            chunkdist.pairwise(X, **{option: value})
    with pytest.raises(TypeError, match=r"robust=.*True or False"):
        chunkdist.outliers(X, robust=value)


@pytest.mark.parametrize("level", [logging.DEBUG, logging.INFO, logging.CRITICAL])
def test_the_log_level_changes_nothing(level, caplog):
    caplog.set_level(level, "chunkdist")
    reads, x = [], X.copy()
    x[1, 1] = np.nan
    data = da.from_array(x, (4, 3)).map_blocks(lambda block: reads.append(1) or block, meta=x[:0])
    lazy = chunkdist.pairwise(data)
    assert len(reads) == 1  # For its first row.
    assert_allclose(lazy.compute(), cdist(x, x))
    empty = np.full((3, 2), np.nan)
    with pytest.raises(ValueError, match="no complete row"):
        chunkdist.pairwise(da.from_array(empty))


def test_tanimoto_is_one_minus_jaccard_and_not_rogers_and_tanimoto():
    bits = normal(9, 30) > 0.5
    assert_allclose(chunkdist.pairwise(bits, "tanimoto"), 1 - cdist(bits, bits, "jaccard"))
    with pytest.raises(ValueError, match="Did you mean 'tanimoto'"):
        chunkdist.pairwise(bits, "tanimotto")


@pytest.mark.parametrize(("name", "value"), [("hellinger", -1), ("aitchison", 0)])
def test_compositions_refuse_values_that_are_no_shares(name, value):
    df = table(np.abs(X))
    df.iloc[5, 1] = value
    with pytest.raises(ValueError, match="column 'f1', row 'row 00005'"):
        df.dist.pairwise(name)
