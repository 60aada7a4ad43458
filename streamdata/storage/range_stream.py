"""Bytes that are read by range, as a seekable stream."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np

_FIRST_READ, _LARGEST_READ = 64 << 10, 8 << 20


class RangeStream(io.RawIOBase):
    """A file of `size` bytes. `fill(start, out)` puts those from `start` on into a uint8 array.

    The ranges grow while reading is in order, and start small after a seek.
    """

    def __init__(self, size: int, fill: Callable[[int, np.ndarray], object]) -> None:
        self._size, self._fill = size, fill
        self._position = 0
        self._step = _FIRST_READ

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Can't seek before the start")
        if not 0 <= position - self._position <= 8 * _FIRST_READ:  # A short skip is in order.
            self._step = _FIRST_READ
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_LARGEST_READ), b""))

    def readinto(self, buffer: Any, /) -> int:
        out = np.frombuffer(buffer, np.uint8)[
            : max(0, min(self._step, self._size - self._position))
        ]
        if len(out):
            self._fill(self._position, out)
            self._position += len(out)
            self._step = min(4 * self._step, _LARGEST_READ)
        return len(out)
