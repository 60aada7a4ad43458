"""All of the process's memory as one array, so that scattered rows are copied in one call.

A batch's rows are spread over mapped files and download buffers. To NumPy those are so many
arrays, and a Python step for each would cost more than small rows themselves. So rows are known by
their addresses.

That is safe because every address comes from an array, or from a range that was checked against
its file, and because whoever holds addresses also holds the `owners` of that memory.
"""

import functools
from typing import Any

import numpy as np

from streamdata.array_tools import greatest

_ORIGIN = 4096  # Addresses count from here, since NumPy refuses an array at 0.
_SPAN = 1 << 49  # all that a process is given on x86-64 and Arm
MAX_PIECE_BYTES = 8 << 10  # The size of `pieces`, `_SPAN` times this, must fit 63 bits.
_HOLD_GIL_BYTES = 64 << 10  # Smaller copies are over sooner than the GIL would come back.
_MANY, _SHORT_BYTES = 128, 4 << 10


class _Memory:
    def __init__(self, size: int, owners: Any) -> None:
        self._owners = owners
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}" if size > 1 else "|u1",
            "shape": (_SPAN,),
            "strides": (1,),
            "data": (_ORIGIN, True),
        }


def all_bytes(owners: Any) -> np.ndarray:
    """Memory as read-only bytes. A slice of it keeps `owners` alive."""
    return np.asarray(_Memory(1, owners))


@functools.lru_cache(1024)
def pieces(size: int) -> np.ndarray:
    """Memory as read-only pieces of `size` bytes, one from every address."""
    return np.asarray(_Memory(size, None))


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0] - _ORIGIN


_ZEROS = np.zeros(MAX_PIECE_BYTES, np.uint8)
ZEROS_ADDRESS = address_of(_ZEROS)


def copy(addresses: np.ndarray, sizes: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    """`out[place : place + size] = memory[address : address + size]`, for each of them."""
    if len(sizes) >= _MANY and greatest(sizes) < _SHORT_BYTES:
        _copy_short(addresses, sizes, out, places)
        return
    memory: Any = pieces(1)
    target: Any = out
    if len(out) < _HOLD_GIL_BYTES * len(sizes):
        memory, target = memory.data, out.data
    for address, size, place in zip(addresses.tolist(), sizes.tolist(), places.tolist()):  # noqa: B905
        target[place : place + size] = memory[address : address + size]


def _copy_short(
    addresses: np.ndarray, sizes: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    """Two pieces of the next lower power of two cover a range: one from each of its ends."""
    powers = np.frexp(sizes)[1]
    for power in np.flatnonzero(np.bincount(powers)[1:]).tolist():
        own, size = np.flatnonzero(powers == power + 1), 1 << power
        source = pieces(size)
        target = np.ndarray((len(out) - size + 1,), source.dtype, out, strides=(1,))
        for skipped in (0, sizes[own] - size):
            target[places[own] + skipped] = source[addresses[own] + skipped]
