"""`Cache`: things that are made once, whichever thread asks first."""

import math
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial, wraps
from typing import Any, Protocol, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
NOT_MADE = object()


class _Entry:
    def __init__(self, size: int) -> None:
        self.size, self.lock = size, threading.Lock()
        self.value: Any = NOT_MADE


class Cache:
    """A store of what has been made so far, which stays in its own process.

    A copy in another process starts empty. If it has a `name`, all copies there are one.
    """

    def __init__(self, capacity: float = math.inf, name: str | None = None) -> None:
        self.capacity, self.name = capacity, name
        self._entries: dict[Hashable, _Entry] = {}
        self._size, self._lock = 0, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return (_named if self.name else Cache), (self.capacity, self.name)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable, make: Callable[[], T], size: int = 0) -> T:
        """What `make` gives, or gave for this key.

        Once the sizes add up to more than the capacity, the least recently used make room. What
        has no size stays.
        """
        entry = self._entries.get(key)
        if entry is None or entry.size:
            entry = self._as_latest(key, size)
        if entry.value is NOT_MADE:
            with entry.lock:
                if entry.value is NOT_MADE:
                    entry.value = make()
        return entry.value

    def _as_latest(self, key: Hashable, size: int) -> _Entry:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None:
                entry, self._size = _Entry(size), self._size + size
            while self._size > max(self.capacity, entry.size):
                oldest = next(key for key, each in self._entries.items() if each.size)
                self._size -= self._entries.pop(oldest).size
            self._entries[key] = entry
        return entry

    def clear(self) -> None:
        with self._lock:
            self._entries, self._size = {}, 0


@lru_cache(maxsize=2)  # A job clears its own. This bounds what killed jobs leave on a worker.
def _named(capacity: float, name: str) -> Cache:
    return Cache(capacity, name)


class HasCache(Protocol):
    """Anything with a cache of its own."""

    cache: Cache


Holder = TypeVar("Holder", bound=HasCache)


def cached(make: Callable[[Holder, *Arguments], T]) -> Callable[[Holder, *Arguments], T]:
    """Keep a function's results in the cache of its first argument, such as a batch of rows."""

    @wraps(make)
    def get(holder: Holder, *arguments: *Arguments) -> T:
        return holder.cache.get((make, *arguments), partial(make, holder, *arguments))

    return get
