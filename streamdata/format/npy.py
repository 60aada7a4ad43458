"""Parsing the header of any .npy file, without trusting it."""

import functools
import io
import math
from typing import NamedTuple

import numpy as np

from streamdata.errors import DamageError

MAX_HEADER_BYTES = 4096


class Header(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool
    size: int  # of the header itself

    @property
    def file_size(self) -> int:
        return self.size + self.dtype.itemsize * math.prod(self.shape)


def parse_header(data: bytes, path: str) -> Header:
    """The header that `data` begins with."""
    width = 2 if data[6:7] == b"\1" else 4
    size = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
    header = _parse(data[: min(size, MAX_HEADER_BYTES)])
    if header is None or not all(type(n) is int and 0 <= n < 2**63 for n in header.shape):
        raise DamageError(f"{path} does not begin with a valid .npy header.")
    return header


@functools.lru_cache(4096)  # A tar's members share few headers, and parsing one is slow.
def _parse(data: bytes) -> Header | None:
    file, npy = io.BytesIO(data), np.lib.format
    try:
        first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except Exception:  # NumPy lets through whatever Python's own parser raises.
        return None
    return Header(dtype, shape, fortran, file.tell())
