"""A call as it was made: its verb, inputs and options, checked as far as they can be alone."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.containers.keys import is_a_window
from chunkdist.containers.selection import Selection, as_list
from chunkdist.containers.types import Data, Keys, Names, PerFeature
from chunkdist.engine.schedules import Matrix, Schedule, Search
from chunkdist.kernels.definition import FittedMetric, Metric
from chunkdist.metrics import REGISTRY, lookup
from chunkdist.runtime.budget import memory_bytes, with_defaults
from chunkdist.storage.formats import Suffix
from chunkdist.storage.location import PathLike, StorageOptions

if TYPE_CHECKING:
    from chunkdist.space.inputs import Corpus
    from chunkdist.space.job import Job

Result = TypeVar("Result")
Between = Literal["rows", "columns"]
NanPolicy = Literal["propagate", "omit", "raise"]
Chunks = int | Literal["auto"] | None
Size = int | str | None
Shrinkage = float | Literal["oas"] | None
OWN_FLAGS = ("absolute", "p_values", "explain")
KEY_ROLES = ("by", "exclude", "labels", "weights")
PARAMETER_OWNERS = {
    "p": "minkowski",
    "w": "euclidean",
    "V": "seuclidean",
    "VI": "mahalanobis",
    "shrinkage": "mahalanobis",
}


@dataclass(frozen=True)
class Verb(Generic[Result]):
    """What pass 1 needs to know of a verb, and the function that does the rest."""

    name: str
    schedule: type[Schedule]
    compute: "Callable[[Job], Result]"
    suffix: Suffix | None = None
    """Of ``out=``."""
    can_be_lazy: bool = False
    needs_distance: bool = False
    pairs_by_label: bool = False
    """Whether each row goes with the row of `other` that has its label."""
    learns_from_other: bool = False
    """Whether statistics come from `other` alone, so that no row of `data` affects another."""
    wants_moments: bool = False
    """Whatever the metric needs."""
    scores_against_fit: bool = False
    """Whether it compares no pairs, and measures each row against a centre and a covariance."""
    other_name: str = "other"
    leaves_out_of: str = "search for neighbours"
    """For a search's warning about rows with gaps."""
    default_metric: str = "euclidean"

    @property
    def is_search(self) -> bool:
        return self.schedule is Search

    @property
    def takes_windows(self) -> bool:
        return self.is_search and self.name != "silhouette"


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} is not allowed. Give a whole number from {least} up.")
    return int(value)


@dataclass(frozen=True, eq=False)
class Options:
    """Every keyword of every verb. `verbs.signatures` documents them."""

    k: int | None = None
    threshold: float | None = None
    alpha: float | None = None
    robust: bool = False
    explain: bool = False
    min_samples: int | None = None
    by: "Keys" = None
    exclude: "Keys" = None
    labels: "Keys" = None
    weights: "Keys" = None
    absolute: bool = False
    p_values: bool = False
    out: PathLike | None = None
    columns: Names = None
    label: Hashable = None
    other_label: Hashable = None
    numeric_only: bool = False
    between: Between = "rows"
    dim: Names = None
    nan_policy: NanPolicy | None = None
    min_periods: int | None = None
    dtype: DTypeLike | None = None
    chunks: Chunks = None
    memory: Size = None
    scratch: PathLike | None = None
    storage_options: StorageOptions = None
    progress: bool | None = None
    overwrite: bool = False
    p: float | None = None
    w: "PerFeature | None" = None
    V: "PerFeature | None" = None
    VI: "PerFeature | None" = None
    shrinkage: Shrinkage = None

    def __post_init__(self) -> None:
        choices = {
            "between": ("rows", "columns"),
            "nan_policy": ("propagate", "omit", "raise", None),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name}={getattr(self, name)!r} must be one of {allowed[:3]}.")
        for name in (*OWN_FLAGS, "robust", "numeric_only", "progress", "overwrite"):
            value = getattr(self, name)  # Any text would count as True, also "no".
            if (
                value is not None
                and (name, value) != ("progress", "slow")
                and not (isinstance(value, Integral | np.bool_) and value in (0, 1))
            ):
                raise TypeError(f"{name}={value!r} is not allowed. Give True or False.")
        if self.dtype is not None and np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype={self.dtype!r} is not supported. Use 'float32' or 'float64'.")
        if self.chunks not in (None, "auto"):
            whole_number("chunks", self.chunks)
        if self.min_periods is not None:
            whole_number("min_periods", self.min_periods, 0)
        for name in ("k", "min_samples"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        if self.threshold is not None:
            value = np.asarray(self.threshold)
            if value.ndim or value.dtype.kind not in "iuf" or np.isnan(value):
                raise ValueError(f"threshold={self.threshold!r} is not allowed. Give a number.")
            object.__setattr__(self, "threshold", float(value))
        if self.alpha is not None and not (isinstance(self.alpha, Real) and 0 < self.alpha < 1):
            raise ValueError(
                f"alpha={self.alpha!r} is not allowed. Give a probability between 0 and 1."
            )

    @property
    def block_rows(self) -> int | None:
        return None if self.chunks is None or self.chunks == "auto" else int(self.chunks)

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else memory_bytes(self.memory)

    @property
    def metric_parameters(self) -> dict[str, Any]:
        """Those that were given."""
        return {
            name: getattr(self, name)
            for name in PARAMETER_OWNERS
            if getattr(self, name) is not None
        }

    @property
    def keys(self) -> dict[str, Any]:
        """The options that say something about each row, as far as they were given."""
        return {role: getattr(self, role) for role in KEY_ROLES if getattr(self, role) is not None}

    @property
    def own_arguments(self) -> dict[str, float]:
        """Those of the verb's own that were given."""
        given = {"k": self.k, "threshold": self.threshold, "min_samples": self.min_samples}
        given |= {name: True for name in OWN_FLAGS if getattr(self, name)}
        if self.alpha is not None:
            given |= {"alpha": float(self.alpha), "robust": bool(self.robust)}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, eq=False)
class Request(Generic[Result]):
    verb: Verb[Result]
    data: Data
    other: "Data | None"
    metric: Metric
    """The definition alone."""
    fitted: FittedMetric | None
    """If the metric came from `fit`."""
    options: Options
    counts_gaps: bool = False
    """Whether the caller wants them counted, even if the job has no need of that."""
    corpus: "Corpus | None" = None
    """An index's, which stands for `other` and has been read already."""

    @classmethod
    def of(cls, verb: Verb[Result], arguments: Mapping[str, Any]) -> "Request[Result]":
        """From the verb's arguments by name."""
        for name in ("k", "threshold"):
            if isinstance(misplaced := arguments.get(name), str) and misplaced in REGISTRY:
                raise ValueError(
                    f"{name}={misplaced!r} is not allowed. Give a number, and then the metric."
                )
        given = lookup(arguments.get("metric", verb.default_metric))
        fitted = given if isinstance(given, FittedMetric) else None
        names = {each.name for each in fields(Options)} & arguments.keys()
        options = Options(**with_defaults({name: arguments[name] for name in names}))
        if options.nan_policy is None:
            options = replace(options, nan_policy=fitted.nan_policy if fitted else "propagate")
        request = cls(
            verb,
            arguments["data"],
            arguments.get(verb.other_name),
            given.for_a_call(),
            fitted,
            options,
        )
        request._check()
        return request

    def _check(self) -> None:
        metric, options, takes = self.metric, self.options, self.metric.family.parameters
        if self.verb.needs_distance and metric.similarity:
            twin = getattr(metric, "distance_twin", None)
            raise ValueError(
                f"{self.verb.name} needs a distance, and {metric.name} is a similarity. Use "
                f"{repr(twin) if twin else 'a distance'}."
            )
        for name in options.metric_parameters.keys() - takes:
            raise TypeError(
                f"{metric.name} has no parameter {name}= (it takes "
                f"{' and '.join(f'{each}=' for each in takes) or 'none'}). Leave it out, or use a "
                f"metric that has, such as {PARAMETER_OWNERS[name]!r}."
            )
        if options.shrinkage is not None and (options.VI is not None or options.robust):
            raise ValueError(
                "shrinkage= is for the plain covariance of the data. Leave out VI= and robust=."
            )
        has_covariance = metric.family.statistics == "covariance" or self.verb.scores_against_fit
        if options.robust and (not has_covariance or options.VI is not None or self.fitted):
            raise ValueError(
                "robust=True estimates a covariance. Use it with 'mahalanobis', without VI=."
            )
        if options.nan_policy == "omit" and not self.can_omit:
            raise ValueError(
                f"{metric.name} needs every feature of a row, so nan_policy='omit' does not apply. "
                "Use 'propagate', or fill the gaps first."
            )
        if options.min_periods is not None and not self.omits:
            raise ValueError("min_periods= applies only with nan_policy='omit'. Add that too.")
        sides = options.by if isinstance(options.by, tuple) else [options.by]
        sizes = [size for side in sides if isinstance(side, Mapping) for size in side.values()]
        if any(map(is_a_window, sizes)) and not self.verb.takes_windows:
            raise ValueError(
                f"{self.verb.name} works on whole groups, so its by= takes no windows. Bin that "
                "column first, as with pandas.cut."
            )
        if options.other_label is not None and self.other is None:
            raise ValueError("other_label= names a column of other=. Give that too, or use label=.")
        if options.absolute and not metric.similarity:
            raise ValueError(
                f"absolute=True is for a similarity, and {metric.name} is a distance, which is "
                "never negative. Use a metric such as 'pearson' or 'cosine_similarity'."
            )
        is_correlation = metric.family.undefined_rows == "constant"
        is_weighted = options.w is not None or (self.fitted and self.fitted.settings.w is not None)
        if options.p_values and (not is_correlation or is_weighted):
            raise ValueError(
                f"{metric.name}{' with w=' * is_correlation} has no p-values. Use p_values=True "
                "with 'pearson', 'spearman' or their distances, and without weights."
            )

    @property
    def can_omit(self) -> bool:
        return self.metric.family.gaps != "propagate"

    @property
    def omits(self) -> bool:
        return self.options.nan_policy == "omit" or self.metric.family.gaps == "omit"

    @property
    def chosen_min_periods(self) -> int | None:
        """From this call, or from the fit."""
        given = self.options.min_periods
        return self.fitted.min_periods if given is None and self.fitted else given

    @property
    def selection(self) -> Selection:
        options = self.options
        loops = self.verb.schedule is Matrix and self.options.by is not None
        return Selection(
            columns=options.columns,
            label=options.label,
            numeric_only=options.numeric_only,
            between_columns=options.between == "columns",
            dim=options.dim,
            kinds=self.metric.family.columns,
            encoding=self.fitted.encoding if self.fitted else None,
            row_by_row=self.verb.pairs_by_label,
            omit=options.nan_policy == "omit",
            other_label=options.other_label,
            keys={} if loops else options.keys,
            leading_dims=as_list(options.by) if loops else [],
        )
