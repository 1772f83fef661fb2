"""`Metric`: a term, a reducer and a finish, and the stages that every verb drives."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

import numpy as np

from chunkdist.kernels import reduce
from chunkdist.kernels.elementwise import evaluate
from chunkdist.kernels.formula import Formula, trace
from chunkdist.metrics.block import Block, Sums, incomplete_rows
from chunkdist.stats.moments import Moments

Domain = tuple[Any, Any, str] | None
quietly = np.errstate(all="ignore")


@lru_cache(maxsize=256)
def _formula(
    term: Callable[..., Any], scaled: bool, weighted: bool, reducer: str, gaps: bool
) -> Formula:
    """The term with weights and gaps dealt with; for gaps, two more results count what is left."""

    def complete_term(u: Any, v: Any, *extras: Any) -> tuple[Any, ...]:
        values = term(u, v, *extras[:scaled])
        values = values if isinstance(values, tuple) else (values,)
        present = (u == u) & (v == v)
        nothing, counts = reduce.IDENTITY[reducer], (present,)
        if weighted:
            w = extras[-1]
            values = tuple(
                w * v if reducer == "add" else np.where(w > 0, v, nothing) for v in values
            )
            counts = (present & (w > 0), np.where(present, w, 0))  # type: ignore[assignment]
        if gaps and reducer != "add":
            counts = ()  # type: ignore[assignment]
        return (*(np.where(present, v, nothing) for v in values), *counts) if gaps else values

    return trace(complete_term, 2 + scaled + weighted)


def _unchanged(total: Any) -> Any:
    return total


def _nothing(u: Any, v: Any) -> tuple[()]:
    return ()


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
    reducer : {np.add, np.maximum}
        How the terms of a pair combine.
    finish : callable, optional
        NumPy function from the totals, one argument for each result of `term`, to the value.
    similarity : bool
        Whether larger means closer.
    symmetric : bool
        Whether swapping the rows leaves the value alone. If so, each pair is computed once.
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
    term: Callable[..., Any]
    _: KW_ONLY
    reducer: np.ufunc = np.add
    finish: Callable[..., Any] | None = None
    similarity: bool = False
    symmetric: bool = False
    total: Literal["sum", "mean", "ratio"] = "sum"
    bounds: tuple[float, float] | None = None
    formula: str = ""

    parameters: tuple[str, ...] = ("w",)
    """The keywords that it takes."""
    twin: str | None = None
    """For a similarity, the distance that orders pairs the same way."""
    float32: bool = False
    """Whether float32 arithmetic is accurate enough for a float32 result."""

    built_in: bool = False
    """If so, its name says all about it."""

    # Set for a job, or by `fit`.
    features: Any = None
    """Feature names, if the data had any."""
    encoding: Any = None
    """How the data's columns became numbers, so that new data can follow."""
    size: int | None = None
    w: np.ndarray | None = None
    scale: np.ndarray | None = None
    """A number for each feature, which the term takes as a third argument."""
    min_periods: int | None = None
    """None lets gaps propagate; a number omits them."""
    dtype: np.dtype = field(default=reduce.FLOAT64)

    whole_rows: ClassVar[bool] = False
    """Whether a row's features must be seen together."""
    mixed: ClassVar[bool] = False
    """Whether it takes text, categories and dates."""
    gaps: ClassVar[Literal["either", "propagate", "omit"]] = "either"

    def __post_init__(self) -> None:
        if self.reducer not in (np.add, np.maximum):
            raise ValueError(
                f"reducer={self.reducer!r} is not supported; use np.add or np.maximum."
            )
        object.__setattr__(self, "bounds", self.bounds and tuple(self.bounds))
        if self.total not in ("sum", "mean", "ratio"):
            raise ValueError(f"total={self.total!r} must be 'sum', 'mean' or 'ratio'.")

    def __repr__(self) -> str:
        fitted = "" if self.size is None else f", fitted to {self.size} features"
        return f"<Metric {self.name}{fitted}>"

    @quietly
    def block(self, X: Any, Y: Any) -> np.ndarray:
        """The metric's kernel: the value of each row of `X` against each row of `Y`.

        Parameters
        ----------
        X, Y : array_like
            Two-dimensional, with the features in the order that the metric was fitted to.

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
        x, y = np.asarray(X), np.asarray(Y)
        dtype = x.dtype if x.dtype == y.dtype == np.float32 else reduce.FLOAT64
        x, y = x.astype(dtype, casting="same_kind"), y.astype(dtype, casting="same_kind")
        size = self.size or x.shape[-1]
        if not x.ndim == y.ndim == 2 or not x.shape[1] == y.shape[1] == size:
            raise ValueError(
                f"Blocks of shape {x.shape} and {y.shape} must both be (rows, {size})."
            )
        if self.needs:
            raise ValueError(f"{self.name} needs statistics; get it from chunkdist.fit(data, ...).")
        metric = self.configure(size=size, dtype=dtype)
        return metric.value(metric.tile(metric.prepare(x), metric.prepare(y)))

    # Fitting

    @property
    def domain(self) -> Domain:
        """The least and greatest values allowed, and a sentence that says so."""
        return None

    def configure(self, **parameters: Any) -> Self:
        """Take checked parameters, aligned to the features."""
        # Tracing now fixes what the term refers to, and refuses one that cannot be compiled.
        term: Any = self.term if self.built_in else trace(self.term, 2)
        return replace(self, **parameters, term=term)

    @property
    def needs(self) -> Literal["spread", "covariance"] | None:
        """The statistics that `learn` has yet to be given."""
        return None

    def learn(self, moments: Moments, precision: np.ndarray, nominal: np.ndarray) -> Self:
        """Fix the statistics. Each feature has a relative `precision`, and may be `nominal`."""
        return self

    def identity(self) -> list[Any]:
        """What a stored job compares, to know that it is resumed with the same metric."""
        own = [self.term, self.finish, self.reducer, self.total, self.bounds]
        return [self.name, None if self.built_in else own, self.w, self.scale, self.min_periods]

    def window(self, features: slice) -> Self:
        """The same metric, for blocks that hold only these features."""
        cut = {name: getattr(self, name) for name in ("w", "scale")}
        return replace(self, **{k: v[features] for k, v in cut.items() if v is not None})

    # Computing: prepare, then tile or pairs, then merge across features, then value

    @property
    def omits(self) -> bool:
        return self.min_periods is not None

    def prepare(self, values: np.ndarray) -> Block:
        incomplete = incomplete_rows(values)
        if incomplete.any():
            values = np.where(np.isfinite(values), values, np.nan)
        values = np.ascontiguousarray(values)
        return self._transform(Block(values, values, incomplete))

    def _transform(self, block: Block) -> Block:
        return block

    def _has_gaps(self, x: Block, y: Block) -> bool:
        return self.omits and bool(x.incomplete.any() or y.incomplete.any())

    @property
    def _extras(self) -> list[np.ndarray]:
        return [each for each in (self.scale, self.w) if each is not None]

    def _formula(self, gaps: bool) -> Formula:
        scaled, weighted = self.scale is not None, self.w is not None
        return _formula(self.term, scaled, weighted, self.reducer.__name__, gaps)

    def _arithmetic(self, x: Block, y: Block) -> np.dtype:
        moderate = all(((each == 0) | (abs(np.log2(each)) < 20)).all() for each in self._extras)
        if self.float32 and moderate:
            return np.result_type(x.raw, y.raw, self.dtype)
        return reduce.FLOAT64

    def _reduce(self, x: Block, y: Block, at: tuple[np.ndarray, np.ndarray] | None) -> Sums:
        """Run the term on the pairs `at`, or on all."""

        def run(formula: Formula, reducer: str, *extras: np.ndarray) -> list[np.ndarray]:
            if at is not None:
                return list(reduce.pairs(formula, reducer, x.rows, y.rows, *at, *extras))
            dtype = self._arithmetic(x, y)
            if dtype not in y.cache:
                y.cache[dtype] = reduce.pack(y.rows, dtype)
            return list(reduce.tile(formula, reducer, x.rows, y.cache[dtype], *extras))

        gaps, weights = self._has_gaps(x, y), [] if self.w is None else [self.w]
        sums = self._sums(run(self._formula(gaps), self.reducer.__name__, *self._extras), x, y, at)
        if gaps:
            if self.reducer is not np.add:
                sums.parts += run(
                    _formula(_nothing, False, bool(weights), "add", True), "add", *weights
                )
            sums.weight = sums.parts.pop()
            sums.count = sums.parts.pop() if weights else sums.weight
        return sums

    def _sums(self, parts: list[np.ndarray], x: Block, y: Block, at: Any = None) -> Sums:
        """Totals to which every feature contributed."""
        i, j = at or (np.s_[:, None], np.s_[:])
        count = x.raw.shape[1] if self.w is None else np.count_nonzero(self.w)
        weight = count if self.w is None else float(self.w.sum())
        return Sums(parts, (x.incomplete[i], y.incomplete[j]), count, weight)

    def tile(self, x: Block, y: Block) -> Sums:
        """Totals for every row of `x` against every row of `y`."""
        return self._reduce(x, y, None)

    def pairs(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        """Totals for rows ``x[i]`` against rows ``y[j]``, computed directly in float64."""
        return self._reduce(x, y, (i, j))

    def merge(self, a: Sums, b: Sums) -> Sums:
        """Totals over the features of both."""
        incomplete = (a.incomplete[0] | b.incomplete[0], a.incomplete[1] | b.incomplete[1])
        count, weight = (
            np.add(*pair, dtype=float) for pair in ((a.count, b.count), (a.weight, b.weight))
        )
        return Sums(self._merge_parts(a, b), incomplete, count, weight)

    def _merge_parts(self, a: Sums, b: Sums) -> list[np.ndarray]:
        return [self.reducer(*parts, dtype=float) for parts in zip(a.parts, b.parts)]

    def value(self, sums: Sums, out: np.ndarray | None = None) -> np.ndarray:
        """The finished values. Spends `sums`."""
        out = np.empty(sums.parts[0].shape, self.dtype) if out is None else out
        self._finish(sums, out)
        too_few = np.less(sums.count, self.min_periods or 0)
        for undefined in [too_few] if self.omits else sums.incomplete:
            if undefined.any():
                np.copyto(out, np.nan, where=undefined)
        return out

    def _adjusted(self, total: np.ndarray, sums: Sums) -> np.ndarray:
        if self.total == "mean":
            return total / sums.weight
        if self.total == "sum" and self.reducer is np.add and np.ndim(sums.weight):
            everything = self.size if self.w is None else float(self.w.sum())
            return np.where(sums.count < self._counted, total * (everything / sums.weight), total)
        return total

    @property
    def _counted(self) -> Any:
        return self.size if self.w is None else np.count_nonzero(self.w)

    def _finish(self, sums: Sums, out: np.ndarray) -> None:
        totals = [self._adjusted(part, sums) for part in sums.parts]
        if self.finish is None and len(totals) > 1:
            raise TypeError(f"The term of {self.name} has {len(totals)} results; give a finish=.")
        if self.built_in or self.finish is None:
            evaluate(self.finish or _unchanged, self.bounds, out, *totals)
        else:  # A user's finish may be any NumPy code.
            out[...] = np.clip(self.finish(*totals), *self.bounds or (-np.inf, np.inf))

    # Searching

    @property
    def screens(self) -> bool:
        """Whether `screen` can rule pairs out faster than `tile` computes them."""
        return False

    def screen(self, x: Block, y: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rough float32 scores, smallest for the closest pairs, and a margin for each row.

        A true score is within its two rows' margins of the rough one. NaN rules a row out.
        """
        raise NotImplementedError

    def score(self, value: float) -> float:
        """The true score of a pair that has this value."""
        raise NotImplementedError
