"""Two small stored jobs, one for each format, and ways to look at their files."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from samples import normal, table
from scipy.spatial.distance import pdist, squareform

import chunkdist

DF = table(normal(60, 3))
MAHALANOBIS = pd.DataFrame(squareform(pdist(DF, "mahalanobis")), DF.index, DF.index)


def run_matrix(data, out, **options):
    return chunkdist.pairwise(data, "mahalanobis", out=out, **options)


def check_matrix(out, **options):
    check_matrix_values(xr.open_zarr(out, **options)["distance"])


def check_matrix_values(result):
    assert_allclose(result.to_pandas().loc[DF.index, DF.index], MAHALANOBIS, rtol=1e-10)


def run_edges(data, out, **options):
    return chunkdist.nearest(data, 1, "mahalanobis", out=out, **options)


def check_edges(out, **options):
    check_edge_values(pd.read_parquet(out, **options))


def check_edge_values(got):
    assert got["i"].tolist() == list(range(60))
    expected = MAHALANOBIS.mask(np.eye(60, dtype=bool)).idxmin()
    assert got.set_index("source")["target"].to_dict() == expected.to_dict()


def blocks(folder):
    """Each block's inode and time of writing, which show whether it was computed again."""
    paths = [*folder.glob("distance/c/*/[0-9]*"), *folder.glob("part-*")]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def assert_unreadable(job, **options):
    with pytest.raises((OSError, ValueError)):
        job.check(job.out, **options)


def interrupt(job, data, disk_fills, **options):
    disk_fills(4)
    with pytest.raises(OSError, match="No space"):
        job.run(data, job.out, chunks=10, **options)
    disk_fills(None)
