"""Metrics of the angle between two rows: cosine, Pearson, Spearman and their relatives.

All start from the squared distance between the rows scaled to length 1, which is 2(1 − r) and
keeps its digits for near pairs. Each block of features is scaled on its own. Its sums carry the
rows' means and spreads, from which blocks merge exactly, so long rows need no earlier pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from chunkdist.kernels import reduce
from chunkdist.kernels.elementwise import evaluate
from chunkdist.kernels.formula import Formula, trace
from chunkdist.kernels.rows import average_ranks, close_rank_gaps, unit_rows
from chunkdist.metrics.base import Metric
from chunkdist.metrics.block import Block, Sums, ratio, shared_features
from chunkdist.metrics.minkowski import Minkowski

ROUNDING = 2.0**-48  # Of a squared distance near 2.


class Side(NamedTuple):
    """One row of a pair, over the features so far. Its mean is origin + offset."""

    origin: np.ndarray
    offset: np.ndarray
    spread: np.ndarray


def _unpack(sums: Sums) -> tuple[np.ndarray, Side, Side]:
    return sums.parts[0], Side(*sums.parts[1:4]), Side(*sums.parts[4:])


def half_square(square: Any, u: Any, v: Any, weight: Any) -> Any:
    """1 − r, or NaN where a row has no length. Rows with nothing in common tie exactly."""
    half = np.where(np.abs(square - 2) < ROUNDING, 1, square * 0.5)
    return np.where((u == 0) | (v == 0), np.nan, half)


def cosine(square: Any, u: Any, v: Any, weight: Any) -> Any:
    return 1 - half_square(square, u, v, weight)


def normalized_square(square: Any, u: Any, v: Any, weight: Any) -> Any:
    larger = np.maximum(u, v)
    share, rest = ratio(np.minimum(u, v), larger), ratio(u - v, larger)
    return (rest * rest + share * square) / (2 + 2 * share * share)


def covariance(square: Any, u: Any, v: Any, weight: Any) -> Any:
    return (1 - square / 2) * u * v * (weight / (weight - 1))


@cache
def _shared_sums(weighted: bool) -> Formula:
    def term(u: Any, v: Any, root: Any = 1) -> tuple[Any, ...]:
        both = (u == u) & (v == v)
        u, v = np.where(both, u, 0), np.where(both, v, 0)
        if weighted:
            return u * u, v * v, u * v, u * root, v * root, both & (root > 0), both * root * root
        return u * u, v * v, u * v, u, v, both

    return trace(term, 2 + weighted)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Angular(Metric):
    """`finish` takes the squared distance of the unit rows, both spreads and the weight."""

    term: Callable[..., Any] = np.multiply
    finish: Callable[..., Any] = half_square
    symmetric: bool = True
    centred: bool = False

    @cached_property
    def _unit_distance(self) -> Minkowski:
        return Minkowski(
            name=self.name, root=False, size=self.size, dtype=self.dtype, float32=self.float32
        )

    def _unit_rows(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return unit_rows(
            values, np.ones(values.shape[1]) if self.w is None else self.w, self.centred
        )

    def _transform(self, block: Block) -> Block:
        block.rows, block.notes = self._unit_rows(block.raw)
        return block

    def _with_sides(self, square: Sums, x: Block, y: Block, at: Any = None) -> Sums:
        assert x.notes is not None and y.notes is not None
        i, j = at or (np.s_[:, None], np.s_[:])
        total, *units = square.parts
        total = total * units[0] ** 2 if units else total
        sides = [*(note[i] for note in x.notes[1:]), *(note[j] for note in y.notes[1:])]
        return self._sums([total, *sides], x, y, at)

    def tile(self, x: Block, y: Block) -> Sums:
        if not self._has_gaps(x, y):
            return self._with_sides(self._unit_distance.tile(x, y), x, y)
        sums, sound = self._estimate_with_gaps(x, y)
        i, j = np.nonzero(~sound)
        if len(i):
            for part, exact in zip(sums.parts, self.pairs(x, y, i, j).parts):
                part[i, j] = exact
        return sums

    def _estimate_with_gaps(self, x: Block, y: Block) -> tuple[Sums, np.ndarray]:
        """Sums from one pass over the shared features, and where that pass kept its digits."""
        assert x.notes is not None and y.notes is not None
        roots = [] if self.w is None else [np.sqrt(self.w)]
        if "gaps" not in y.cache:
            y.cache["gaps"] = reduce.pack(y.rows, reduce.FLOAT64)
        found = reduce.tile(_shared_sums(bool(roots)), "add", x.rows, y.cache["gaps"], *roots)
        uu, vv, uv, u, v, count, weight = *found[:6], found[-1]
        sides, lengths, sound = [], [], True
        for squares, total, notes in ((uu, u, x.notes[:, :, None]), (vv, v, y.notes[:, None])):
            mean = ratio(total, weight) * self.centred
            centred = squares - total * mean
            sound = sound & (centred > squares / 2) & (squares > 1e-200)
            lengths.append(np.sqrt(np.abs(centred)))
            size = notes[3] * np.sqrt(notes[0])
            origin = np.broadcast_to(notes[1], mean.shape).copy()
            sides += [origin, notes[2] + mean * size, ratio(lengths[-1], np.sqrt(weight)) * size]
        square = 2 - 2 * ratio(uv - ratio(u * v, weight) * self.centred, lengths[0] * lengths[1])
        sums = self._sums([square, *sides], x, y)
        sums.count, sums.weight = count, weight
        return sums, (sound & (square > 1e-3)) | (count == 0)

    def _restrict(self, rows: np.ndarray) -> None:
        """Bring rows up to date, in place, after they lost the features that a pair ignores."""

    def pairs(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        if not self._has_gaps(x, y):
            return self._with_sides(self._unit_distance.pairs(x, y, i, j), x, y, (i, j))
        found = []
        for u, v in shared_features(x.raw, y.raw, i, j):
            self._restrict(u)
            self._restrict(v)
            (a, a_notes), (b, b_notes) = self._unit_rows(u), self._unit_rows(v)
            count = (~np.isnan(u) & (True if self.w is None else self.w > 0)).sum(axis=1)
            found.append(
                [count, a_notes[0], np.nansum((a - b) ** 2, axis=1), *a_notes[1:], *b_notes[1:]]
            )
        count, weight, *parts = np.concatenate(found, axis=1)
        return Sums(parts, (x.incomplete[i], y.incomplete[j]), count, weight)

    def _merge_parts(self, a: Sums, b: Sums) -> list[np.ndarray]:
        (a_square, *a_sides), (b_square, *b_sides) = _unpack(a), _unpack(b)
        a_share, b_share = (ratio(each.weight, a.weight + b.weight) for each in (a, b))
        sides, directions = [], []
        for first, second in zip(a_sides, b_sides):
            origin = np.where(a_share > 0, first.origin, second.origin)
            offset = np.where(a_share > 0, first.offset, second.offset)
            shift = np.where(b_share > 0, (second.origin - origin) + (second.offset - offset), 0)
            # The whole unit row lies along its two parts and the step between their means.
            along = [first.spread * np.sqrt(a_share), second.spread * np.sqrt(b_share),
                     shift * np.sqrt(a_share * b_share)]  # fmt: skip
            spread = np.hypot(np.hypot(along[0], along[1]), along[2])
            directions.append([ratio(each, spread) for each in along])
            sides += [origin, offset + shift * b_share, spread]
        u, v = directions
        square = u[0] * v[0] * a_square + u[1] * v[1] * b_square
        return [square + sum((one - other) ** 2 for one, other in zip(u, v)), *sides]

    def _finish(self, sums: Sums, out: np.ndarray) -> None:
        square, u, v = _unpack(sums)
        evaluate(self.finish, self.bounds, out, square, u.spread, v.spread, np.float64(sums.weight))

    @property
    def screens(self) -> bool:
        return (
            self.finish in (half_square, cosine) and self._unit_distance.screens and not self.omits
        )

    def screen(self, x: Block, y: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert x.notes is not None and y.notes is not None
        scores, x_margin, y_margin = self._unit_distance.screen(x, y)
        return (
            scores,
            np.where(x.notes[3], x_margin, np.nan),
            np.where(y.notes[3], y_margin, np.nan),
        )

    def score(self, value: float) -> float:
        return 2 * (1 - value if self.similarity else value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Ranked(Angular):
    """The same, on each row's average ranks."""

    centred: bool = True
    parameters: tuple[str, ...] = ()
    whole_rows: ClassVar[bool] = True

    def _transform(self, block: Block) -> Block:
        ranks = average_ranks(block.raw, np.argsort(block.raw, axis=1))
        block.raw = ranks
        return super()._transform(block)

    def _estimate_with_gaps(self, x: Block, y: Block) -> tuple[Sums, np.ndarray]:
        assert x.notes is not None and y.notes is not None
        sums, sound = super()._estimate_with_gaps(x, y)
        same_features = (sums.count == x.notes[0][:, None]) & (sums.count == y.notes[0])
        return sums, sound & (same_features | (sums.count == 0))

    def _restrict(self, rows: np.ndarray) -> None:
        close_rank_gaps(rows)
