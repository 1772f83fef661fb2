"""`Kernel`: a metric made ready to compute, and the stages that the tile loop takes it through.

    values → prepare → PreparedRows → sum_features → Sums → merge, across panels → finish → values

For whole rows, `write_tile` goes from batches to values in one step. A family of metrics is a
subclass. It fills in the methods under "Hooks".
"""

import copy
from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np

from chunkdist.kernels.prepared import Geometry, Pairs, PreparedRows, Sums, Totals, picks
from chunkdist.kernels.settings import Settings
from chunkdist.kernels.user_code import frozen, swapped
from chunkdist.loops import reduce
from chunkdist.loops.elementwise import Finish, evaluate
from chunkdist.loops.formula import Formula, Operand, Term, trace
from chunkdist.loops.layouts import row_major
from chunkdist.loops.numerics import FLOAT64, incomplete_rows

SHORT_ROW = 20  # Up to here, a tree may serve, and listed pairs add their features in order.
T = TypeVar("T")
RowFunction = Callable[[np.ndarray, np.ndarray], float]
Need = Literal["spread", "covariance", "moments"]
ColumnKinds = Literal["numbers", "identifiers", "ranks", "mixed", "places", "bits"]


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """A metric as it is written down. `chunkdist.Metric` explains the fields that users give."""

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
    family: "type[Kernel]"
    """The kind of kernel that computes it."""
    is_built_in: bool = False
    """Whether it is one of ours, whose name says all about it."""
    distance_twin: str | None = None
    """For a similarity, the distance that orders pairs the same way."""
    float32: bool = False
    """Whether tiles may be summed in float32 for a float32 result."""
    bit_gap: int | None = None
    """For truth values, which of the gaps in `loops.bits` puts pairs in the same order, if any."""

    def __repr__(self) -> str:
        return f"<Metric {self.name}>"

    @property
    def value_name(self) -> str:
        return "similarity" if self.similarity else "distance"

    def for_a_call(self) -> "Definition":
        """A copy with a user's term recorded as a formula."""
        if self.is_built_in or self.term is None:
            return self
        return replace(self, term=trace(self.term, 2))  # type: ignore[arg-type]

    def swapped(self) -> "Definition":
        """The metric that takes its two rows in the other order."""
        if self.symmetric:
            return self
        if self.function is not None:
            return replace(self, function=swapped(self.function))
        return replace(self, term=self.term and trace(swapped(self.term), 2))  # type: ignore[arg-type]

    def for_later(self) -> "Definition":
        """A copy for a result that outlives the call, whatever becomes of the user's variables."""
        if self.is_built_in:
            return self
        return replace(self, function=frozen(self.function), finish=frozen(self.finish))


class Domain(NamedTuple):
    """The least and greatest values allowed, for all features or each, and a sentence on why."""

    low: float | np.ndarray
    high: float | np.ndarray
    reason: str


class Shortcut(NamedTuple):
    """A metric from sums over two rows as they were read, so that one pass over them does."""

    formula: Formula
    arguments: tuple[np.ndarray, ...]
    """What the formula takes for each feature, after the two values."""
    finish: Finish
    """From `constants` and the sums to the value, or to NaN where that may have lost digits."""
    constants: tuple[float, ...] = ()


class Kernel(Generic[Totals]):
    """A metric with its settings. The class variables are the traits of its family."""

    parameters: ClassVar[tuple[str, ...]] = ("w",)
    """The keywords that it takes."""
    statistics: ClassVar[Need | None] = None
    """What it learns from the data, unless `V` or `VI` is given. "moments" are all that fit."""
    columns: ClassVar[ColumnKinds] = "numbers"
    """What it compares. Identifiers are only tested for equality, ranks may be ordered
    categories, mixed columns may be text, categories and dates, and places are a latitude and a
    longitude under any names."""
    gaps: ClassVar[Literal["either", "propagate", "omit"]] = "either"
    undefined_rows: ClassVar[Literal["zero", "constant"] | None] = None
    """Rows that have no value against any row."""
    whole_rows: ClassVar[bool] = False
    """Whether a row's features must be seen together."""
    is_an_angle: ClassVar[bool] = False
    """Whether it goes by the directions of two rows alone."""
    is_euclidean: ClassVar[bool] = False
    """Whether it is the straight distance between points, so that a cluster has a centre."""
    centred: ClassVar[bool] = False
    """Whether each row's mean is subtracted first."""
    p_values: ClassVar[Callable[[np.ndarray, np.ndarray], np.ndarray] | None] = None
    """For a correlation r, the p-values that go with 1 − |r| or 1 − r, and sample sizes."""
    has_own_sample_sizes: ClassVar[bool] = False
    """Whether those come from `sample_sizes`, and are not just the numbers of features."""

    def __init__(self, metric: Definition, settings: Settings) -> None:
        self.metric, self.size, self.dtype = metric, settings.size, settings.dtype
        self.min_periods, self.w = settings.min_periods, settings.w
        self.has_gaps, self.is_reproducible = settings.has_gaps, settings.is_reproducible
        self.scale: np.ndarray | None = None
        """A number for each feature, which the term takes as a third argument."""
        self.is_direct = settings.is_direct
        self.allows_float32 = metric.float32 and not settings.is_direct
        self.has_tiles = True
        """Whether it can compute a tile faster than it would each of its pairs."""
        self.largest_tile: int | None = None
        """Rows on a tile's side, for a kernel so slow that progress would stall."""
        self.is_panel = False
        """Whether its sums may have to merge with those of other features."""
        self.preparation: Hashable = None
        """What `prepare` takes from the call, and so may differ between searches of one index."""

    @classmethod
    def domain(cls, settings: Settings) -> Domain | None:
        """The values that it takes. It raises if the features do not suit it at all."""
        return None

    # Hooks

    def transform(self, batch: PreparedRows) -> PreparedRows:
        """Scale, centre or rank the rows."""
        return batch

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[Totals]:
        """Sums for the pairs `at`, computed directly in float64; or else for a whole tile."""
        raise NotImplementedError

    def merge_totals(self, a: Sums[Totals], b: Sums[Totals]) -> Totals:
        """Totals over the features of both. Not needed for `whole_rows`."""
        raise NotImplementedError

    def write_values(self, sums: Sums[Totals], out: np.ndarray) -> None:
        """Turn sums into the metric's values. It may spend the sums."""
        raise NotImplementedError

    def geometry(self) -> Geometry | None:
        """The pairs as distances between points, if they are. A search can then skip most."""
        return None

    def sum_panel(self, x: np.ndarray, y: np.ndarray, at: Pairs | None) -> Sums[Totals]:
        """Sums over some features of long rows, which are not prepared. `y` may be `x` itself."""
        own = self.prepare(x)
        return self.sum_features(own, own if y is x else self.prepare(y), at)

    def shortcut(self) -> Shortcut | None:
        """A way round `prepare`, if there is one, for rows that meet too few others to repay it."""
        return None

    def counts(self, x: PreparedRows, y: PreparedRows, at: Pairs) -> np.ndarray | int:
        """How many features count for each of these pairs."""
        return self.sum_features(x, y, at).count

    def sample_sizes(self, sums: Sums[Totals]) -> np.ndarray:
        raise NotImplementedError

    # Stages

    def prepare(self, values: np.ndarray) -> PreparedRows:
        incomplete = incomplete_rows(values := row_major(values))
        if incomplete.any():
            values = np.where(np.isfinite(values), values, np.nan)
        return self.transform(PreparedRows(values, values, incomplete))

    def write_tile(self, x: PreparedRows, y: PreparedRows, out: np.ndarray) -> None:
        """The values for every row of `x` against every row of `y`. A family may fuse the steps."""
        self.finish(self.sum_features(x, y, None), out)

    def pairs(self, x: PreparedRows, y: PreparedRows, i: np.ndarray, j: np.ndarray) -> Sums[Totals]:
        """Sums for rows ``x[i]`` against rows ``y[j]``."""
        return self.sum_features(x, y, (i, j))

    def write_pairs(self, x: np.ndarray, y: np.ndarray, at: Pairs, out: np.ndarray) -> None:
        """The values for listed pairs of rows that are not prepared."""
        shortcut = self.shortcut()
        rest: slice | np.ndarray = np.s_[:]
        if shortcut:
            totals = reduce.pairs(shortcut.formula, "add", x, y, *at, *shortcut.arguments)
            evaluate(shortcut.finish, out, *map(np.float64, shortcut.constants), *totals)
            if not len(rest := np.flatnonzero(np.isnan(out))):
                return
            x, y, at = x[at[0][rest]], y[at[1][rest]], (np.arange(len(rest)),) * 2
        out[rest] = self.finish(self.pairs(self.prepare(x), self.prepare(y), *at))

    def merge(self, a: Sums[Totals], b: Sums[Totals]) -> Sums[Totals]:
        return Sums(
            self.merge_totals(a, b),
            a.x_incomplete | b.x_incomplete,
            a.y_incomplete | b.y_incomplete,
            np.add(a.count, b.count, dtype=float),
            np.add(a.weight, b.weight, dtype=float),
        )

    def finish(self, sums: Sums[Totals], out: np.ndarray | None = None) -> np.ndarray:
        """The values, with NaN for undefined pairs. It spends `sums`."""
        if out is None:
            shape = np.broadcast_shapes(sums.x_incomplete.shape, sums.y_incomplete.shape)
            out = np.empty(shape, self.dtype)
        self.write_values(sums, out)
        self._blank_undefined(sums, out)
        return out

    def for_panel(self, features: range) -> Self:
        """The same kernel, for batches that hold only these features."""
        panel, span = copy.copy(self), slice(features.start, features.stop)
        panel.is_panel = True
        panel.w = None if self.w is None else self.w[span]
        panel.scale = None if self.scale is None else self.scale[span]
        return panel

    # What families build on

    @property
    def omits(self) -> bool:
        return self.min_periods is not None

    @property
    def rounds_tiles_as_pairs(self) -> bool:
        """Whether a direct tile has the very bits of its pairs, if those were listed."""
        return self.is_direct and self.size <= SHORT_ROW

    def has_gaps_to_omit(self, x: PreparedRows, y: PreparedRows) -> bool:
        return self.omits and bool(self.has_gaps or x.has_gaps or y.has_gaps)

    def _blank_undefined(self, sums: Sums, out: np.ndarray) -> None:
        too_few = np.less(sums.count, self.min_periods or 0)
        for undefined in [too_few] if self.omits else [sums.x_incomplete, sums.y_incomplete]:
            if undefined.any():
                np.copyto(out, np.nan, where=undefined)

    def mend(self, x: PreparedRows, y: PreparedRows, doubtful: Pairs, out: np.ndarray) -> None:
        """Complete a tile of rough values with no gaps to omit, by computing some pairs again."""
        if len(doubtful[0]):
            out[doubtful] = self.finish(self.pairs(x, y, *doubtful))
        self._blank_undefined(self.complete_sums(None, x, y, None), out)

    @property
    def _term_arguments(self) -> list[np.ndarray]:
        return [each for each in (self.scale, self.w) if each is not None]

    def arithmetic(self, x: PreparedRows, y: PreparedRows) -> np.dtype:
        """The type to compute a tile in."""
        factors = self._term_arguments
        moderate = all(((each == 0) | (abs(np.log2(each)) < 20)).all() for each in factors)
        if self.allows_float32 and moderate:
            return np.result_type(x.raw, y.raw, self.dtype)
        return FLOAT64

    def _packed(self, x: PreparedRows, y: PreparedRows) -> reduce.Packed:
        return y.packed(self.arithmetic(x, y))

    def reduction(
        self, term: Term, reducer: np.ufunc, x: PreparedRows, y: PreparedRows
    ) -> reduce.Reduction:
        """What `sum_term` sums for a symmetric term, in a tile with no gaps to omit."""
        name, arguments = reducer.__name__, tuple(self._term_arguments)
        formula = full_formula(term, self.scale is not None, self.w is not None, name)
        return reduce.Reduction(formula, name, x.rows, self._packed(x, y), arguments, x is y)

    def sum_term(
        self, term: Term, reducer: np.ufunc, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        """Reduce each result of a term over the features, with weights and gaps dealt with."""

        def run(formula: Formula, reducer: str, *arguments: np.ndarray) -> list[np.ndarray]:
            if at is not None:
                rows, in_order = (x.rows, y.rows), self.rounds_tiles_as_pairs
                return list(
                    reduce.pairs(formula, reducer, *rows, *at, *arguments, in_order=in_order)
                )
            return list(reduce.tile(formula, reducer, x.rows, self._packed(x, y), *arguments))

        gaps = self.has_gaps_to_omit(x, y)
        weights = [] if self.w is None else [self.w]
        formula = full_formula(term, self.scale is not None, bool(weights), reducer.__name__, gaps)
        sums = self.complete_sums(run(formula, reducer.__name__, *self._term_arguments), x, y, at)
        if gaps:
            if reducer is not np.add:
                counting = full_formula(no_results, weighted=bool(weights), gaps=True)
                sums.totals += run(counting, "add", *weights)
            sums.weight = weight = sums.totals.pop()
            sums.count = sums.totals.pop() if weights else weight
        return sums

    def complete_sums(
        self, totals: T, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[T]:
        """Sums to which every feature contributed."""
        i, j = picks(at)
        count = x.raw.shape[1] if self.w is None else int(np.count_nonzero(self.w))
        weight = count if self.w is None else float(self.w.sum())
        if at is not None and not (x.has_gaps or y.has_gaps):
            none = np.zeros(len(i), bool)
            return Sums(totals, none, none, count, weight)
        return Sums(totals, x.incomplete[i], y.incomplete[j], count, weight)

    def scaled_up_for_gaps(self, total: np.ndarray, sums: Sums[Totals]) -> np.ndarray:
        """A sum over the shared features, as if all had been shared."""
        if not np.ndim(sums.weight):
            return total
        count = self.size if self.w is None else np.count_nonzero(self.w)
        weight = self.size if self.w is None else float(self.w.sum())
        return np.where(sums.count < count, total * (weight / sums.weight), total)


class TermKernel(Kernel[list[np.ndarray]]):
    """A kernel that computes a definition as written, with a total for each result of its term."""

    def sum_features(
        self, x: PreparedRows, y: PreparedRows, at: Pairs | None
    ) -> Sums[list[np.ndarray]]:
        assert self.metric.term is not None
        return self.sum_term(self.metric.term, self.metric.reducer, x, y, at)

    def merge_totals(
        self, a: Sums[list[np.ndarray]], b: Sums[list[np.ndarray]]
    ) -> list[np.ndarray]:
        return [self.metric.reducer(*both, dtype=float) for both in zip(a.totals, b.totals)]

    def write_values(self, sums: Sums[list[np.ndarray]], out: np.ndarray) -> None:
        metric, totals = self.metric, sums.totals
        if metric.total == "mean":
            totals = [total / sums.weight for total in totals]
        elif metric.total == "sum" and metric.reducer is np.add:
            totals = [self.scaled_up_for_gaps(total, sums) for total in totals]
        if metric.finish is None and len(totals) > 1:
            raise TypeError(f"The term of {metric.name} has {len(totals)} results; give a finish=.")
        is_users = isinstance(metric.term, Formula)
        if is_users and metric.finish is not None:  # It may be any NumPy code, so is not compiled.
            out[...] = np.clip(metric.finish(*totals), *metric.bounds or (-np.inf, np.inf))
        else:
            evaluate(Finish(metric.finish or np.positive, metric.bounds), out, *totals)


@lru_cache(maxsize=256)
def full_formula(
    term: Term,
    scaled: bool = False,
    weighted: bool = False,
    reducer: str = "add",
    gaps: bool = False,
) -> Formula:
    """The term with weights and gaps dealt with; for gaps, more results count what is left."""
    nothing = reduce.IDENTITY[reducer]

    def full_term(u: Operand, v: Operand, *arguments: Operand) -> tuple[Operand, ...]:
        values = term(u, v, *arguments[:scaled])
        values = values if isinstance(values, tuple) else (values,)
        present = (u == u) & (v == v)
        counts = [present]
        if weighted:
            w = arguments[-1]
            values = [w * v if reducer == "add" else np.where(w > 0, v, nothing) for v in values]
            counts = [present & (w > 0), np.where(present, w, 0)]
        if not gaps:
            return tuple(values)
        return (*(np.where(present, v, nothing) for v in values), *counts * (reducer == "add"))

    return trace(full_term, 2 + scaled + weighted)


def no_results(u: Operand, v: Operand) -> tuple[()]:
    return ()
