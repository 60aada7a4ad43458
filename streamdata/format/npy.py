"""The header of any .npy file, as NumPy parses it, with our errors and limits."""

import functools
import io
import math
from typing import IO, NamedTuple

import numpy as np

from streamdata.dtypes import BFLOAT16, dtype_of
from streamdata.errors import DamageError, StreamDataError

MAX_HEADER_BYTES = 4096
_PREAMBLE_BYTES = 12  # A newline after these ends the header.


class NpyHeader(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool
    size: int  # of the header itself

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def file_size(self) -> int:
        return self.size + self.nbytes


def read_header(file: IO[bytes], path: str) -> NpyHeader:
    """The header at the start of `file`, which is then at the array's first byte."""
    npy = np.lib.format
    try:
        first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
        if not all(type(n) is int and 0 <= n < 2**63 for n in shape):
            raise ValueError(shape)
    except StreamDataError:  # The store failed, not the file.
        raise
    except SystemError:  # Python 3.11's parser fails if another thread used it meanwhile.
        file.seek(0)
        return read_header(file, path)
    except Exception:  # NumPy lets through whatever Python's own parser raises.
        raise DamageError(f"{path} does not begin with a valid .npy header.") from None
    return NpyHeader(as_saved(dtype), shape, fortran, file.tell())


def as_saved(dtype: np.dtype) -> np.dtype:
    """NumPy saves bfloat16 as two bytes of no type."""
    return dtype_of(BFLOAT16) if dtype == "V2" else dtype


def parse_header(data: bytes, path: str) -> NpyHeader:
    """The header that `data` begins with."""
    end = data.find(b"\n", _PREAMBLE_BYTES, MAX_HEADER_BYTES) + 1
    try:
        return _remembered(data[: end or MAX_HEADER_BYTES])
    except DamageError:
        raise DamageError(f"{path} does not begin with a valid .npy header.") from None


@functools.lru_cache(4096)  # A tar's members share few headers, and NumPy takes 40 µs for each.
def _remembered(header: bytes) -> NpyHeader:
    return read_header(io.BytesIO(header), "")
