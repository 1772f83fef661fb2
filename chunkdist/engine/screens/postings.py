"""A screen for sparse rows: an inverted index over each batch of the corpus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pandas.util import hash_array

from chunkdist.engine.batches import Batch
from chunkdist.engine.screens.placement import count_copies
from chunkdist.engine.tile import Meeting, Tile
from chunkdist.engine.tilings import Cutoffs, DenseTiling, Tiling, listed
from chunkdist.kernels.sparse import PreparedSparse, SparseKernel
from chunkdist.kernels.sparse_forms import Form
from chunkdist.loops import sparse_search
from chunkdist.loops.candidates import Candidates
from chunkdist.loops.numerics import quietly, ratio
from chunkdist.loops.sparse_search import IndexedRows, Queries, Rules
from chunkdist.runtime.grid import spans
from chunkdist.runtime.progress import advance

PAUSE_PAIRS = 2**26
LISTED_SHARE = 1 / 128  # Of all pairs; listing more costs as much as whole tiles do.


def _batch(rows: Batch) -> PreparedSparse:
    assert isinstance(rows.data, PreparedSparse)
    return rows.data


@dataclass(frozen=True, eq=False)
class PostingsScreen(Tiling):
    kernel: SparseKernel
    form: Form
    fallback: DenseTiling

    can_mirror = False

    def _errors(self, batch: PreparedSparse) -> np.ndarray:
        terms = batch.in_form[1]
        return ratio(terms.errors, terms.magnitudes) if self.form.is_ratio else terms.errors

    def _suits(self, batch: PreparedSparse) -> bool:
        if "suits" not in batch.cache:
            (rows, terms) = batch.in_form
            omits = self.kernel.omits and batch.incomplete.any()
            is_sound = np.isfinite(terms.errors).all() and self.form.is_exact_for(rows)
            batch.cache["suits"] = is_sound and not omits
        return batch.cache["suits"]

    def _corpus(self, batch: PreparedSparse) -> IndexedRows:
        if "corpus" not in batch.cache:
            (rows, terms) = batch.in_form
            lists = batch.postings
            errors = self._errors(batch)
            classes = terms.sizes > 0 if self.form.is_ratio else terms.sizes
            by_size = np.argsort(classes, kind="stable")
            norms = np.sqrt(terms.magnitudes)
            changes = classes[by_size[1:]] != classes[by_size[:-1]]
            batch.cache["corpus"] = IndexedRows(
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
        return batch.cache["corpus"]

    @staticmethod
    def _can_be_neighbor(corpus: Batch, k: int | None) -> np.ndarray:
        batch = _batch(corpus)
        if k is None:
            return batch.is_defined
        if "copies" not in corpus.cache:  # Rows whose 128 bits of hash agree count as identical.
            rows, columns = batch.raw, hash_array(batch.raw.columns)
            hashes = [
                hash_array(hash_array(rows.values.view(np.uint64) + n) ^ columns) for n in (1, 2)
            ]
            sums = [np.diff(np.r_[np.uint64(0), np.cumsum(each)][rows.starts]) for each in hashes]
            corpus.cache["copies"] = count_copies(np.stack(sums, axis=1), corpus)
        return batch.is_defined & (corpus.cache["copies"] <= k)

    @quietly
    def make_ready(self, corpus: Batch, k: int | None) -> None:
        self._corpus(_batch(corpus))
        self._can_be_neighbor(corpus, k)

    def tiles(self, batches: Meeting, cutoffs: Cutoffs | None) -> Iterator[Tile]:
        assert cutoffs is not None
        x, y, k, form = _batch(batches.x), _batch(batches.y), cutoffs.k, self.form
        if not (self._suits(x) and self._suits(y)):
            yield from self.fallback.tiles(batches, cutoffs)
            return
        values = -cutoffs.x if self.kernel.metric.similarity else cutoffs.x
        highs = np.where(cutoffs.x == np.inf, np.inf, form.gap_of(values))
        (rows, terms), limits = x.in_form, np.finfo(self.kernel.dtype)
        entries = rows.starts, rows.columns, rows.values
        queries = Queries(*entries, terms.offsets, terms.factors, self._errors(x), highs)
        resolution = float(4 * limits.eps if form.is_bounded else 4 * limits.tiny)
        rules = Rules(form.is_product, form.is_ratio, resolution, k or 0)
        corpus, is_open = self._corpus(y), self._can_be_neighbor(batches.y, k)
        most, allowed = batches.evaluator.sizes.listed_pairs, batches.allowed
        found = Candidates(*(np.empty(len(y) + most, kind) for kind in (np.int32, np.int32, float)))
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
            for span in spans(count, most):
                yield from listed(batches, cutoffs, found.i[span], found.j[span])
            advance(int((allowed.stop - allowed.first)[order[:done]].sum()))
            order = order[done:]
