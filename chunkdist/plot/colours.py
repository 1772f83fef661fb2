"""Which colours a matrix gets, and the values at their ends."""

from typing import NamedTuple

import numpy as np
import xarray as xr

KINDS = ("distance", "similarity")
FENCE = 3  # Tukey's: a value is far out if it is this many interquartile ranges past the quartile.


def kind_by_diagonal(array: xr.DataArray) -> str | None:
    """Rows are at distance 0 from themselves, and only a similarity is symmetric without that."""
    if array.ndim != 2 or array.shape[0] != array.shape[1]:
        return None
    corner = array.variable[:64, :64].to_numpy().astype(float)
    diagonal = corner.diagonal()[np.isfinite(corner.diagonal())]
    if not diagonal.any():
        return "distance" if diagonal.size else None
    is_symmetric = len(corner) > 1 and np.allclose(corner, corner.T, atol=0, equal_nan=True)
    return "similarity" if is_symmetric or np.allclose(diagonal, 1) else None


def _top_of_the_bulk(values: np.ndarray) -> float:
    """The largest value, unless far-out ones would take over half of the colours."""
    low, high = np.quantile(values, [0.25, 0.75])
    bulk = values[values - high <= FENCE * (high - low)].max()
    is_washed_out = high > low and values.max() - bulk > bulk - values.min()
    return bulk if is_washed_out else values.max()


class Scale(NamedTuple):
    cmap: str
    vmin: float | None = None
    vmax: float | None = None

    @classmethod
    def of(cls, image: np.ndarray, kind: str | None) -> "Scale":
        # A diagonal would leave only a sliver of the colours to all other pairs.
        pairs = image[np.eye(len(image)) == 0] if len(image) == image.shape[1] else image
        pairs = pairs[np.isfinite(pairs)]
        if kind != "similarity":
            varies = pairs.size and np.ptp(pairs) > 0
            return cls("viridis", *((pairs.min(), _top_of_the_bulk(pairs)) if varies else ()))
        most = np.abs(image).max(initial=0, where=np.isfinite(image))
        if most == 0 or 0.1 <= most <= 1 + 1e-6:
            top = 1.0
        else:  # A dot product has any range.
            top = _top_of_the_bulk(np.abs(pairs)) if pairs.any() else most
        return cls("RdBu_r", -top, top) if (image < 0).any() else cls("Reds", 0, top)


def overflow(image: np.ndarray, vmin: float, vmax: float) -> str:
    """The ends of the colour bar that get an arrow. A diagonal's zeros need none."""
    finite = image[np.isfinite(image)]
    slack = 1e-6 * (vmax - vmin)
    is_below, is_above = (finite[finite != 0] < vmin - slack).any(), (finite > vmax + slack).any()
    return ("neither", "min", "max", "both")[is_below + 2 * is_above]
