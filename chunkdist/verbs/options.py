"""The options that verbs share, with their types and documentation; and `verb`, which adds them."""

import inspect
import re
from collections.abc import Callable, Hashable
from difflib import get_close_matches
from functools import wraps
from typing import Literal, TypedDict, TypeVar, cast, get_args

from numpy.typing import DTypeLike

from chunkdist.containers.types import Keys, Names, PerFeature
from chunkdist.runtime.tasks import verb_name
from chunkdist.space.request import Chunks, NanPolicy, Request, flag
from chunkdist.storage.location import PathLike, StorageOptions

F = TypeVar("F", bound=Callable[..., object])

SHARED = """
data : DataFrame, DataArray, Dataset, Arrow table, or 2-D array, dense or sparse
    In memory, or chunked (dask, Zarr) for a lazy result.
metric : str, callable or Metric
    A name such as ``'cosine'``, a function ``f(u, v)``, or a `Metric`.
other : like data, optional
    A second data set, or one sample, aligned to `data` by feature name.
by : name, list of names, dict, or one key a row, optional
    Pair only rows that have the same key; with ``{'age': 5}``, that are this close in it. With
    `other`, a tuple of two gives each side its own.
exclude : like `by`, or dict, optional
    Never pair rows that have the same key; with ``{'time': '30D'}``, nor those this close in it.
absolute : bool
    Rank and compare a similarity by its absolute value. It is reported with its sign.
p_values : bool
    For Pearson, Spearman and Kendall metrics, add the two-sided ``p_value``.
other_label : hashable, or one label a row, optional
    What names the rows of `other`, if it is not the column `label`.
include : name or list of names, optional
    Columns of the corpus to put beside each pair. They are features only if `columns` lists them.
out : path or URL, optional
    Compute now and store the result there. The same call again resumes.
columns : list, optional
    The feature columns. A column of equal-length lists is that many features.
label : hashable, or one label a row, optional
    What to name rows by, in place of the index. An array with labels gives a DataFrame's results.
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
    By default, bars are shown for long work in a terminal or notebook. Elsewhere, True logs lines.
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
packed : bool, optional
    For ``'hamming'`` and the boolean metrics, read each integer as its bits.
"""
DOCS = {entry.split()[0]: entry for entry in re.split(r"\n(?=\S)", SHARED.strip())}
DEFAULTS = {"numeric_only": False, "between": "rows", "overwrite": False}
ELSEWHERE = {
    "y": "other", "Y": "other", "XB": "other", "axis": "between", "n_neighbors": "k",
    "radius": "threshold", "eps": "threshold", "method": "metric",
    "n_clusters": "k", "random_state": "seed", "weights": "vote",
}  # fmt: skip
"""What scipy, scikit-learn and pandas call our options."""


class Reading(TypedDict, total=False):
    """The options of every verb."""

    columns: Names
    label: Hashable
    numeric_only: bool
    between: Literal["rows", "columns"]
    dim: Names
    nan_policy: NanPolicy | None
    dtype: DTypeLike | None
    memory: int | str | None
    scratch: PathLike | None
    storage_options: StorageOptions
    progress: bool | None


class Measuring(Reading, total=False):
    """The options of a verb that takes a metric."""

    min_periods: int | None
    p: float | None
    w: "PerFeature | None"
    V: "PerFeature | None"
    VI: "PerFeature | None"
    shrinkage: float | Literal["oas"] | None
    packed: bool | None


class Pairing(Measuring, total=False):
    """The options of a verb that takes a metric and `other`."""

    other_label: Hashable


class Grouping(TypedDict, total=False):
    """The option of a verb that can work group by group."""

    by: "Keys"


class Searching(Pairing, Grouping, total=False):
    """The options of a search of `other`."""

    exclude: "Keys"


class Including(TypedDict, total=False):
    """The option of a verb that gives an edge table."""

    include: Names


class Chunked(TypedDict, total=False):
    """The option of a verb that works in blocks."""

    chunks: Chunks


class Storing(Chunked, total=False):
    """The options of a verb whose result can be lazy or stored."""

    out: PathLike | None
    overwrite: bool


def verb(function: F) -> F:
    """Make a public verb of a function that ends in ``**options: Unpack[SomeOptions]``.

    Those are spelt out in its signature, and documented where its docstring has ``{shared}``.
    """
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    types = get_args(rest.annotation)[0].__annotations__
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=DEFAULTS.get(name),
            annotation=getattr(types[name], "__forward_arg__", types[name]),
        )
        for name in DOCS
        if name in types
    ]
    names = [each.name for each in own + shared]
    described = re.findall(r"^\s*(\w+) : ", function.__doc__ or "", re.MULTILINE)
    entries = "\n".join(DOCS[name] for name in names if name in DOCS and name not in described)
    function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{shared}", entries)

    @wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        for unknown in keywords.keys() - names:
            meant = ELSEWHERE.get(unknown, unknown.lower())
            close = [name for name in names if name.lower() == meant]
            close = close or get_close_matches(unknown, names, 1)
            hint = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(names)}."
            raise TypeError(f"{function.__name__}() has no option {unknown!r}. {hint}")
        outer = verb_name.set(function.__name__)
        try:
            return function(*arguments, **keywords)
        finally:
            verb_name.reset(outer)

    checked.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    return cast(F, checked)


def absolute_flag(request: Request, value: object) -> bool:
    """The value of ``absolute=``, which only a similarity can have."""
    if flag("absolute", value) and not request.metric.similarity:
        raise ValueError(
            f"absolute=True is for a similarity, and {request.metric.name} is a distance, which is "
            "never negative. Use a metric such as 'pearson' or 'cosine_similarity'."
        )
    return bool(value)


def p_values_flag(request: Request, value: object) -> bool:
    """The value of ``p_values=``, which only a correlation without weights can have."""
    is_correlation, fit = request.metric.family.p_values is not None, request.fit
    is_weighted = "w" in request.metric_parameters or (fit and fit.settings.w is not None)
    if flag("p_values", value) and (not is_correlation or is_weighted):
        raise ValueError(
            f"{request.metric.name}{' with w=' if is_correlation else ''} has no p-values. Use "
            "p_values=True with 'pearson', 'spearman', 'kendall' or their distances, without w=."
        )
    return bool(value)
