"""A stored result is returned only to its own job, and always to that."""

import functools
import subprocess
import sys
import types

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import cuts, normal, partitioned, table
from stored import DF, blocks

import chunkdist
from chunkdist.space import fingerprint

SETTINGS = types.ModuleType("settings")


def in_a_module(u, v):
    return SETTINGS.scale * abs(u - v).sum()


class Capped:
    def __init__(self, cap):
        self.cap = cap

    def __call__(self, u, v):
        return min(abs(u - v).sum(), self.cap)

    def method(self, u, v):
        return self(u, v)


def scaled(by):
    return lambda u, v: by * abs(u[0] - v[0])


def excess(**options):
    return chunkdist.Metric("excess", lambda u, v: np.maximum(u - v, 0), **options)


# Caps this high change one pair or none, which no sample would show.
EDITS = {
    "closure": lambda n: scaled(n + 2),
    "object": lambda n: Capped(100 + n),
    "method": lambda n: Capped(100 + n).method,
    "partial": lambda n: functools.partial(lambda cap, u, v: min(abs(u - v).sum(), cap), 100 + n),
    "symmetric": lambda n: excess(symmetric=bool(n)),
    "similarity": lambda n: excess(similarity=bool(n)),
    "finish": lambda n: excess(finish=[np.sqrt, np.square][n]),
    "fitted": lambda n: chunkdist.fit(DF * (1 + n), "seuclidean"),
}


@pytest.mark.parametrize("make", EDITS.values(), ids=EDITS)
def test_an_edited_metric_is_another_job(tmp_path, make):
    for _ in range(2):
        DF.dist.nearest(1, make(0), out=tmp_path / "n.parquet")
    with pytest.raises(FileExistsError):
        DF.dist.nearest(1, make(1), out=tmp_path / "n.parquet")


@pytest.mark.parametrize("metric", [in_a_module, excess(finish=lambda t: t * SETTINGS.scale)])
def test_code_that_cannot_be_hashed_is_known_by_its_values(tmp_path, metric):
    mostly_gaps = DF.mask(np.arange(60)[:, None] + np.zeros(3) > 4)
    SETTINGS.scale = 1
    first = mostly_gaps.dist.pairwise(metric, out=tmp_path / "d.zarr").values
    dd.from_pandas(mostly_gaps, npartitions=3).dist.pairwise(metric, out=tmp_path / "d.zarr")
    SETTINGS.scale = 1.001
    with pytest.raises(FileExistsError):
        mostly_gaps.dist.pairwise(metric, out=tmp_path / "d.zarr")
    second = mostly_gaps.dist.pairwise(metric, out=tmp_path / "d.zarr", overwrite=True)
    np.testing.assert_allclose(second, first * 1.001)


def test_an_unchanged_script_is_the_same_job(tmp_path):
    script = """if True:
        import chunkdist, dask.dataframe as dd, logging, numpy as np, pandas as pd, threading
        LOG, LOCK = logging.getLogger("mine"), threading.Lock()
        class Gap:
            def __init__(self): self.kinds, self.lock = {"a", "b", "c"}, threading.Lock()
            def __call__(self, u, v):
                with LOCK: LOG.debug("a pair")
                return abs(u - v).sum()
        df = dd.from_pandas(pd.DataFrame(np.eye(9)).add_prefix("c"), npartitions=3)
        df.shuffle("c0").dist.pairwise(Gap(), out="d.zarr")
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    before = blocks(tmp_path / "d.zarr")
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert blocks(tmp_path / "d.zarr") == before


def test_rows_in_a_pattern_that_defeats_polynomial_hashes(tmp_path):
    thue_morse = np.bitwise_count(np.arange(4096))[:, None] % 2
    chunkdist.nearest(thue_morse, 1, out=tmp_path / "n.parquet")
    with pytest.raises(FileExistsError):
        chunkdist.nearest(1 - thue_morse, 1, out=tmp_path / "n.parquet")


def test_the_same_table_sorted_another_way(tmp_path):
    df = dd.from_pandas(DF, npartitions=4)
    for _ in range(2):
        df.sort_values("f0").dist.pairwise(out=tmp_path / "d.zarr")
    with pytest.raises(FileExistsError):
        df.sort_values("f1").dist.pairwise(out=tmp_path / "d.zarr")


def test_labels_with_equal_bits(tmp_path):
    DF.set_axis(np.arange(60) * 2).dist.pairwise(out=tmp_path / "d.zarr")
    with pytest.raises(FileExistsError):
        DF.set_axis(pd.to_datetime(np.arange(60) * 2)).dist.pairwise(out=tmp_path / "d.zarr")


@settings(max_examples=12)
@given(st.data(), st.sampled_from([3, 20]), st.booleans())
def test_chunks_do_not_count_and_every_cell_does(tmp_path_factory, data, features, is_frame):
    x, out = normal(40, features), tmp_path_factory.mktemp("out") / "n.parquet"

    def run(values):
        rows = data.draw(cuts(40))
        own = (
            partitioned(table(values), rows)
            if is_frame
            else da.from_array(values, (rows, data.draw(cuts(features))))
        )
        chunkdist.nearest(
            own, 1, other=x[:2], out=out, memory=data.draw(st.sampled_from(["2kB", "1GB"]))
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprint, "RUN_CELLS", 8)
        patch.setattr(fingerprint, "RUN_LABELS", 4)
        run(x)
        run(x)
        changed = x.copy()
        changed[data.draw(st.integers(0, 39)), data.draw(st.integers(0, features - 1))] += 1e-9
        with pytest.raises(FileExistsError):
            run(changed)


def test_a_replaced_result_shares_no_keys_and_its_old_handle_fails(job):
    old = job.run(DF * DF, job.out)
    new = job.run(DF, job.out, overwrite=True)
    assert {*old.__dask_graph__()}.isdisjoint(new.__dask_graph__())
    with pytest.raises(OSError, match="was replaced"):
        old.compute()


SCALE = 1


def test_jobs_that_differ_only_in_row_order_or_a_global(tmp_path, monkeypatch):
    df = dd.from_pandas(DF, npartitions=3)
    df.sort_values("f0").reset_index(drop=True).dist.pairwise(out=tmp_path / "d.zarr")
    with pytest.raises(FileExistsError):
        df.sort_values("f1").reset_index(drop=True).dist.pairwise(out=tmp_path / "d.zarr")

    def scaled(u, v):
        return sum(SCALE * abs(a - b) for a, b in zip(u, v))

    DF.dist.pairwise(scaled, out=tmp_path / "f.zarr")
    monkeypatch.setitem(globals(), "SCALE", 2)
    with pytest.raises(FileExistsError):
        DF.dist.pairwise(scaled, out=tmp_path / "f.zarr")
