"""What all pictures need: axes, limits, and labels as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkdist.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PIECE = 2**20  # Values of an in-memory result that are handled at once.
FARTHEST = 1e200  # matplotlib's scales overflow near the largest float.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$5 to $9" is not a formula.


def axes(ax: "Axes | None", layout: str = "constrained") -> "Axes":
    return ax or require("matplotlib.pyplot", "plot").subplots(layout=layout)[1]


def text_of(label: Any) -> str:
    if isinstance(label, tuple):
        return ", ".join(map(text_of, label))
    if isinstance(label, pd.Timestamp):
        return str(label).removesuffix(" 00:00:00")
    text = f"{label:.12g}" if isinstance(label, float) else " ".join(str(label).split())
    return text if len(text) <= 32 else f"{text[:20]}…{text[-11:]}"


def names_at(array: xr.DataArray, dims: Sequence[Any], positions: Any) -> list[str]:
    """Labels at these flat positions along `dims`. Lazy labels are read only there."""
    if not dims or not len(positions):
        return [""] * len(positions)
    parts = []
    for dim, at in zip(dims, np.unravel_index(positions, [array.sizes[dim] for dim in dims])):
        along = (
            [dim] if dim in array.coords else [k for k in array.coords if array[k].dims == (dim,)]
        )
        for values in [array[name].variable[at].to_numpy() for name in along] or [at]:
            # By way of text, or float32's 0.1 would show as 0.10000000149.
            values = values.astype(str).astype(float) if values.dtype == "f4" else values
            parts.append(pd.Index(values, tupleize_cols=False))
    return [text_of(label) for label in zip(*parts)]
