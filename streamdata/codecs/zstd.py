"""Lossless storage of any rows: a filter that suits the dtype, then Zstandard."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamdata.codecs.base import Codec, CodedFile, Shape, Tally
from streamdata.errors import DamageError

_PLAIN, _DIFFERENCES = 0, 1  # the filter, which a group's first decompressed byte names
_GROUP_BYTES, _FEWEST_ROWS, _MOST_ROWS = 128 << 10, 8, 16_384
_WIDE_ROW_VALUES = 128  # From here up, adding row to row is faster than np.cumsum.


@dataclass(frozen=True)
class Zstd(Codec):
    """`level` is Zstandard's. `group` is the rows in a group; by default, about 128 KiB of them."""

    name = "zstd"
    extension = "zst"
    limits = {"level": (1, 19), "group": (1, 2**24)}

    level: int = 3
    group: int | None = None

    def encode(self, rows: np.ndarray, rate: float | None) -> CodedFile:
        row_bytes = rows.itemsize * math.prod(rows.shape[1:])
        step = self.group or min(max(_GROUP_BYTES // row_bytes, _FEWEST_ROWS), _MOST_ROWS)
        parts = [rows[start : start + step] for start in range(0, len(rows), step)]
        groups = [(len(part), self._compress(part)) for part in parts]
        # A file with no frame in it would not be a Zstandard file.
        header = b"" if groups else pa.compress(b"", "zstd", asbytes=True)
        return CodedFile.of(header, groups, rows.shape[1:])

    def _compress(self, rows: np.ndarray) -> bytes:
        numbers = rows.reshape(len(rows), -1).view(f"<u{rows.itemsize}")
        candidates = {_PLAIN: numbers}
        if rows.dtype.kind in "iu":
            # Differences shrink pictures, sound and counters, but swell ids. So both are tried.
            candidates[_DIFFERENCES] = np.concatenate([numbers[:1], np.diff(numbers, axis=0)])
        compressor, results = pa.Codec("zstd", self.level), []
        for used_filter, filtered in candidates.items():
            # Byte planes: the high bytes of neighbouring numbers are alike, and the low are not.
            planes = filtered.view(np.uint8).reshape(-1, rows.itemsize).T
            content = bytes([used_filter]) + planes.tobytes()
            results.append(compressor.compress(content, asbytes=True))
        return min(results, key=len)

    def decode(
        self, group: memoryview, dtype: np.dtype, shape: tuple[int, ...], tally: Tally
    ) -> np.ndarray:
        size = 1 + dtype.itemsize * math.prod(shape)
        try:
            content = np.frombuffer(pa.decompress(group, size, "zstd"), np.uint8)
        except (OSError, pa.ArrowException):
            raise DamageError(f"does not decompress to {dtype} {shape}") from None
        if content[0] not in (_PLAIN, _DIFFERENCES):
            raise DamageError("has an unknown filter")
        numbers = _interleaved(content[1:], dtype.itemsize).reshape(shape[0], -1)
        if content[0] == _DIFFERENCES:
            numbers = _running_sums(numbers)
        return numbers.view(dtype).reshape(shape)

    def typical_ratio(self, shape: Shape) -> float:
        return 1.6


def _interleaved(planes: np.ndarray, itemsize: int) -> np.ndarray:
    """Byte planes as the unsigned numbers that they came from."""
    if itemsize == 1:
        return planes
    numbers = np.empty((len(planes) // itemsize, itemsize), np.uint8)
    for place, plane in enumerate(planes.reshape(itemsize, -1)):
        numbers[:, place] = plane
    return numbers.view(f"<u{itemsize}")


def _running_sums(differences: np.ndarray) -> np.ndarray:
    if differences.shape[1] < _WIDE_ROW_VALUES:
        return np.cumsum(differences, axis=0, dtype=differences.dtype)
    sums = np.empty_like(differences)
    sums[0] = differences[0]
    for row in range(1, len(sums)):
        np.add(sums[row - 1], differences[row], out=sums[row])
    return sums
