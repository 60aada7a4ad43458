"""The parts of an upload, which go up side by side and are never held in memory."""

import base64
import hashlib
import io
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamdata.storage.process import PerProcess
from streamdata.storage.range_stream import RangeStream
from streamdata.storage.remote import ReadPiece
from streamdata.threads import in_parallel

T = TypeVar("T")

_SIDE_BY_SIDE = 8  # in the whole process
_STEP = 1 << 20
_slots = PerProcess(lambda: threading.Semaphore(_SIDE_BY_SIDE))


class Part(NamedTuple):
    """`size` bytes of a file, from `start` on."""

    piece: ReadPiece
    start: int
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Part":
        return cls(lambda start, count: data[start : start + count], 0, len(data))

    def open(self) -> io.RawIOBase:
        def fill(start: int, out: np.ndarray) -> None:
            out.data[:] = self.piece(self.start + start, len(out))

        return RangeStream(self.size, fill)

    def md5(self) -> str:
        digest = hashlib.md5(usedforsecurity=False)
        for data in self._steps():
            digest.update(data)
        return base64.b64encode(digest.digest()).decode()

    def crc32(self) -> str:
        value = 0
        for data in self._steps():
            value = zlib.crc32(data, value)
        return base64.b64encode(value.to_bytes(4)).decode()

    def _steps(self) -> Iterator[bytes]:
        for at in range(0, self.size, _STEP):
            yield self.piece(self.start + at, min(_STEP, self.size - at))


def side_by_side(send: Callable[[int, Part, threading.Event], T], parts: Sequence[Part]) -> list[T]:
    """The results of `send(number, part, cancel)`, numbered from 1. An error cancels the rest."""
    errors: list[Exception] = []
    cancel = threading.Event()

    def run(at: int) -> Any:
        with _slots.value:
            try:
                return None if cancel.is_set() else send(at + 1, parts[at], cancel)
            except Exception as error:  # It is raised once no part is on its way.
                errors.append(error)
                cancel.set()

    try:
        results = list(in_parallel(run, range(len(parts)), threads=_SIDE_BY_SIDE))
    finally:
        cancel.set()  # for Ctrl-C
    if errors:
        raise errors[0]
    return results
