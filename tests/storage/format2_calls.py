"""The calls whose results release 0.2.0 stored in `format2`."""

import numpy as np
import pandas as pd

import chunkdist

TABLE = pd.DataFrame(
    {"x": [0, 1, 5, 2, 9, 4.0], "y": [3, 1, 4, 1, 5, 9.0], "z": [2, 7, 1, 8, 2, 8.0]},
    pd.Index(list("abcdef"), name="id"),
)
KEYED = TABLE.assign(g=list("uvuvuv"), t=np.arange(6))
OWN = chunkdist.Metric("own", lambda u, v: np.log1p(np.abs(u - v)))
CALLS = {
    "matrix.zarr": lambda out: chunkdist.pairwise(TABLE, "mahalanobis", out=out),
    "nearest.parquet": lambda out: chunkdist.nearest(
        KEYED, 1, by="g", exclude={"t": 1}, threshold=20, out=out
    ),
    "within.parquet": lambda out: chunkdist.within(
        TABLE, 0.5, "pearson", absolute=True, p_values=True, out=out
    ),
    "counts.parquet": lambda out: chunkdist.count_within(TABLE, 4, OWN, out=out),
    "clusters.parquet": lambda out: chunkdist.clusters(TABLE, 5, out=out),
    "outliers.parquet": lambda out: chunkdist.outliers(TABLE, explain=True, out=out),
}
