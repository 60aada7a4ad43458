"""Headers of .npy files. Ours have one fixed size, so offsets follow from row counts alone."""

import io

import numpy as np

from streamdata.errors import DamageError
from streamdata.format import Column

HEADER_BYTES = 128
MAX_HEADER_BYTES = 4096


def header(column: Column, rows: int) -> bytes:
    text = f"{{'descr': '{column.dtype.str}', 'fortran_order': False, "
    text += f"'shape': {(rows, *column.shape)}, }}"
    return b"\x93NUMPY\x01\x00\x76\x00" + text.ljust(HEADER_BYTES - 11).encode() + b"\n"


def parse_header(data: bytes, path: str) -> tuple[np.dtype, tuple[int, ...], bool, int]:
    """The dtype, shape, Fortran order and size of the header that `data` begins with."""
    file, npy = io.BytesIO(data[:MAX_HEADER_BYTES]), np.lib.format
    try:
        first = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except Exception:  # NumPy lets through whatever Python's own parser raises.
        raise DamageError(f"{path} does not begin with a valid .npy header.") from None
    if dtype.hasobject:
        raise DamageError(f"{path} holds pickled objects, which are never loaded. Save numbers.")
    if any(size < 0 for size in shape):
        raise DamageError(f"{path} has the impossible shape {shape}.")
    return dtype, shape, fortran, file.tell()


def check_header(data: bytes, column: Column, path: str) -> tuple[int, int]:
    """The rows in a file of this column, and the byte at which they begin."""
    dtype, shape, fortran, size = parse_header(data, path)
    if dtype != column.dtype or not shape or shape[1:] != column.shape or fortran:
        raise DamageError(
            f"{path} holds {dtype} {shape}, but should hold rows of {column.dtype} "
            f"{column.shape}, in C order. Restore it from a copy."
        )
    return shape[0], size
