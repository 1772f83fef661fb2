"""The keywords that verbs share: their documentation, their types, and slips in their names."""

import inspect
import re
from collections.abc import Callable, Hashable
from difflib import get_close_matches
from functools import wraps
from typing import TypedDict, TypeVar, cast

from numpy.typing import DTypeLike

from chunkdist.containers.types import Keys, Names, PerFeature
from chunkdist.space.request import Between, NanPolicy, Shrinkage, Size
from chunkdist.storage.location import PathLike, StorageOptions

F = TypeVar("F", bound=Callable[..., object])

SHARED = """
data : DataFrame, DataArray, Dataset, Arrow table, or 2-D array, dense or sparse
    In memory, or chunked (dask, Zarr) for a lazy result.
metric : str, callable or Metric
    A name such as ``'cosine'``, a function ``f(u, v)``, or a `Metric`.
other : like data, optional
    A second data set, or one sample, aligned to `data` by feature name.
by : name, list of names, or one key a row, optional
    Pair only rows that have the same key. With `other`, a tuple of two gives each side its own.
exclude : like `by`, or dict, optional
    Never pair rows that have the same key; with ``{'time': '30D'}``, nor those this close in it.
absolute : bool
    Rank and compare a similarity by its absolute value. It is reported with its sign.
p_values : bool
    For Pearson and Spearman metrics, add the two-sided ``p_value`` from Student's t.
other_label : hashable, optional
    The column that names the rows of `other`, if it is not `label`.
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
nan_policy : {'propagate', 'omit', 'raise'}, optional
    A missing cell makes its row's pairs NaN, is skipped pair by pair, or is refused. The default
    is ``'propagate'``, or what the metric was fitted with.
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
    Replace the chunkdist result at `out`, even if it is this job's.
p : float, optional
    The order of ``'minkowski'``, from 1 to infinity.
w : array_like, dict, Series or DataArray, optional
    A weight for each feature.
V : array_like, dict, Series or DataArray, optional
    The variances for ``'seuclidean'``.
VI : array_like or DataFrame, optional
    The inverse covariance for ``'mahalanobis'``.
shrinkage : float or 'oas', optional
    For ``'mahalanobis'``, how far to shrink the correlations to zero, from 0 to 1.
"""
DOCS = {entry.split()[0]: entry for entry in re.split(r"\n(?=\S)", SHARED.strip())}


class DataKeywords(TypedDict, total=False):
    """For overloads, which spell out only the keywords that decide the type of the result."""

    columns: Names
    label: Hashable
    numeric_only: bool
    between: Between
    dim: Names
    nan_policy: NanPolicy | None
    dtype: DTypeLike | None
    memory: Size
    scratch: PathLike | None
    storage_options: StorageOptions
    progress: bool | None


class MetricKeywords(DataKeywords, total=False):
    min_periods: int | None
    p: float | None
    w: "PerFeature | None"
    V: "PerFeature | None"
    VI: "PerFeature | None"
    shrinkage: Shrinkage


class PairKeywords(MetricKeywords, total=False):
    other_label: Hashable


class SearchKeywords(PairKeywords, total=False):
    by: "Keys"
    exclude: "Keys"
    absolute: bool


class EdgeKeywords(SearchKeywords, total=False):
    p_values: bool


class NearestKeywords(EdgeKeywords, total=False):
    threshold: float | None


class MatrixKeywords(PairKeywords, total=False):
    by: Names


class OutlierKeywords(DataKeywords, total=False):
    by: "Keys"
    explain: bool
    alpha: float
    robust: bool


ELSEWHERE = {
    "y": "other", "Y": "other", "XB": "other", "axis": "between", "n_neighbors": "k",
    "radius": "threshold", "eps": "threshold", "method": "metric",
}  # fmt: skip
"""What scipy, scikit-learn and pandas call our options."""


def documented(function: F) -> F:
    """Document the shared parameters where ``{shared}`` stands, and catch misspelt ones."""
    names = list(inspect.signature(function).parameters)
    own = re.findall(r"^\s*(\w+) : ", function.__doc__ or "", re.MULTILINE)
    entries = "\n".join(DOCS[name] for name in names if name in DOCS and name not in own)
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{shared}", entries)

    @wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        for unknown in keywords.keys() - names:
            meant = ELSEWHERE.get(unknown, unknown.lower())
            close = [name for name in names if name.lower() == meant]
            close = close or get_close_matches(unknown, names, 1)
            hint = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(names)}."
            raise TypeError(f"{function.__name__}() has no option {unknown!r}. {hint}")
        return function(*arguments, **keywords)

    return cast(F, checked)
