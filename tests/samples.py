"""Inputs, containers and Hypothesis strategies that tests share."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import strategies as st

from chunkdist.metrics import REGISTRY

NAMES = sorted({metric.name for metric in REGISTRY.values()})


def normal(rows, features, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, features))


def suited(x, name):
    """The same data, moved into the metric's domain."""
    if name == "haversine":
        return np.c_[np.fmod(x[:, 0], 90), np.fmod(x[:, -1], 360)]
    if name == "aitchison":
        return np.where(x == 0, 1, np.abs(x)).astype(x.dtype)
    return np.abs(x) if name in ("jensenshannon", "hellinger") else x


def table(x):
    index = pd.Index([f"row {n:05}" for n in range(len(x))], name="id")
    return pd.DataFrame(x, index, [f"f{n}" for n in range(x.shape[1])], copy=True)


@st.composite
def cuts(draw, length):
    """Ragged chunk sizes, some of them zero."""
    edges = sorted(draw(st.lists(st.integers(0, length), max_size=4)))
    return tuple(np.diff([0, *edges, length]).tolist())


def partitioned(frame, sizes):
    parts = [frame.iloc[stop - size : stop] for size, stop in zip(sizes, np.cumsum(sizes))]
    return dd.from_map(lambda n: parts[n], range(len(parts)), meta=frame.iloc[:0])


@st.composite
def chunked(draw, x):
    """`x` in some container, cut some way."""
    rows, features = draw(cuts(len(x))), draw(cuts(x.shape[1]))
    kind = draw(st.sampled_from(["numpy", "pandas", "dask", "frame", "xarray"]))
    if kind in ("numpy", "pandas"):
        return x if kind == "numpy" else table(x)
    if kind == "frame":
        return partitioned(table(x), rows)
    array = da.from_array(x, (rows, features))
    return array if kind == "dask" else xr.DataArray(array, dims=("site", "band"))


# Small budgets force staging, streaming and many tiles on small data.
plans = st.fixed_dictionaries(
    {},
    optional={"memory": st.sampled_from(["4kB", "300kB"]), "chunks": st.integers(5, 40)},
)


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


def values(result):
    return np.asarray(computed(result))


LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
