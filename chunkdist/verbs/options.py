"""The keyword options that the verbs share: their checks and their documentation."""

import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import wraps
from numbers import Integral
from typing import Any, Literal, ParamSpec, TypeVar

import numpy as np

from chunkdist.metrics import Metric

MetricLike = str | Metric | Callable[[np.ndarray, np.ndarray], float]
Between = Literal["rows", "columns"]
NanPolicy = Literal["propagate", "omit", "raise"]
Path = str | os.PathLike[str]
Chunks = int | Literal["auto"] | None
Size = int | str | None
P = ParamSpec("P")
R = TypeVar("R")

SHARED = """
data : DataFrame, DataArray, Dataset or 2-D array
    In memory, or chunked (dask, Zarr) for a lazy result.
metric : str, callable or Metric
    A name such as ``'cosine'``, a function ``f(u, v)``, or a `Metric`.
other : like data, optional
    A second data set, or one sample, aligned to `data` by feature name.
out : path or URL, optional
    Compute now and store the result there. The same call again resumes.
columns : list, optional
    The feature columns. A column of equal-length lists is that many features.
label : hashable, optional
    A column to name rows by, in place of the index.
numeric_only : bool
    Leave out columns that are not numbers, instead of refusing them.
between : {'rows', 'columns'}
    What to compare.
dim : str or list of str, optional
    xarray's feature dimensions; by default the last of a 2-D array.
nan_policy : {'propagate', 'omit', 'raise'}
    A missing cell makes its row's pairs NaN, is skipped pair by pair, or is refused.
min_periods : int, optional
    With ``'omit'``, the fewest features that a pair must share.
dtype : {float32, float64}, optional
    Of the result; by default float32 only if every feature is.
chunks : int or 'auto', optional
    Rows in a block. Makes the result for in-memory input lazy.
memory : str or int, optional
    Working memory for this process or each worker, such as ``'2GB'``.
scratch : path or URL, optional
    Where large input is staged; by default beside `out`, or a temporary folder.
storage_options : dict, optional
    fsspec's options for URLs.
progress : bool, optional
    By default, bars are shown for long work in a terminal or notebook.
overwrite : bool
    Replace another chunkdist result at `out`.
p : float, optional
    The order of ``'minkowski'``, from 1 to infinity.
w : array_like, dict, Series or DataArray, optional
    A weight for each feature.
V : array_like, dict, Series or DataArray, optional
    The variances for ``'seuclidean'``.
VI : array_like or DataFrame, optional
    The inverse covariance for ``'mahalanobis'``.
"""
DOCS = {entry.split()[0]: entry for entry in re.split(r"\n(?=\S)", SHARED.strip())}


def verb(function: Callable[P, R]) -> Callable[P, R]:
    """Document the shared parameters where ``{shared}`` stands, and catch misspelt ones."""
    names = list(inspect.signature(function).parameters)
    entries = [DOCS[name] for name in names if name in DOCS]
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace(
        "{shared}", "\n".join(entries)
    )

    @wraps(function)
    def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
        for unknown in keywords.keys() - names:
            close = get_close_matches(unknown, names, 1) or [
                n for n in names if n.lower() == unknown.lower()
            ]
            hint = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(names)}."
            raise TypeError(f"{function.__name__}() has no option {unknown!r}. {hint}")
        return function(*arguments, **keywords)

    return checked


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} is not allowed. Give a whole number from {least} up.")
    return int(value)


@dataclass(frozen=True, eq=False)
class Options:
    out: Path | None = None
    columns: Any = None
    label: Any = None
    numeric_only: bool = False
    between: Between = "rows"
    dim: Any = None
    nan_policy: NanPolicy = "propagate"
    min_periods: int | None = None
    dtype: Any = None
    chunks: Chunks = None
    memory: Size = None
    scratch: Path | None = None
    storage_options: dict[str, Any] | None = None
    progress: bool | None = None
    overwrite: bool = False
    p: float | None = None
    w: Any = None
    V: Any = None
    VI: Any = None

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "Options":
        """The options among a verb's ``locals()``."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    def __post_init__(self) -> None:
        choices = {"between": ("rows", "columns"), "nan_policy": ("propagate", "omit", "raise")}
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name}={getattr(self, name)!r} must be one of {allowed}.")
        if self.dtype is not None and np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype={self.dtype!r} is not supported. Use 'float32' or 'float64'.")
        if self.chunks not in (None, "auto"):
            whole_number("chunks", self.chunks)
        if self.min_periods is not None:
            whole_number("min_periods", self.min_periods, 0)

    @property
    def rows(self) -> int | None:
        """The block size, if one was given."""
        return None if self.chunks is None or self.chunks == "auto" else int(self.chunks)

    def parameters(self, metric: Metric) -> dict[str, Any]:
        """Those that were given, once it is clear that they and `nan_policy` suit the metric."""
        given = {n: getattr(self, n) for n in ("p", "w", "V", "VI") if getattr(self, n) is not None}
        for name in given.keys() - metric.parameters:
            takes = " and ".join(f"{each}=" for each in metric.parameters) or "none"
            owner = {"p": "minkowski", "w": "euclidean", "V": "seuclidean", "VI": "mahalanobis"}[
                name
            ]
            raise TypeError(
                f"{metric.name} has no parameter {name}= (it takes {takes}). Leave it out, or use "
                f"a metric that has, such as {owner!r}."
            )
        if self.nan_policy == "omit" and metric.gaps == "propagate":
            raise ValueError(
                f"{metric.name} needs every feature of a row, so nan_policy='omit' does not apply. "
                "Use 'propagate', or fill the gaps first."
            )
        if self.min_periods is not None and self.periods(metric) is None:
            raise ValueError("min_periods= applies only with nan_policy='omit'. Add that too.")
        return given

    def periods(self, metric: Metric) -> int | None:
        omits = self.nan_policy == "omit" or metric.gaps == "omit"
        return int(self.min_periods or 1) if omits else None
