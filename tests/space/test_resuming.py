"""A stored job that was stopped while it searched takes up what it had finished."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from samples import normal

import chunkdist
from chunkdist.engine.loop import TileLoop

X, LABELS = normal(600, 3), np.arange(600) % 4
CALLS = {
    "clusters": lambda **options: chunkdist.clusters(X, 0.4, min_samples=3, **options),
    "clusters by group": lambda **options: chunkdist.clusters(X, 0.6, by=LABELS, **options),
    "silhouette": lambda **options: chunkdist.silhouette(X, LABELS, **options),
    "hdbscan": lambda **options: chunkdist.hdbscan(X, 5, **options),
    "kmedoids": lambda **options: chunkdist.kmedoids(X[:150], 2, **options),
    "deduplicate": lambda **options: chunkdist.deduplicate(X, 0.4, **options),
    "count_within": lambda **options: chunkdist.count_within(X, 0.4, by=LABELS, **options),
}


@pytest.fixture
def searches(monkeypatch):
    """The searches that tasks begin. Once there are `most` of them, the next is interrupted."""

    class Searches(list):
        most = np.inf

    begun, begin = Searches(), TileLoop.begin

    def counted(loop, x, y):
        if len(begun) >= begun.most:
            raise KeyboardInterrupt
        begun.append(x.positions)
        return begin(loop, x, y)

    monkeypatch.setattr(TileLoop, "begin", counted)
    with dask.config.set(num_workers=1):
        yield begun


@pytest.mark.parametrize("name", CALLS)
def test_a_stopped_verb_resumes(tmp_path, searches, name):
    call, options = CALLS[name], {"chunks": 50, "memory": "300kB"}
    expected = call(out=tmp_path / "whole.parquet", **options).compute()
    whole = len(searches)
    searches.clear()
    searches.most = whole * 3 // 4
    with pytest.raises(KeyboardInterrupt):
        call(out=tmp_path / "stopped.parquet", **options)
    searches.clear()
    searches.most = np.inf
    resumed = call(out=tmp_path / "stopped.parquet", **options).compute()
    assert 0 < len(searches) <= whole // 2
    assert_frame_equal(resumed, expected)
    assert_allclose(resumed.astype(float), pd.DataFrame(call()).astype(float))


def test_another_threshold_takes_up_nothing(tmp_path, searches):
    out, options = tmp_path / "c.parquet", {"chunks": 50, "min_samples": 3}
    searches.most = 15
    with pytest.raises(KeyboardInterrupt):
        chunkdist.clusters(X, 0.2, out=out, **options)
    searches.most = np.inf
    found = chunkdist.clusters(X, 0.4, out=out, overwrite=True, **options).compute()
    assert_allclose(found["cluster"], CALLS["clusters"]())
