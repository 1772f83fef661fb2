"""Neighbours: each tile is reduced as it is made.

A tile of scores, smallest for the closest pairs, is sifted against each query's cutoff. Where
the metric has a screen, the scores are rough, and what passes is computed again directly.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkdist.kernels.buffers import borrow
from chunkdist.kernels.select import keep_best, sift
from chunkdist.metrics.base import quietly
from chunkdist.rows.labels import join_labels
from chunkdist.rows.rows import Rows
from chunkdist.runtime.budget import spans
from chunkdist.runtime.runner import Runner, threaded
from chunkdist.tiles.loop import Tiler

NOBODY = np.iinfo(np.int64).max
EDGE_BYTES = 160  # At the peak, with the candidates for it or the copies that sorting makes.


class Edges(NamedTuple):
    """Pairs by position, in order of i, then score, then j. A similarity's score is minus it."""

    i: np.ndarray
    j: np.ndarray
    score: np.ndarray
    target: pd.Index | None = None

    def take(self, at: np.ndarray) -> "Edges":
        return Edges(*(None if each is None else each[at] for each in self))  # type: ignore[arg-type]

    @classmethod
    def none(cls, target: pd.Index | None = None) -> "Edges":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), target)

    @classmethod
    def chain(cls, parts: list["Edges"]) -> "Edges":
        i, j, score, targets = zip(*parts)
        target = None if targets[0] is None else join_labels(targets)
        return cls(np.concatenate(i), np.concatenate(j), np.concatenate(score), target)

    @classmethod
    def join(cls, parts: list["Edges"]) -> "Edges":
        edges = cls.chain(parts)
        return edges.take(np.lexsort((edges.j, edges.score, edges.i)))

    def as_graph(self, rows: int, columns: int, dtype: np.dtype, with_self: bool) -> Any:
        from scipy.sparse import csr_matrix  # Slow to import, and seldom needed.

        starts = np.searchsorted(self.i, np.arange(rows + 1))
        values, j = self.score.astype(dtype), self.j
        if with_self:
            values, j = np.insert(values, starts[:-1], 0), np.insert(j, starts[:-1], range(rows))
            starts += np.arange(rows + 1)
        return csr_matrix((values, j, starts), shape=(rows, columns))

    @property
    def rank(self) -> np.ndarray:
        """From 0, within each query."""
        at = np.arange(len(self.i))
        return at - np.maximum.accumulate(np.where(np.diff(self.i, prepend=-1), at, 0))


class TooManyPairs(MemoryError):
    pass


@dataclass(frozen=True)
class Search:
    """The `k` nearest, or else all within `threshold`."""

    tiler: Tiler
    k: int | None
    threshold: float | None
    is_self: bool
    once: bool
    """List a pair only under its lower position."""
    limit: int
    """The most pairs within the threshold to hold."""

    def run(self, queries: Rows, corpus: Rows) -> Edges:
        found, tiler = _Found(self, queries.rows), self.tiler
        skip = max(queries.rows.start - corpus.rows.start, 0) if self.once else 0
        x = _Group(tiler, queries)
        for span in spans(len(corpus), tiler.plan.batch, skip):
            found.scan(x, _Group(tiler, corpus[span]))
        edges = found.edges()
        return edges._replace(target=corpus.labels_at(edges.j))

    def in_parts(self, queries: Rows, corpus: Rows) -> Iterator[Edges]:
        """The same, for ever fewer queries at a time until their pairs are within the limit."""
        try:
            edges = [self.run(queries, corpus)]
        except TooManyPairs:
            if len(queries) == 1:
                raise
            edges = []
        for half in [] if edges else spans(len(queries), -(-len(queries) // 2)):
            yield from self.in_parts(queries[half], corpus)
        yield from edges

    def bare(self) -> "Search":
        """Enough for `merge`, without a metric that may be large to send."""
        return replace(self, tiler=None)  # type: ignore[arg-type]

    def merge(self, a: Edges, b: Edges) -> Edges:
        self.check(len(a.i) + len(b.i))
        edges = Edges.join([a, b])
        return edges if self.k is None else edges.take(np.flatnonzero(edges.rank < self.k))

    def check(self, pairs: int) -> None:
        if self.k is None and pairs > self.limit:
            raise TooManyPairs(
                f"More than {self.limit:,} pairs are within {self.threshold}, and they do not fit "
                "in memory. Tighten the threshold, or write them to disk with out='pairs.parquet'."
            )

    def among(self, rows: Rows, runner: Runner) -> Edges:
        """The k nearest within `rows`, on threads; each tile serves its rows and its columns."""
        found, plan = _Found(self, rows.rows), self.tiler.plan
        threads = min(plan.budget.threads, max(1, len(rows) // (4 * plan.strip)))
        count = 2 * max(threads, -(-len(rows) // (2 * plan.batch))) if len(rows) > plan.strip else 1
        cuts = [slice(len(rows) * n // count, len(rows) * (n + 1) // count) for n in range(count)]
        whole = self.tiler.prepare(rows) if len(rows) <= plan.batch * threads else None
        kept = [_Group(self.tiler, rows[cut], whole[cut]) for cut in cuts if whole is not None]

        def play(match: tuple[int, int]) -> None:
            groups = {n: kept[n] if kept else _Group(self.tiler, rows[cuts[n]]) for n in {*match}}
            found.scan(groups[match[0]], groups[match[1]], both=True)

        with runner.bar("Neighbours", count * (count + 1) // 2) as bar:
            for matches in _tournament(count):
                for _ in threaded(play, matches, threads):
                    bar.update()
        edges = found.edges()
        return edges._replace(target=rows.labels_at(edges.j))


def _tournament(groups: int) -> Iterator[list[tuple[int, int]]]:
    """Every pair of groups once, in rounds where none plays twice; so threads need no locks."""
    yield [(n, n) for n in range(groups)]
    last = groups - 1
    for turn in range(last):
        yield [
            (turn, last),
            *(((turn + n) % last, (turn - n) % last) for n in range(1, groups // 2)),
        ]


class _Group:
    """Consecutive rows, prepared, and cut into strips."""

    def __init__(self, tiler: Tiler, rows: Rows, ready: Any = None) -> None:
        self.start, self.ready = rows.rows.start, tiler.prepare(rows) if ready is None else ready
        self.strips = [(span, self.ready[span]) for span in spans(len(rows), tiler.plan.strip)]


class _Found:
    """What is known so far of some queries' neighbours."""

    def __init__(self, search: Search, queries: range) -> None:
        self.search, self.start, self.metric = search, queries.start, search.tiler.metric
        self.sign = -1 if self.metric.similarity else 1
        self.screens = self.metric.screens and not search.tiler.plan.wide
        self.dtype = np.dtype(np.float32 if self.screens else self.metric.dtype)
        shape = (len(queries), search.k or 0)
        self.heaps, self.cutoffs = (
            np.full(shape, np.inf, self.dtype),
            np.empty(shape[0], self.dtype),
        )
        self.scores, self.positions = np.full(shape, np.inf), np.full(shape, NOBODY)
        self.within: list[Edges] = []
        self.pairs = 0
        with np.errstate(over="ignore"):
            self.cutoffs[:] = np.inf if search.threshold is None else self._cutoff(search.threshold)

    def _cutoff(self, threshold: float) -> float:
        """A little loose: the reported value decides, and it is rounded."""
        if not self.screens:
            return self.sign * threshold
        slack = 1e-6 * max(abs(threshold), self.metric.similarity)
        return self.metric.score(threshold + self.sign * slack) + 1e-37

    def _side(self, group: _Group, span: slice, margin: np.ndarray, counts: bool = True) -> Any:
        start = group.start + span.start - self.start
        own = slice(start, start + len(margin)) if counts else slice(0)
        return span.start, margin, self.cutoffs[own], self.heaps[own]

    @quietly
    def scan(self, x: _Group, y: _Group, both: bool = False) -> None:
        """Offer each row of `y` to each row of `x`, and with `both`, the other way round too."""
        search, area = self.search, len(x.strips[0][1]) * len(y.strips[0][1])
        # Candidates wait, since most drop out as the cutoffs tighten. About k a row stay in.
        spare = area + (search.k or 0) * (len(x.ready) + both * len(y.ready))
        pairs = np.empty((2, 2 * spare + 2 * area), np.int64)
        lows = np.empty(pairs.shape[1], self.dtype)
        # In `pairs`, rows of y are numbered after those of x.
        shift, count = 0 if y is x else len(x.ready), 0
        for rows, u in x.strips:
            for columns, v in y.strips:
                ahead = (y.start + columns.start) - (x.start + rows.start)
                if (search.once and ahead + len(v) <= 1) or (both and y is x and ahead < 0):
                    continue
                scores, u_margin, v_margin = self._scores(u, v)
                if search.is_self and -len(v) < ahead < len(u):
                    gap = np.arange(len(v)) + ahead - np.arange(len(u))[:, None]
                    scores[gap <= 0 if search.once or both else gap == 0] = np.nan
                first, *rest = self._side(y, columns, v_margin, both)
                sides = self._side(x, rows, u_margin), (first + shift, *rest)
                count = sift(scores, *sides, both, pairs, lows, count)
                if count > 2 * spare:
                    count = self._settle(x, y, shift, pairs, lows, count, spare * 3 // 2)
        self._settle(x, y, shift, pairs, lows, count, 0)

    def _scores(self, u: Any, v: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.screens:
            return self.metric.screen(u, v)
        values = self.search.tiler.tile(u, v, borrow((len(u), len(v)), self.dtype))
        scores = values if self.sign > 0 else np.negative(values, out=values)
        return scores, np.zeros(len(u), self.dtype), np.zeros(len(v), self.dtype)

    def _settle(
        self,
        x: _Group,
        y: _Group,
        shift: int,
        pairs: np.ndarray,
        lows: np.ndarray,
        count: int,
        spare: int,
    ) -> int:
        """Drop candidates that the cutoffs have since passed. Take the rest, unless few wait."""
        position = np.r_[np.arange(len(x.ready)) + x.start, np.arange(len(y.ready)) + y.start]
        alive = np.flatnonzero(
            lows[:count] <= self.cutoffs[position[pairs[0, :count]] - self.start]
        )
        (a, b), scores = pairs[:, alive], lows[alive]
        if len(alive) <= spare:
            pairs[:, : len(alive)], lows[: len(alive)] = (a, b), scores
            return len(alive)
        if self.screens:
            sums = self.metric.pairs(x.ready, y.ready, np.minimum(a, b), np.maximum(a, b) - shift)
            scores = self.sign * self.metric.value(sums)
        i, j, scores = position[a], position[b], scores.astype(float)
        if self.search.threshold is None:
            keep_best(self.scores, self.positions, i - self.start, j, scores)
        else:
            # In the result's own precision, as the user's own comparison would be.
            close = scores <= self.sign * self.metric.dtype.type(self.search.threshold)
            self.within.append(Edges(i[close], j[close], scores[close]))
            self.pairs += len(self.within[-1].i)
            self.search.check(self.pairs)
        return 0

    def edges(self) -> Edges:
        if self.search.k is None:
            return Edges.join([Edges.none(), *self.within])
        order = np.lexsort((self.positions, self.scores))
        j, scores = (np.take_along_axis(a, order, 1).ravel() for a in (self.positions, self.scores))
        i = np.repeat(np.arange(len(order)) + self.start, self.search.k)
        return Edges(i, j, scores) if j.max() < NOBODY else Edges(i, j, scores).take(j < NOBODY)
