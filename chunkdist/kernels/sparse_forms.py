"""How the metrics that suit sparse rows follow from what two rows have in common.

That sum s runs over the columns that both rows store. With three numbers about single rows,

    gap = offset(x) + factor(x)·size(y) − 2s

is a squared distance, a cityblock distance or minus twice a product. For a ratio, the gap is then
divided by its first two terms. A form turns gaps into its family's totals, and the family's own
code finishes those. Subtracting loses the digits of near pairs, so each row has an error too.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from chunkdist.kernels.angular import Angle, Cosine, RowMoments
from chunkdist.kernels.kernel import Kernel
from chunkdist.kernels.minkowski import Minkowski, PowerSum
from chunkdist.loops.codes import EPSILON
from chunkdist.loops.numerics import ratio
from chunkdist.loops.sparse_rows import SparseRows

SAFE = 1e-140  # Magnitudes between this and its inverse neither overflow nor underflow.
SLACK = 16


class RowTerms(NamedTuple):
    """The numbers about each row that a form needs besides its entries."""

    offsets: np.ndarray
    factors: np.ndarray
    sizes: np.ndarray
    magnitudes: np.ndarray
    """The sum of the row's squares, or of its absolute values."""
    errors: np.ndarray
    """Its share of a gap's rounding, before any division. Infinite for extreme values."""
    is_defined: np.ndarray

    def at(self, index: Any) -> "RowTerms":
        """These terms, laid out as the pairs are."""
        return RowTerms(*(each[index] for each in self))


Gaps = Callable[[int], np.ndarray]
"""Gives a tile of gaps, with the values of x times this sign."""


class Form:
    """A metric as a sum over the entries that two rows share. This one is Euclidean."""

    is_product = True
    is_ratio: ClassVar[bool] = False
    is_bounded: ClassVar[bool] = False
    cancels: ClassVar[bool] = True
    """Whether a small gap has to be right to its own last digits."""

    def __init__(self, dense: Kernel, total_weight: float) -> None:
        self.dense, self.total_weight = dense, total_weight

    def entries(self, rows: SparseRows, weights: np.ndarray | None) -> tuple[SparseRows, RowTerms]:
        """The values whose products or overlaps are added, given a weight for each entry."""
        if weights is not None:
            rows = rows.with_values(
                rows.values * (np.sqrt(weights) if self.is_product else weights)
            )
        return rows, self._terms(rows)

    def _terms(self, rows: SparseRows) -> RowTerms:
        values, ones = np.abs(rows.values), np.ones(len(rows))
        magnitudes = rows.sum_by_row(values * values if self.is_product else values)
        largest = rows.reduce_by_row(np.maximum, values, 0)
        is_safe = (largest == 0) | ((largest > SAFE) & (largest < 1 / SAFE))
        errors = np.where(is_safe, 2 * EPSILON * (rows.lengths + SLACK) * magnitudes, np.inf)
        return RowTerms(magnitudes, ones, magnitudes, magnitudes, errors, ones > 0)

    def totals(self, gaps: Gaps, x: RowTerms, y: RowTerms) -> Any:
        return PowerSum(gaps(1))

    def gap_of(self, values: np.ndarray) -> np.ndarray:
        """The gaps that go with these values of the metric."""
        assert isinstance(self.dense, Minkowski)
        return values * np.abs(values) if self.dense.takes_root and self.is_product else values

    def is_exact_for(self, rows: SparseRows) -> bool:
        """Whether a gap is what the metric goes by, and not only a low bound of that."""
        return True


class CityblockForm(Form):
    """The form of `cityblock`."""

    is_product = False


class DotForm(Form):
    """The form of `dot`."""

    cancels = False

    def _terms(self, rows: SparseRows) -> RowTerms:
        zeros = np.zeros(len(rows))
        return super()._terms(rows)._replace(offsets=zeros, sizes=zeros)

    def totals(self, gaps: Gaps, x: RowTerms, y: RowTerms) -> list[np.ndarray]:
        return [0 - 0.5 * gaps(1)]

    def gap_of(self, values: np.ndarray) -> np.ndarray:
        return -2 * values


class AnglesForm(Form):
    """The form of angles. Centring would fill the rows, so it takes their means' product from s."""

    is_bounded = True

    def entries(self, rows: SparseRows, weights: np.ndarray | None) -> tuple[SparseRows, RowTerms]:
        assert isinstance(self.dense, Cosine)
        lengths = rows.lengths
        w = np.ones(len(rows.values)) if weights is None else weights
        largest = rows.reduce_by_row(np.maximum, np.abs(rows.values), 0)
        values = ratio(rows.values, np.repeat(largest, lengths))
        means, stored = np.zeros(len(rows)), values
        if self.dense.centred:
            means = rows.sum_by_row(values * w) / self.total_weight
            stored = values - np.repeat(means, lengths)
        absent = np.maximum(self.total_weight - rows.sum_by_row(w), 0)
        norms = np.sqrt(rows.sum_by_row(stored * stored * w) + absent * means * means)
        rows = rows.with_values(ratio(values * np.sqrt(w), np.repeat(norms, lengths)))
        terms = self._terms(rows)
        shifts = ratio(means, norms) * self.total_weight**0.5
        # A row that is nearly constant is all mean, and may prove to be undefined.
        errors = np.where(np.abs(shifts) < 1000, 2 * terms.errors, np.inf)
        offsets = np.full(len(rows), 2.0)
        return rows, RowTerms(offsets, 2 * shifts, shifts, terms.magnitudes, errors, norms > 0)

    def totals(self, gaps: Gaps, x: RowTerms, y: RowTerms) -> Angle:
        u, v = (RowMoments(*[each.astype(float)] * 3) for each in (x.is_defined, y.is_defined))
        return Angle(gaps(1), u, v)

    def gap_of(self, values: np.ndarray) -> np.ndarray:
        return 2 * (1 - values if self.dense.metric.similarity else values)


class BrayCurtisForm(CityblockForm):
    """The form of `braycurtis`."""

    is_ratio = is_bounded = True

    def totals(self, gaps: Gaps, x: RowTerms, y: RowTerms) -> list[np.ndarray]:
        return [gaps(1), gaps(-1)] * 2

    def gap_of(self, values: np.ndarray) -> np.ndarray:
        return values

    def is_exact_for(self, rows: SparseRows) -> bool:
        return not (rows.values < 0).any()


class DiceForm(CityblockForm):
    """The form of `dice`, and of other metrics that ignore features false in both rows."""

    is_ratio = is_bounded = True

    def entries(self, rows: SparseRows, weights: np.ndarray | None) -> tuple[SparseRows, RowTerms]:
        return super().entries(rows.with_values(np.ones(len(rows.values))), weights)

    def totals(self, gaps: Gaps, x: RowTerms, y: RowTerms) -> list[np.ndarray]:
        """The four counts, with those true in just one row together, and none false in both."""
        differ, nothing = gaps(1), np.zeros((1,) * x.sizes.ndim)
        return [(x.sizes + y.sizes - differ) / 2, differ, nothing, nothing]

    def gap_of(self, values: np.ndarray) -> np.ndarray:
        return values


class JaccardForm(DiceForm):
    """The form of `jaccard` and `tanimoto`."""

    def gap_of(self, values: np.ndarray) -> np.ndarray:
        distances = np.clip(1 - values if self.dense.metric.similarity else values, -1, 1)
        return distances / (2 - distances)


FORMS: dict[str, type[Form]] = {
    "euclidean": Form,
    "sqeuclidean": Form,
    "cityblock": CityblockForm,
    "dot": DotForm,
    **dict.fromkeys(["cosine", "cosine_similarity", "correlation", "pearson"], AnglesForm),
    "braycurtis": BrayCurtisForm,
    "dice": DiceForm,
    "jaccard": JaccardForm,
    "tanimoto": JaccardForm,
}
