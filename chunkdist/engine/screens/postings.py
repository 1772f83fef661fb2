"""A screen for sparse rows: an inverted index over each batch of the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import can_be_neighbor
from chunkdist.engine.tiles import Cutoffs, DenseTiling, Meeting, Tile, Tiling, listed
from chunkdist.kernels.sparse import PreparedSparse
from chunkdist.kernels.sparse_forms import Form
from chunkdist.loops import sparse_search
from chunkdist.loops.candidates import Candidates
from chunkdist.loops.numerics import quietly, ratio
from chunkdist.loops.sparse_search import IndexedRows, Queries, Rules
from chunkdist.runtime.cache import cached
from chunkdist.runtime.progress import advance

PAUSE_PAIRS = 2**26
LISTED_SHARE = 1 / 128  # Of all pairs; listing more costs as much as whole tiles do.


def _batch(rows: Batch) -> PreparedSparse:
    assert isinstance(rows.data, PreparedSparse)
    return rows.data


def _errors(batch: PreparedSparse, form: Form) -> np.ndarray:
    terms = batch.in_form[1]
    return ratio(terms.errors, terms.magnitudes) if form.is_ratio else terms.errors


@cached
def _suits_a_screen(batch: PreparedSparse) -> bool:
    rows, terms = batch.in_form
    form, has_gaps = batch.kernel.form, batch.kernel.omits and batch.incomplete.any()
    assert form is not None
    return bool(np.isfinite(terms.errors).all() and form.is_exact_for(rows) and not has_gaps)


@cached
def _indexed(batch: PreparedSparse) -> IndexedRows:
    rows, terms = batch.in_form
    form, lists = batch.kernel.form, batch.postings
    assert form is not None
    errors, norms = _errors(batch, form), np.sqrt(terms.magnitudes)
    classes = terms.sizes > 0 if form.is_ratio else terms.sizes
    by_size = np.argsort(classes, kind="stable")
    changes = classes[by_size[1:]] != classes[by_size[:-1]]
    return IndexedRows(
        postings=lists,
        peaks=np.maximum.reduceat(np.abs(lists.values), lists.starts[:-1]),
        starts=rows.starts,
        values=rows.values,
        sizes=terms.sizes,
        norms=norms,
        errors=errors,
        by_size=by_size,
        class_starts=np.flatnonzero(np.r_[True, changes, True]),
        extremes=(terms.sizes.min(), terms.sizes.max(), norms.max(), errors.max()),
    )


@dataclass(frozen=True, eq=False)
class PostingsScreen(Tiling):
    """A screen that walks only the entries that a query shares with the corpus."""

    fallback: DenseTiling

    can_mirror = False

    @quietly
    def make_ready(self, corpus: Batch, k: int | None) -> None:
        _indexed(_batch(corpus))
        can_be_neighbor(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        x, y, kernel = _batch(batches.x), _batch(batches.y), batches.evaluator.kernel
        assert cutoffs is not None and x.kernel.form is not None
        # Handicaps keep the walk from telling which k are the closest.
        k, form = None if len(batches.y.handicaps) else cutoffs.k, x.kernel.form
        if not (_suits_a_screen(x) and _suits_a_screen(y)):
            yield from self.fallback.tiles(batches, cutoffs)
            return
        values = -cutoffs.x if kernel.metric.similarity else cutoffs.x
        highs = np.where(cutoffs.x == np.inf, np.inf, form.gap_of(values))
        (rows, terms), limits = x.in_form, np.finfo(kernel.dtype)
        entries = rows.starts, rows.columns, rows.values
        queries = Queries(*entries, terms.offsets, terms.factors, _errors(x, form), highs)
        resolution = float(4 * limits.eps if form.is_bounded else 4 * limits.tiny)
        rules = Rules(form.is_product, form.is_ratio, resolution, k or 0)
        corpus, is_open = _indexed(y), can_be_neighbor(batches.y, k)
        most, allowed = batches.evaluator.sizes.listed_pairs, batches.allowed
        found = Candidates.with_room(len(y) + most)
        order = np.flatnonzero(x.is_defined & (allowed.first < allowed.stop))
        while len(order):
            some = order[: 1 + PAUSE_PAIRS // len(y)]
            done, count = sparse_search.search(
                rules, queries, corpus, some, allowed, is_open, found
            )
            is_crowded = count > done * (LISTED_SHARE * len(y) + 4 * (k or 0) + 4)
            if is_crowded and count > LISTED_SHARE * self.fallback.size * len(y):
                stop = np.where(np.arange(len(x)) < order[0], 0, allowed.stop)
                yield from self.fallback.tiles(
                    batches._replace(allowed=allowed._replace(stop=stop)), cutoffs
                )
                return
            yield from listed(batches, cutoffs, found.i[:count], found.j[:count])
            advance(int((allowed.stop - allowed.first)[order[:done]].sum()))
            order = order[done:]
