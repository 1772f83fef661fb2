"""Metrics that prepare their rows in a way of their own: Jensen-Shannon, haversine and Gower."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from chunkdist.metrics.base import Domain, Metric
from chunkdist.metrics.block import Block, Sums, inverse, ratio, shared_features
from chunkdist.stats.moments import Moments

EARTH_RADIUS = 6371.0088


def _divergence(p: Any, q: Any) -> Any:
    """(p·log(p/m) + q·log(q/m)) / 2, where m is their mean."""
    total, larger = p + q, np.maximum(p, q)
    inverse = 2 / np.maximum(total, 1e-300)
    direct = p * np.log(np.maximum(p * inverse, 1e-300)) + q * np.log(
        np.maximum(q * inverse, 1e-300)
    )
    # For near values the two logarithms cancel, and a series takes over.
    t2, series = ((p - q) * inverse * 0.5) ** 2, 0.0
    for n in range(6, 0, -1):
        series = (series + 1 / (2 * n * (2 * n - 1))) * t2
    return np.where((t2 < 0.005) | (larger < 1e-290), total * series, direct) * 0.5


def _proportions(values: np.ndarray) -> np.ndarray:
    scaled = ratio(values, np.fmax.reduce(values, axis=1, dtype=float)[:, None])
    return ratio(scaled, np.nansum(scaled, axis=1)[:, None])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JensenShannon(Metric):
    term: Callable[..., Any] = _divergence
    finish: Callable[..., Any] | None = np.sqrt
    symmetric: bool = True
    total: Literal["sum", "mean", "ratio"] = "ratio"
    bounds: tuple[float, float] | None = (0, np.log(2) ** 0.5)
    parameters: tuple[str, ...] = ()
    whole_rows: ClassVar[bool] = True

    @property
    def domain(self) -> Domain:
        return 0, np.inf, "jensenshannon compares proportions, which are not negative"

    def _transform(self, block: Block) -> Block:
        block.rows = _proportions(block.raw)
        return block

    def tile(self, x: Block, y: Block) -> Sums:
        sums = super().tile(x, y)
        if self._has_gaps(x, y):
            i, j = np.nonzero(x.incomplete[:, None] | y.incomplete)
            sums.parts[0][i, j] = self.pairs(x, y, i, j).parts[0]
        return sums

    def pairs(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        sums = super().pairs(x, y, i, j)
        if self._has_gaps(x, y):
            totals = []
            for u, v in shared_features(x.raw, y.raw, i, j):
                each = np.arange(len(u))
                totals.append(super().pairs(self.prepare(u), self.prepare(v), each, each).parts[0])
            sums.parts = [np.concatenate(totals)]
        return sums


def _chords(u: Any, v: Any) -> tuple[Any, Any]:
    """Squared, to the other point and to its antipode; together they fix any angle well."""
    return (u - v) ** 2, (u + v) ** 2


def _sin(degrees: Any) -> np.ndarray:
    return np.sin(np.radians(degrees))


def _cos(degrees: Any) -> np.ndarray:
    return _sin(90 - np.abs(degrees))  # Exact at the poles.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Haversine(Metric):
    term: Callable[..., Any] = _chords
    symmetric: bool = True
    parameters: tuple[str, ...] = ()
    whole_rows: ClassVar[bool] = True
    gaps: ClassVar[Literal["propagate"]] = "propagate"
    latitude: int = 0
    """Which of the two features it is."""

    @property
    def domain(self) -> Domain:
        most = np.roll([90, np.inf], self.latitude)
        return -most, most, "haversine takes latitude, within ±90, and then longitude, in degrees"

    def configure(self, **parameters: Any) -> Self:
        if parameters["size"] != 2:
            raise ValueError(
                f"haversine takes 2 features, latitude and longitude, not {parameters['size']}. "
                "Choose them with columns=."
            )
        first, second = map(
            _latitude_likeness, ("", "") if self.features is None else self.features
        )
        return super().configure(**parameters, latitude=int(second > first))

    def _transform(self, block: Block) -> Block:
        latitude, longitude = np.roll(block.raw, self.latitude, axis=1).astype(float).T
        longitude = np.fmod(longitude, 360)
        longitude -= 360 * np.round(longitude / 360)
        block.raw = np.c_[latitude, longitude]
        circle = _cos(latitude)
        block.rows = np.c_[circle * _cos(longitude), circle * _sin(longitude), _sin(latitude)]
        return block

    def tile(self, x: Block, y: Block) -> Sums:
        sums = super().tile(x, y)
        for square in sums.parts:
            np.sqrt(square, out=square)
        i, j = np.nonzero(sums.parts[0] < 1e-4)  # Within 640 m, rounded unit vectors fall short.
        for part, exact in zip(sums.parts, self.pairs(x, y, i, j).parts):
            part[i, j] = exact
        return sums

    def pairs(self, x: Block, y: Block, i: np.ndarray, j: np.ndarray) -> Sums:
        (lat1, lon1), (lat2, lon2) = x.raw[i].T, y.raw[j].T
        across = (180 - np.abs(lon1)) + (180 - np.abs(lon2))
        apart, circles = np.abs(lon1 - lon2), np.sqrt(_cos(lat1) * _cos(lat2))
        half = np.where(apart > 180, across, apart) / 2
        near = np.hypot(_sin((lat1 - lat2) / 2), circles * _sin(half))
        far = np.hypot(_sin((lat1 + lat2) / 2), circles * _cos(half))
        return self._sums([near, far], x, y, (i, j))

    def _finish(self, sums: Sums, out: np.ndarray) -> None:
        near, far = sums.parts
        np.multiply(np.arctan2(near, far, out=near), 2 * EARTH_RADIUS, out=out)


def _latitude_likeness(name: Any) -> int:
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))).lower()
    latitude = re.search(r"latitud|lats?\b|\by\b", words)
    longitude = re.search(r"longitud|(lon|long|lng)s?\b|\bx\b", words)
    return bool(latitude) - bool(longitude)


def _share_of_range(u: Any, v: Any, scale: Any = 1) -> Any:
    return np.minimum(np.abs(u - v) * scale, 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Gower(Metric):
    """Nominal values arrive as whole-number codes, so with a range of 1 they score 0 or 1."""

    term: Callable[..., Any] = _share_of_range
    symmetric: bool = True
    total: Literal["sum", "mean", "ratio"] = "mean"
    bounds: tuple[float, float] | None = (0, 1)
    min_periods: int | None = 1
    mixed: ClassVar[bool] = True
    gaps: ClassVar[Literal["omit"]] = "omit"

    @property
    def needs(self) -> Literal["spread", "covariance"] | None:
        return "spread" if self.scale is None else None

    def learn(self, moments: Moments, precision: np.ndarray, nominal: np.ndarray) -> Self:
        half_range = np.where(moments.varies, moments.high / 2 - moments.low / 2, np.inf)
        return replace(self, scale=np.where(nominal, 1, 0.5 * inverse(half_range)))
