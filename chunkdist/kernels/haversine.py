"""Great-circle distance, and which of two columns is the latitude."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from chunkdist.kernels.kernel import Definition, Domain, Kernel
from chunkdist.kernels.prepared import Geometry, Pairs, PreparedRows, Sums
from chunkdist.kernels.settings import Settings
from chunkdist.loops.formula import Operand

EARTH_RADIUS = 6371.0088


class Chords(NamedTuple):
    """The chords to the other point and to its antipode. Together they fix any angle well."""

    near: np.ndarray
    far: np.ndarray


def _squared_chords(u: Operand, v: Operand) -> tuple[Operand, Operand]:
    return (u - v) ** 2, (u + v) ** 2


def _sin(degrees: np.ndarray) -> np.ndarray:
    return np.sin(np.radians(degrees))


def _cos(degrees: np.ndarray) -> np.ndarray:
    return _sin(90 - np.abs(degrees))  # Exact at the poles.


class Haversine(Kernel[Chords]):
    """Great-circle distance between places."""

    parameters = ()
    whole_rows = True
    gaps = "propagate"
    columns = "places"

    def __init__(self, metric: Definition, settings: Settings) -> None:
        super().__init__(metric, settings)
        self.latitude = self.preparation = _latitude_position(settings)

    @classmethod
    def domain(cls, settings: Settings) -> Domain:
        most = np.roll([90, 360], _latitude_position(settings))
        reason = "haversine takes degrees of latitude, within ±90, and longitude, within ±360"
        return Domain(-most, most, reason)

    @property
    def rounds_tiles_as_pairs(self) -> bool:
        return False

    def geometry(self) -> Geometry:
        return Geometry(_chord_of, resolution=1e-14)  # The unit vectors are rounded.

    def transform(self, batch: PreparedRows) -> PreparedRows:
        latitude, longitude = np.roll(batch.raw, self.latitude, axis=1).astype(float).T
        longitude -= 360 * np.round(longitude / 360)
        batch.raw = np.c_[latitude, longitude]
        circle = _cos(latitude)
        batch.rows = np.c_[circle * _cos(longitude), circle * _sin(longitude), _sin(latitude)]
        return batch

    def sum_features(self, x: PreparedRows, y: PreparedRows, at: Pairs | None) -> Sums[Chords]:
        if at is not None:
            return self.complete_sums(_exact_chords(x.raw[at[0]], y.raw[at[1]]), x, y, at)
        sums = self.sum_term(_squared_chords, np.add, x, y, None)
        near, far = (np.sqrt(square, out=square) for square in sums.totals)
        i, j = np.nonzero(near < 1e-4)  # Within 640 m, rounded unit vectors fall short.
        near[i, j], far[i, j] = _exact_chords(x.raw[i], y.raw[j])
        return sums.with_totals(Chords(near, far))

    def write_values(self, sums: Sums[Chords], out: np.ndarray) -> None:
        near, far = sums.totals
        np.multiply(np.arctan2(near, far, out=near), 2 * EARTH_RADIUS, out=out)


def _chord_of(kilometres: np.ndarray) -> np.ndarray:
    return 2 * np.sin(np.clip(kilometres / (2 * EARTH_RADIUS), -np.pi / 2, np.pi / 2))


def _exact_chords(u: np.ndarray, v: np.ndarray) -> Chords:
    (lat1, lon1), (lat2, lon2) = u.T, v.T
    across = (180 - np.abs(lon1)) + (180 - np.abs(lon2))
    apart, circles = np.abs(lon1 - lon2), np.sqrt(_cos(lat1) * _cos(lat2))
    half = np.where(apart > 180, across, apart) / 2
    near = np.hypot(_sin((lat1 - lat2) / 2), circles * _sin(half))
    far = np.hypot(_sin((lat1 + lat2) / 2), circles * _cos(half))
    return Chords(near, far)


def _latitude_position(settings: Settings) -> int:
    if settings.size != 2:
        raise ValueError(
            f"haversine takes 2 features, latitude and longitude, not {settings.size}. "
            "Choose them with columns=."
        )
    if settings.names is None:
        return 0
    first, second = names = settings.names.tolist()
    likeness = _latitude_likeness(first, second), _latitude_likeness(second, first)
    if likeness[0] == likeness[1] != 0:
        raise ValueError(
            f"haversine takes a latitude and a longitude, but {names} are both "
            f"{'latitudes' if likeness[0] > 0 else 'longitudes'}. Choose others with columns=."
        )
    return int(likeness[1] > likeness[0])


def look_like_radians(settings: Settings, low: np.ndarray, high: np.ndarray) -> bool:
    """Whether places with these extremes would, as degrees, all lie in the sea off West Africa."""
    extremes = np.abs([low, high])
    most = np.roll([np.pi / 2, 2 * np.pi], _latitude_position(settings))
    return bool((extremes <= most * (1 + 1e-6)).all() and (extremes % 1).any())


def names_say_which(first: Hashable, second: Hashable) -> bool:
    return _latitude_likeness(first, second) != _latitude_likeness(second, first)


def place_names(names: Sequence[Hashable]) -> tuple[Hashable, Hashable] | None:
    """The latitude and the longitude among these, if their names leave no doubt."""
    if len(names) == 2:
        likeness = [_latitude_likeness(*names), _latitude_likeness(*reversed(names))]
    else:  # Beside other columns, x and y could be anything.
        likeness = [_latitude_likeness(n, "") * ("l" in str(n).lower()) for n in names]
    if likeness.count(1) != 1 or likeness.count(-1) != 1:
        return None
    return names[likeness.index(1)], names[likeness.index(-1)]


def _words(name: Hashable) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))).lower()


def _latitude_likeness(name: Hashable, other: Hashable) -> int:
    """1 for the name of a latitude, −1 for that of a longitude, and otherwise 0."""
    words, others = _words(name), _words(other)
    endings = r"lats?\b", r"(lon|long|lng)s?\b"
    # "reclat" is a latitude beside "reclong", but "flat" is none.
    if re.search(endings[0], words) and re.search(endings[1], others):
        return 1
    if re.search(endings[1], words) and re.search(endings[0], others):
        return -1
    latitude = re.search(rf"latitud|\b{endings[0]}", words)
    longitude = re.search(rf"longitud|\b{endings[1]}", words)
    if not latitude and not longitude:
        latitude, longitude = re.search(r"\by\b", words), re.search(r"\bx\b", words)
    return bool(latitude) - bool(longitude)
