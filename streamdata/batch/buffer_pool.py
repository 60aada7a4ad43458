"""Recycled memory. Fresh pages cost more than the copy into them, so none are thrown away."""

import math
import mmap
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

SMALL_BYTES = 128 << 10  # The allocator recycles these by itself.
_KEPT = 64

_by_address: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()

# glibc hands freed memory back to the system, unless it has once freed a block of half that size.
# Without this one, the steps' temporary blocks would be fresh pages every time.
np.empty(24 << 20, np.uint8)


def capacity_for(size: int) -> int:
    """Generous, so that the next batch fits too. Pages cost nothing until they are touched."""
    return 1 << (size - 1).bit_length()


def lend(memory: np.ndarray, size: int, returned: Callable[[], None]) -> np.ndarray:
    """The first bytes of `memory`; `returned` is called once the last view of them has died."""
    lease = np.frombuffer(memory.data, np.uint8, size)  # Views of this have it as their base.
    weakref.finalize(lease, returned).atexit = False
    _by_address[memory.ctypes.data] = memory
    return lease


def recycled_at(address: int) -> np.ndarray | None:
    """The memory that `lend` has lent from this address on, if any."""
    return _by_address.get(address)


def _whole_pages(size: int) -> np.ndarray:
    """They can be pinned without their neighbours."""
    memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    return memory[-memory.ctypes.data % mmap.PAGESIZE :][:size]


class BufferPool:
    """Hands out arrays, and reuses one only when nothing refers to it any more.

    It takes no lock, since buffers come back from the garbage collector, in any thread.
    """

    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=_KEPT)

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, ()

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < SMALL_BYTES:
            return np.empty(shape, dtype)
        return self.bytes(size).view(dtype).reshape(shape)

    def bytes(self, size: int) -> np.ndarray:
        free = []
        try:
            while True:
                free.append(self._free.pop())  # The latest first: it may still be in the cache.
        except IndexError:
            pass
        fitting = [at for at, memory in enumerate(free) if size <= len(memory) <= 8 * size]
        if fitting:
            memory = free.pop(min(fitting, key=lambda at: len(free[at])))
        else:
            memory = _whole_pages(capacity_for(size))
            outgrown = [at for at, other in enumerate(free) if size / 4 <= len(other) < size]
            if outgrown:  # The new one can do its work, so the pool need not grow.
                del free[outgrown[0]]
        self._free.extend(reversed(free))
        return lend(memory, size, lambda: self._free.append(memory))
