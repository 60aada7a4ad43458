"""Memory maps made through libc, because Python's own hold a descriptor each."""

import ctypes
import mmap
import os
import weakref
from typing import Any, Generic, TypeVar

import numpy as np

from streamdata.lru import Lru

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_mincore = ctypes.PyDLL(None).mincore  # Too quick to be worth giving up the GIL.
_mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]
_MAP_FAILED = ctypes.c_void_p(-1).value
_KEPT_MAPS = 16_384  # in the whole process, which Linux allows 65,530 by default
_MAP_FIXED = 0x10  # on Linux and macOS; the mmap module doesn't name it

K = TypeVar("K")
V = TypeVar("V")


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


def give_up_pages(memory: np.ndarray) -> None:
    """Frees what lies behind a writable shared map, which then reads as zeros. Linux only."""
    if hasattr(mmap, "MADV_REMOVE"):
        _libc.madvise(memory.ctypes.data, len(memory), mmap.MADV_REMOVE)


def make_private(memory: np.ndarray, size: int, fd: int, offset: int) -> None:
    """Turns the first `size` bytes of a writable shared map into this process's own copy, in place.

    `fd` and `offset` are those that it was mapped with; the offset must be a page's first byte.
    """
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    if _libc.mmap(memory.ctypes.data, size, protection, flags, fd, offset) == _MAP_FAILED:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    memory[: size : mmap.PAGESIZE] += 0  # A page follows the file until it is written.


class MappedFile:
    """The first `size` bytes of an open file, as the read-only array `bytes`."""

    def __init__(self, fd: int, size: int) -> None:
        self.bytes = map_descriptor(fd, size)
        self._address = self.bytes.ctypes.data
        # To anyone else, Linux claims that every page is in memory.
        self._sees_page_cache = os.geteuid() in (0, os.fstat(fd).st_uid)

    def will_need(self, start: int, stop: int) -> None:
        """Has the kernel start reading these bytes, unless they are in memory already."""
        first, end = self._address + start - start % mmap.PAGESIZE, self._address + stop
        step = 1 << 20  # Each call reads no more than the device's window, often about this much.
        if self._sees_page_cache:
            resident = ctypes.create_string_buffer(-((first - end) // mmap.PAGESIZE))
            if _mincore(first, end - first, resident) == 0 and 0 not in resident.raw:
                return
            step = 128 << 10  # The smallest window in common use.
        for address in range(first, end, step):
            _libc.madvise(address, min(step, end - address), mmap.MADV_WILLNEED)

    def wont_need(self, start: int, stop: int) -> None:
        """Stops counting these bytes as this process's memory. Views of them stay valid."""
        first = start - start % mmap.PAGESIZE
        _libc.madvise(self._address + first, stop - first, mmap.MADV_DONTNEED)


_Use = tuple["weakref.ref[KeptMaps[Any, Any]]", Any]  # a map's keeper, and its key there


def _let_go(use: _Use) -> None:
    keeper, key = use
    if kept := keeper():
        kept.maps.pop(key, None)


_uses = Lru[_Use, bool](_KEPT_MAPS, evicted=_let_go)


class KeptMaps(Generic[K, V]):
    """Maps that stay while they are among the most recently used of the whole process.

    They die with their keeper. A fork shares them, and a pickle leaves them behind.
    """

    def __init__(self) -> None:
        self.maps: dict[K, V] = {}  # A look in here is quicker than `get`, but counts as no use.
        self._keeper = weakref.ref(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptMaps, ()

    def get(self, key: K) -> V | None:
        return self.maps.get(key) if _uses.find((self._keeper, key)) else None

    def keep(self, key: K, value: V) -> V:
        self.maps[key] = value
        _uses.keep((self._keeper, key), True)
        return value

    def drop(self, key: K) -> None:
        self.maps.pop(key, None)
        _uses.drop((self._keeper, key))

    def items(self) -> list[tuple[K, V]]:
        return list(self.maps.copy().items())
