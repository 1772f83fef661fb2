"""Lazy results as dask objects, beside the settings of the user's process."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import normal, table
from scipy.spatial.distance import cdist

import chunkdist

X = normal(12, 3)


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


DF = table(X)


CLOSEST = np.argsort(cdist(X, X))[:, 1:3]


def test_concurrent_calls_leave_dasks_settings_alone(tmp_path):
    def call(number):
        DF.dist.within(1, chunks=6)
        return DF.dist.pairwise(out=tmp_path / f"{number}.zarr").values

    before = dask.config.get("dataframe.convert-string", None)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(call, range(12)):
            assert_allclose(result, cdist(X, X))
    assert dask.config.get("dataframe.convert-string", None) == before


def test_lazy_results_pickle():
    found = pickle.loads(pickle.dumps(chunkdist.nearest(da.from_array(X, 5), 2)))
    assert_array_equal(found.indices, CLOSEST)


def test_a_lazy_table_becomes_a_dask_array():
    df = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list("abc"))
    lazy, expected = dd.from_pandas(df, 3), df.dist.count_within(0.5)
    assert_allclose(lazy.dist.count_within(0.5).values.compute(), expected)
    both = lazy.assign(n=lazy.dist.count_within(0.5)).to_dask_array()
    assert_allclose(both.compute()[:, 3], expected)
    parts = dd.from_delayed(lazy.to_delayed(), df[:0], verify_meta=False)
    matrix = chunkdist.pairwise(df.to_numpy()[:2], other=parts, memory="8kB")
    assert_allclose(matrix.compute(), df[:2].dist.pairwise(other=df))
