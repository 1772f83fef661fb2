"""`Metric`, which a user writes, and `FittedMetric`, which has its parameters and statistics."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from chunkdist.kernels.function import FunctionKernel, RowFunction
from chunkdist.kernels.kernel import Kernel, TermKernel
from chunkdist.kernels.settings import Settings
from chunkdist.kernels.user_code import frozen
from chunkdist.loops.formula import Term, trace

if TYPE_CHECKING:
    from chunkdist.containers.features import Column
    from chunkdist.containers.types import Data


@dataclass(frozen=True, eq=False, repr=False)
class Metric:
    """A distance or similarity: ``finish(reducer(term(u, v)))`` over the features.

    The term is compiled into the same loop as the built-in metrics. Weights, gaps, chunks and
    clusters need nothing more from you. `chunkdist.fit` also returns a `Metric`.

    Parameters
    ----------
    name : str
        Shown in messages and stored with results.
    term : callable
        Elementwise NumPy arithmetic on one feature of each row. It may return a tuple.
    function : callable
        In place of `term`: ``f(u, v)`` of two whole rows, as scipy takes it. It is called for each
        pair, and of the other options takes `similarity`, `symmetric` and `bounds`.
    reducer : {np.add, np.maximum}
        How the terms of a pair combine.
    finish : callable, optional
        NumPy function from the totals, one argument for each result of `term`, to the value.
    similarity : bool
        Whether larger means closer.
    symmetric : bool, optional
        Whether swapping the rows leaves the value alone. If so, each pair is computed once. If it
        is not given, the verbs that need to know try a sample of rows.
    total : {"sum", "mean", "ratio"}
        A "sum" is scaled up for omitted features, a "mean" is divided by the weight of those
        used, and the totals of a "ratio" go to `finish` as they are.
    bounds : (float, float), optional
        Values are clipped to this range.
    formula : str
        A description for people.

    Examples
    --------
    >>> import chunkdist, numpy as np
    >>> lorentzian = chunkdist.Metric(
    ...     "lorentzian", lambda u, v: np.log1p(np.abs(u - v)), symmetric=True
    ... )
    >>> chunkdist.pairwise(np.array([[0.0, 0.0], [1.0, 3.0]]), lorentzian).round(3)
    array([[0.   , 2.079],
           [2.079, 0.   ]])
    """

    name: str
    term: Term | None = None
    _: KW_ONLY
    function: RowFunction | None = None
    reducer: np.ufunc = np.add
    finish: Term | None = None
    similarity: bool = False
    symmetric: bool | None = None
    total: Literal["sum", "mean", "ratio"] = "sum"
    bounds: tuple[float, float] | None = None
    formula: str = ""
    family: type[Kernel] = field(default=TermKernel, init=False)
    """The kind of kernel that computes it."""

    def __post_init__(self) -> None:
        if (self.term is None) == (self.function is None):
            raise TypeError(
                "A Metric needs either a term, for one feature, or function=, for two whole rows."
            )
        if self.function is not None:
            if (self.finish, self.reducer, self.total) != (None, np.add, "sum"):
                raise TypeError("function= gives the value itself. Drop finish=, reducer=, total=.")
            object.__setattr__(self, "family", FunctionKernel)
        if self.reducer not in (np.add, np.maximum):
            raise ValueError(
                f"reducer={self.reducer!r} is not supported; use np.add or np.maximum."
            )
        object.__setattr__(self, "bounds", self.bounds and tuple(self.bounds))
        if self.total not in ("sum", "mean", "ratio"):
            raise ValueError(f"total={self.total!r} must be 'sum', 'mean' or 'ratio'.")

    def __repr__(self) -> str:
        return f"<Metric {self.name}>"

    @property
    def is_symmetric(self) -> bool:
        """Whether it is declared so."""
        return bool(self.symmetric)

    def block(self, X: "Data", Y: "Data") -> np.ndarray:
        """The metric's kernel: the value of each row of `X` against each row of `Y`.

        Parameters
        ----------
        X, Y : array_like or DataFrame
            Two-dimensional. Named features go by name, and others in the order that the metric
            was fitted to.

        Returns
        -------
        numpy.ndarray
            Shape ``(len(X), len(Y))``.

        Examples
        --------
        >>> import chunkdist, numpy as np
        >>> metric = chunkdist.fit(np.array([[0.0], [2.0], [4.0]]), "seuclidean")
        >>> metric.block([[0.0]], [[1.0], [10.0]])
        array([[0.5, 5. ]])
        """
        from chunkdist.verbs.block import block  # It reads its inputs as every verb does.

        return block(self, X, Y)

    def for_a_call(self) -> "Metric":
        """The definition alone, with its term recorded as a formula."""
        return replace(self, term=self.term and trace(self.term, 2))  # type: ignore[arg-type]

    def for_later(self) -> "Metric":
        """A copy for a result that outlives the call, whatever becomes of the user's variables."""
        return replace(self, function=frozen(self.function), finish=frozen(self.finish))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BuiltIn(Metric):
    """One of the registry's metrics. Its name and revision say all about it."""

    term: Term = np.multiply  # Families with terms of their own ignore it.
    family: type[Kernel] = TermKernel
    symmetric: bool = True
    distance_twin: str | None = None
    """For a similarity, the distance that orders pairs the same way."""
    float32: bool = False
    """Whether float32 arithmetic is accurate enough for a float32 result."""

    def for_a_call(self) -> Metric:
        return self

    def for_later(self) -> Metric:
        return self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedMetric(Metric):
    """What `chunkdist.fit` returns: a definition, and all that was given or learnt for it."""

    family: type[Kernel] = TermKernel
    definition: Metric
    settings: Settings
    nan_policy: Literal["propagate", "omit", "raise"]
    min_periods: int | None
    """If it was given."""
    encoding: "Mapping[Hashable, Column] | None"
    """How the data's columns became numbers, so that new data can follow."""

    @classmethod
    def of(cls, definition: Metric, **state: Any) -> "FittedMetric":
        shown = {each.name: getattr(definition, each.name) for each in fields(Metric)}
        return cls(**shown, definition=definition, **state)

    def __repr__(self) -> str:
        return f"<Metric {self.name}, fitted to {self.settings.size} features>"

    def for_a_call(self) -> Metric:
        return self.definition

    @cached_property
    def rank(self) -> int:
        """For ``"mahalanobis"``, how many independent directions the data have."""
        if self.family.statistics != "covariance":
            raise AttributeError(f"{self.name} has no rank; 'mahalanobis' has.")
        return self.settings.whitening().rank
