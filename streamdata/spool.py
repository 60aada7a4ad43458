"""Bytes that wait in a temporary file once they are many, so that a long video takes no memory."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

_HELD_BYTES = 4 << 20


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.size = 0

    def add(self, data: bytes | memoryview) -> None:
        """All bytes are added before any are read."""
        self.size += self._file.write(data)

    def read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def array(self) -> np.ndarray:
        """All bytes, as uint8. Go through them with `in_pieces`."""
        if self.size <= _HELD_BYTES:
            return np.frombuffer(self.read(0, self.size), np.uint8)
        self._file.flush()
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)


def in_pieces(array: np.ndarray) -> Iterator[memoryview]:
    """The bytes of a contiguous array. Those of a spool leave memory again as they are passed."""
    data = array.reshape(-1).view(np.uint8).data
    mapped = getattr(array.base, "obj", None) if len(data) > _HELD_BYTES else None
    if not (isinstance(mapped, mmap.mmap) and len(mapped) == len(data) and array.base.readonly):  # type: ignore[union-attr]
        yield data
        return
    for start in range(0, len(data), _HELD_BYTES):
        yield data[start : start + _HELD_BYTES]
        mapped.madvise(mmap.MADV_DONTNEED, start, _HELD_BYTES)
