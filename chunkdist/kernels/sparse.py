"""Any weighted metric on sparse rows, in a time that follows their stored entries.

A listed pair goes to the metric's dense kernel, with just the columns that either row stores. One
more column of zeros stands for all the others, and has their weight. A tile comes from the
metric's form, if it has one, and pairs that the form may have got wrong are listed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pandas.util import hash_array

from chunkdist.kernels.bits import BitKernel
from chunkdist.kernels.kernel import Definition, Kernel
from chunkdist.kernels.minkowski import TOLERANCE
from chunkdist.kernels.prepared import GATHERED_CELLS, Pairs, Sums, picks
from chunkdist.kernels.settings import Settings
from chunkdist.kernels.sparse_forms import FORMS, RowTerms
from chunkdist.loops.numerics import FLOAT64, borrow
from chunkdist.loops.postings import (
    Entries,
    Postings,
    aligned,
    start_gaps,
    subtract_common,
    subtract_listed,
)
from chunkdist.loops.select import outside
from chunkdist.loops.sparse_rows import SparseRows
from chunkdist.runtime.cache import Cache
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import check_stop
from chunkdist.runtime.sizes import BITS, SPARSE, RowLayout

LEAST_WIDTH = 16
WEIGHTED_PAIRS = 32  # With weights, so many pairs share their columns, and so their rounding.


def has_sparse_form(metric: Definition) -> bool:
    return metric.is_built_in and metric.name in FORMS


def can_be_sparse(metric: Definition) -> bool:
    return "w" in metric.family.parameters and metric.family.statistics is None


def kernel_for(metric: Definition, settings: Settings, layout: RowLayout) -> Kernel:
    families: dict[RowLayout, type[Kernel]] = {SPARSE: SparseKernel, BITS: BitKernel}
    return families.get(layout, metric.family)(metric, settings)


@dataclass(eq=False)
class PreparedSparse:
    """Sparse rows made ready for a kernel."""

    raw: SparseRows
    """The rows without zeros, and with NaN for gaps."""
    incomplete: np.ndarray
    kernel: "SparseKernel"
    cache: Cache = field(default_factory=Cache)

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, span: slice) -> "PreparedSparse":
        return PreparedSparse(self.raw[span], self.incomplete[span], self.kernel)

    @cached_property
    def in_form(self) -> tuple[SparseRows, RowTerms]:
        """The entries and row terms of the metric's form. A row with gaps is empty here."""
        rows, form, w = self.raw, self.kernel.form, self.kernel.w
        assert form is not None
        if self.incomplete.any():
            rows = rows.only(~np.repeat(self.incomplete, rows.lengths))
        return form.entries(rows, None if w is None else w[rows.columns])

    @cached_property
    def postings(self) -> Postings:
        return Postings.of(self.in_form[0])

    @cached_property
    def floors(self) -> np.ndarray:
        """A floor for each row. A gap below two rows' floors is in doubt; NaN exempts a row."""
        terms, form = self.in_form[1], self.kernel.form
        assert form is not None
        floors = terms.errors / TOLERANCE[FLOAT64] - np.finfo(float).tiny  # Empty rows are at 0.
        if not form.cancels:
            floors = np.where(terms.errors < np.inf, -1e300, np.inf)
        floors[~terms.is_defined] = np.nan
        floors[self.incomplete] = np.inf if self.kernel.omits else np.nan
        return floors

    @property
    def is_defined(self) -> np.ndarray:
        return ~self.incomplete & self.in_form[1].is_defined

    def words(self) -> np.ndarray:
        """A hash of 128 bits for each row. Rows that share it count as identical."""
        values, columns = self.raw.values.view(np.uint64), hash_array(self.raw.columns)
        hashes = [hash_array(hash_array(values + seed) ^ columns) for seed in (1, 2)]
        sums = [np.diff(np.r_[np.uint64(0), np.cumsum(each)][self.raw.starts]) for each in hashes]
        return np.stack(sums, axis=1)


def _entries(rows: SparseRows) -> Entries:
    return rows.starts, rows.columns, rows.values


class Patched(NamedTuple):
    """A form's totals for a tile, if any, and the values of the pairs that were listed."""

    totals: Any
    at: Any
    values: np.ndarray


class SparseKernel(Kernel[Patched]):
    """A metric's kernel for sparse rows, on top of its dense one."""

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        self._settings = replace(settings, size=1, w=None, names=None)
        self._used = self.size if self.w is None else int(np.count_nonzero(self.w))
        self._weight = float(self.size if self.w is None else self.w.sum())
        self._dense = metric.family(metric, self._settings)
        self.form = (
            FORMS[metric.name](self._dense, self._weight) if has_sparse_form(metric) else None
        )
        self.has_tiles = self.form is not None
        is_centred = self._dense.centred
        self._zeros_count = self.form is None or self.omits or is_centred

    def prepare(self, values: Any) -> Any:
        rows = SparseRows.of(values).astype(FLOAT64)
        columns, starts = (
            each.astype(np.int64, copy=False) for each in (rows.columns, rows.starts)
        )
        rows, is_gap = replace(rows, starts=starts, columns=columns), ~np.isfinite(rows.values)
        incomplete = np.zeros(len(rows), bool)
        if is_gap.any():
            rows = rows.with_values(np.where(is_gap, np.nan, rows.values))
            incomplete[rows.row_of_entry[is_gap]] = True
        is_kept = rows.values != 0 if self.w is None else (rows.values != 0) & (self.w[columns] > 0)
        return PreparedSparse(rows if is_kept.all() else rows.only(is_kept), incomplete, self)

    def sum_features(self, x: Any, y: Any, at: Pairs | None) -> Sums[Patched]:
        down, across = picks(at)
        gaps = x.incomplete[down], y.incomplete[across]
        totals, doubtful = self._by_form(x, y, at)
        i, j = doubtful if at is None else (at[0][doubtful[0]], at[1][doubtful[0]])
        values, counts = self._directly(x, y, i, j)
        count: np.ndarray | int = self._used
        if at is not None:
            count = np.full(len(at[0]), float(self._used))
            count[doubtful[0]] = counts
        patched = Patched(totals, doubtful if at is None else doubtful[0], values)
        return Sums(patched, *gaps, count, self._weight)

    def write_values(self, sums: Sums[Patched], out: np.ndarray) -> None:
        totals, at, values = sums.totals
        if totals is not None:
            self._dense.write_values(replace(sums, totals=totals, count=self._used), out)
        out[at] = values

    def _by_form(self, x: PreparedSparse, y: PreparedSparse, at: Pairs | None) -> tuple[Any, Pairs]:
        """The totals of a tile or of listed pairs, and where in those they may be wrong.

        Both ways add the same numbers in the same order, so a pair has one value in either.
        """
        form, doubtful = self.form, list[Pairs]()
        if form is None:
            shape = (len(x), len(y)) if at is None else (len(at[0]), 1)
            return None, np.divmod(np.arange(shape[0] * shape[1]), shape[1])
        (x_rows, own), (y_rows, theirs) = x.in_form, y.in_form
        down, across = picks(at)

        def gaps(sign: int) -> np.ndarray:
            if at is None:
                found = borrow((len(x), len(y)), FLOAT64)
                start_gaps(found, own.offsets, own.factors, theirs.sizes)
                subtract_common(found, x.postings, y.postings, form.is_product, float(sign))
                doubtful.append(outside(found, x.floors, y.floors, np.inf))
                return found
            found = own.offsets[down] + own.factors[down] * theirs.sizes[across]
            entries = _entries(x_rows), _entries(y_rows)
            subtract_listed(found, *entries, *at, form.is_product, float(sign))
            floors = x.floors[down] + y.floors[across]
            doubtful.append(outside(found[:, None], floors, np.zeros(1), np.inf))
            return found

        totals = form.totals(gaps, own.at(down), theirs.at(across))
        i, j = np.hstack(doubtful)
        return totals, (i, j)

    def _directly(
        self, x: PreparedSparse, y: PreparedSparse, i: np.ndarray, j: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of these pairs, and how many features each shares."""
        values, counts = np.empty(len(i), self.dtype), np.empty(len(i))
        for at, u, v, w in self._dense_pairs(x.raw, y.raw, i, j) if len(i) else ():
            check_stop()
            others = self._used - u.shape[1]
            if self._zeros_count and others:
                w = np.ones(u.shape[1]) if w is None else w
                w = np.r_[w, max(self._weight - w.sum(), self._weight * 1e-17)]
                u, v = (np.c_[each, np.zeros(len(each))] for each in (u, v))
            least = 0 if self.omits else None
            settings = replace(self._settings, size=u.shape[1], w=w, min_periods=least)
            kernel = self.metric.family(self.metric, settings)
            each = np.arange(len(u))
            sums = kernel.pairs(kernel.prepare(u), kernel.prepare(v), each, each)
            counts[at] = sums.count + (self._used - u.shape[1])
            values[at] = kernel.finish(sums)
        values[counts < (self.min_periods or 0)] = np.nan
        return values, counts

    def _dense_pairs(
        self, x: SparseRows, y: SparseRows, i: np.ndarray, j: np.ndarray
    ) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray | None]]:
        """Some of the pairs at a time: where they are, their two rows, and the columns' weights."""
        if self.w is not None:
            for span in spans(len(i), 1 if self.is_reproducible else WEIGHTED_PAIRS):
                both = x[i[span]], y[j[span]]
                columns = np.unique(np.r_[both[0].columns, both[1].columns, self._any_used])
                u, v = (
                    replace(
                        each, columns=np.searchsorted(columns, each.columns), features=len(columns)
                    )
                    for each in both
                )
                yield span, u.dense(FLOAT64), v.dense(FLOAT64), self.w[columns]
            return
        # A pair's width follows from it alone, so that equal pairs round alike wherever they are.
        lengths = (x.starts[i + 1] - x.starts[i]) + (y.starts[j + 1] - y.starts[j])
        exponents = np.frexp(np.maximum(lengths, LEAST_WIDTH) - 1)[1]
        for exponent in np.flatnonzero(np.bincount(exponents)).tolist():
            width = min(2**exponent, self.size)
            own = np.flatnonzero(exponents == exponent)
            for span in spans(len(own), max(1, GATHERED_CELLS // width)):
                at = own[span]
                yield at, *aligned(_entries(x), _entries(y), i[at], j[at], width), None

    @cached_property
    def _any_used(self) -> int:
        assert self.w is not None
        return int(self.w.argmax())
