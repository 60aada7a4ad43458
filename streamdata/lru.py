"""A cache that forgets what was used least recently."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

# One lock for all caches, so that a fork can wait for it. A finalizer may take it a second time.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


class Lru(Generic[K, V]):
    """The most recently used values whose sizes add up to at most `limit`, and always the latest.

    `size` measures a value; by default each counts as 1. `evicted` is told each key that had to
    go. Threads may share a cache. A fork inherits its values, and a pickle leaves them behind.
    """

    def __init__(
        self,
        limit: int,
        size: Callable[[V], int] | None = None,
        evicted: Callable[[K], object] | None = None,
    ) -> None:
        self.limit, self._size, self._evicted = limit, size, evicted
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._total = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Lru, (self.limit, self._size, self._evicted)

    def find(self, key: K) -> V | None:
        """The value, if it is there. This takes no lock, since it is on hot paths."""
        try:
            self._entries.move_to_end(key)
            return self._entries[key][0]
        except KeyError:
            return None

    def get(self, key: K, make: Callable[[], V]) -> V:
        """The value, made if need be. Threads that race may each make one, but get the same."""
        value = self.find(key)
        return self.keep(key, make()) if value is None else value

    def keep(self, key: K, value: V) -> V:
        """Add a value, unless the key has one. Returns the one that it has now."""
        size, oldest = self._size(value) if self._size else 1, []
        with _lock:
            if (found := self.find(key)) is not None:
                return found
            self._entries[key] = value, size
            self._total += size
            while self._total > self.limit and len(self._entries) > 1:
                oldest.append(self._entries.popitem(last=False))  # They die outside the lock.
                self._total -= oldest[-1][1][1]
        if self._evicted:
            for old_key, _ in oldest:
                self._evicted(old_key)
        return value

    def drop(self, key: K) -> None:
        with _lock:
            entry = self._entries.pop(key, None)
            self._total -= entry[1] if entry else 0
