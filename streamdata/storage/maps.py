"""Memory maps made through libc, because Python's own hold a descriptor each."""

import ctypes
import mmap
import os

import numpy as np

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value


class _Mapping:
    """Owns mapped pages. NumPy keeps it alive as the base of every view."""

    def __init__(self, address: int, length: int, skip: int, writable: bool) -> None:
        self._unmap = _libc.munmap  # Module globals may be gone by the time of `__del__`.
        self._pages = address, length
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (length - skip,),
            "data": (address + skip, not writable),
        }

    def __del__(self) -> None:
        self._unmap(*self._pages)


def map_descriptor(fd: int, size: int, *, offset: int = 0, writable: bool = False) -> np.ndarray:
    """`size` bytes of an open file as a shared uint8 array.

    The array holds no descriptor, and is unmapped when its last view dies.
    """
    if size == 0:
        empty = np.empty(0, np.uint8)
        empty.flags.writeable = writable
        return empty
    skip = offset % mmap.ALLOCATIONGRANULARITY
    protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    address = _libc.mmap(None, skip + size, protection, mmap.MAP_SHARED, fd, offset - skip)
    if address == _MAP_FAILED:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return np.asarray(_Mapping(address, skip + size, skip, writable))
