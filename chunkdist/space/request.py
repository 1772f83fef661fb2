"""`Request`: a call as it was made, checked as far as it can be without reading any row."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from chunkdist.containers.features import Encoding
from chunkdist.containers.keys import is_a_window
from chunkdist.containers.selection import Selection, as_list
from chunkdist.engine.schedules import EachRow, Matrix, RowByRow, Schedule, Search
from chunkdist.kernels.kernel import Definition
from chunkdist.kernels.settings import Settings
from chunkdist.metrics import REGISTRY, MetricLike, lookup
from chunkdist.runtime.budget import memory_bytes, with_defaults
from chunkdist.runtime.progress import Progress
from chunkdist.runtime.tasks import verb_name
from chunkdist.space.inputs import Input
from chunkdist.storage.location import PathLike, StorageOptions

NanPolicy = Literal["propagate", "omit", "raise"]
Chunks = int | Literal["auto"] | None
PARAMETER_OWNERS = {
    "p": "minkowski",
    "w": "euclidean",
    "V": "seuclidean",
    "VI": "mahalanobis",
    "shrinkage": "mahalanobis",
    "packed": "hamming",
}
"""The parameters of metrics, each with a metric that takes it."""


def _not_allowed(name: str, value: object, wanted: str) -> ValueError:
    if isinstance(value, str) and value in REGISTRY:
        wanted = "a number, and then the metric"
    return ValueError(f"{name}={value!r} is not allowed. Give {wanted}.")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """The value of an argument that has to be a whole number."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise _not_allowed(name, value, f"a whole number from {least} up")
    return int(value)


def number(name: str, value: Any) -> float:
    """The value of an argument that has to be a number."""
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "iuf" or np.isnan(array):
        raise _not_allowed(name, value, "a number")
    return float(array)


def flag(name: str, value: Any) -> bool:
    """The value of an argument that has to be true or false. Any text would be true, also "no"."""
    if value is not None and not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise TypeError(f"{name}={value!r} is not allowed. Give True or False.")
    return bool(value)


def choice(name: str, value: Any, *allowed: str) -> Any:
    """The value of an argument that has to be one of some words."""
    if value not in allowed:
        raise ValueError(f"{name}={value!r} must be one of {allowed}.")
    return value


@dataclass(frozen=True)
class Needs:
    """What a verb asks of pass 1."""

    schedule: type[Schedule]
    """Which pairs it will ask for."""
    at_once: bool = False
    """Whether its result is in memory even for chunked input."""
    rounds: bool = False
    """Whether it searches more than once, so that what a search prepares should stay."""
    every_row: bool = False
    """Whether it has no place for a row that has no distances, so that such a row is refused."""
    tells_copies_apart: bool = False
    """Whether it gives equal rows unequal results."""
    robust: bool | None = None
    """For a verb that offers the choice, whether the covariance is the robust one."""


@dataclass(frozen=True)
class Resources:
    """The options that say where and with what a job runs. None of them changes a value."""

    chunks: Chunks = None
    memory: int | str | None = None
    scratch: PathLike | None = None
    storage_options: StorageOptions = None
    progress: Progress = None
    out: PathLike | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        flag("overwrite", self.overwrite)
        if self.progress != "slow":
            flag("progress", self.progress)
        if self.chunks not in (None, "auto"):
            whole_number("chunks", self.chunks)

    @property
    def block_rows(self) -> int | None:
        return None if self.chunks is None or self.chunks == "auto" else int(self.chunks)

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else memory_bytes(self.memory)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """All that was given or learnt for a metric by `chunkdist.fit`."""

    definition: Definition
    settings: Settings
    nan_policy: NanPolicy
    min_periods: int | None
    encoding: Encoding | None
    """How the data's columns became numbers, so that new data can follow."""


@dataclass(frozen=True, eq=False)
class Request:
    """The inputs and the shared options of a call. A verb's own parameters are not part of it."""

    verb: str
    needs: Needs
    data: Any
    other: Any
    selection: Selection
    resources: Resources
    metric: Definition
    fit: Fit | None
    metric_parameters: Mapping[str, Any]
    nan_policy: NanPolicy
    min_periods: int | None
    """The option of this call or of the fit, if either gave it."""
    dtype: DTypeLike | None
    labels: Sequence[Any] = (None, None)
    """For each input, its labels if they were given one by one."""
    names: tuple[str, str] = ("data", "other")
    """What messages call the inputs."""
    counts_gaps: bool = False
    """Whether the caller wants them counted, even if the job has no need of that."""
    may_be_packed: bool = True
    """Whether the caller did not say ``packed=False``."""

    @classmethod
    def of(
        cls,
        data: Any,
        other: Any,
        metric: MetricLike,
        needs: Needs,
        options: Mapping[str, Any],
        **keys: Any,
    ) -> "Request":
        """The request for a verb's arguments. `keys` are its own that are given as ``by=`` is."""
        looked_up = lookup(metric)
        fit = looked_up if isinstance(looked_up, Fit) else None
        definition = fit.definition if fit else looked_up.for_a_call()
        given = {
            name: each for name, each in with_defaults({**options}).items() if each is not None
        }
        if flag("packed", given.pop("packed", None)):
            given["packed"] = True
        labels = [
            given.pop(n) if _are_values(given.get(n)) else None for n in ("label", "other_label")
        ]
        nan_policy = given.get("nan_policy", fit.nan_policy if fit else "propagate")
        keys = {"by": given.get("by"), "exclude": given.get("exclude"), **keys}
        keys = {role: each for role, each in keys.items() if each is not None}
        if needs.schedule is not Search:
            _refuse_windows(keys.get("by"))
        leading_dims = as_list(keys.pop("by", [])) if needs.schedule is Matrix else []
        between = choice("between", given.get("between", "rows"), "rows", "columns")
        is_packed = "packed" in given or (fit and fit.settings.packed)
        selection = Selection(
            columns=given.get("columns"),
            label=given.get("label"),
            other_label=given.get("other_label"),
            numeric_only=flag("numeric_only", given.get("numeric_only")),
            between_columns=between == "columns",
            dim=given.get("dim"),
            kinds="bits" if is_packed else definition.family.columns,
            encoding=fit.encoding if fit else None,
            row_by_row=needs.schedule is RowByRow,
            omit=nan_policy == "omit",
            keys=keys,
            include=[*dict.fromkeys(as_list(given.get("include", [])))],
            leading_dims=leading_dims,
        )
        resources = {
            each.name: given[each.name] for each in fields(Resources) if each.name in given
        }
        request = cls(
            verb=verb_name.get(),
            needs=needs,
            data=data,
            other=other,
            selection=selection,
            resources=Resources(**resources),
            metric=definition,
            fit=fit,
            metric_parameters={name: given[name] for name in PARAMETER_OWNERS if name in given},
            nan_policy=choice("nan_policy", nan_policy, "propagate", "omit", "raise"),
            min_periods=given.get("min_periods", fit and fit.min_periods),
            dtype=given.get("dtype"),
            labels=labels,
            may_be_packed=options.get("packed") is None,
        )
        request._check(has_min_periods="min_periods" in given)
        return request

    def _check(self, has_min_periods: bool) -> None:
        metric, parameters, takes = (
            self.metric,
            self.metric_parameters,
            self.metric.family.parameters,
        )
        if self.dtype is not None and np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype={self.dtype!r} is not supported. Use 'float32' or 'float64'.")
        for name in parameters.keys() - takes:
            raise TypeError(
                f"{metric.name} has no parameter {name}= (it takes "
                f"{' and '.join(f'{each}=' for each in takes) or 'none'}). Leave it out, or use a "
                f"metric that has, such as {PARAMETER_OWNERS[name]!r}."
            )
        if "shrinkage" in parameters and ("VI" in parameters or self.needs.robust):
            raise ValueError(
                "shrinkage= is for the plain covariance of the data. Leave out VI= and robust=."
            )
        if self.nan_policy == "omit" and not self.can_omit:
            raise ValueError(
                f"{metric.name} needs every feature of a row, so nan_policy='omit' does not apply. "
                "Use 'propagate', or fill the gaps first."
            )
        if has_min_periods:
            whole_number("min_periods", self.min_periods, least=0)
        if has_min_periods and not self.omits:
            raise ValueError("min_periods= applies only with nan_policy='omit'. Add that too.")
        has_other_label = self.selection.other_label is not None or self.labels[1] is not None
        if has_other_label and self.other is None:
            raise ValueError("other_label= names the rows of other=. Give that too, or use label=.")

    def require_distance(self, who: str | None = None) -> None:
        if self.metric.similarity:
            twin = self.metric.distance_twin
            raise ValueError(
                f"{who or self.verb} needs a distance, and {self.metric.name} is a similarity. Use "
                f"{repr(twin) if twin else 'a distance'}."
            )

    def require_whole_groups(self) -> None:
        _refuse_windows(self.selection.keys.get("by"))

    @property
    def is_search(self) -> bool:
        return self.needs.schedule is Search

    @property
    def has_pairs(self) -> bool:
        return self.needs.schedule is not EachRow

    @property
    def has_an_index(self) -> bool:
        """Whether `other` is an index's corpus, and so has been read already."""
        return isinstance(self.other, Input)

    @property
    def refuses_gaps(self) -> bool:
        return self.nan_policy == "raise" or (self.needs.every_row and not self.omits)

    @property
    def can_omit(self) -> bool:
        return self.metric.family.gaps != "propagate"

    @property
    def omits(self) -> bool:
        return self.nan_policy == "omit" or self.metric.family.gaps == "omit"


def _are_values(label: Any) -> bool:
    """Whether ``label=`` gives one for each row, and is no column's name."""
    return (
        not isinstance(label, Hashable) or isinstance(label, range) or getattr(label, "ndim", 0) > 0
    )


def _refuse_windows(by: Any) -> None:
    sides = by if isinstance(by, tuple) else [by]
    sizes = [size for side in sides if isinstance(side, Mapping) for size in side.values()]
    if any(map(is_a_window, sizes)):
        raise ValueError(
            f"{verb_name.get()} works on whole groups, so its by= takes no windows. Bin that "
            "column first, as with pandas.cut."
        )
