"""Integers that no float can tell apart stay distinct under `hamming`."""

import io

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from samples import table, values

import chunkdist
from chunkdist.cli import main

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
