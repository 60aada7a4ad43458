"""The files that rows lie in, and the maps of those on local disk."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from streamdata.array_tools import distinct
from streamdata.batch.memory import address_of
from streamdata.layouts import npy_column
from streamdata.layouts.locations import DataFile

_KEPT_FILES = 16_384
NOT_MAPPED = 0


class Ranges(NamedTuple):
    """Byte ranges, as parallel arrays. File -1 stands for a field that a sample lacks."""

    file: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def take(self, places: np.ndarray) -> "Ranges":
        return Ranges(self.file[places], self.start[places], self.stop[places])


class Maps:
    """For each file: its address, and a stamp that changes when the file does.

    A file that is in here stays mapped.
    """

    def __init__(self, files: int) -> None:
        self.views: dict[int, np.ndarray] = {}
        self.addresses = np.full(files + 1, NOT_MAPPED, np.int64)
        self.addresses[-1] = 1  # File -1 is never read.
        self.stamps = np.zeros(files + 1, np.uint32)


class DataFiles(list[DataFile]):
    def __init__(self, files: Iterable[DataFile] = ()) -> None:
        super().__init__()
        self.extend(files)

    def __reduce__(self) -> tuple[Any, ...]:
        return DataFiles, (list(self),)

    def extend(self, files: Iterable[DataFile]) -> None:
        super().extend(files)
        self.remote = np.array([*(not data.store.is_local for data in self), False])  # and file -1
        self.look_again()

    def look_again(self) -> None:
        """Start with new maps. Batches that use the old ones keep those alive."""
        self.maps = Maps(len(self))

    def mapped(self, ranges: Ranges) -> Maps:
        """Maps that hold those of these ranges that are on local disk."""
        if len(self.maps.views) >= _KEPT_FILES:
            self.look_again()
        maps = self.maps
        for number in distinct(ranges.file[ranges.stop > ranges.start]):
            if maps.addresses[number] == NOT_MAPPED and not self.remote[number]:
                self._map(number, maps)
        return maps

    def _map(self, number: int, maps: Maps) -> None:
        data = self[number]
        view = maps.views.setdefault(number, data.store.read(data.file, 0, data.file.size))
        if data.npy:
            npy_column.check_header(view[: npy_column.HEADER_BYTES].tobytes(), data.npy, data.path)
        maps.stamps[number] = _stamp(data.path)
        maps.addresses[number] = address_of(view)


def _stamp(path: str) -> int:
    try:
        found = os.stat(path)
    except OSError:  # It was removed while it was mapped.
        return 1
    return hash((found.st_ino, found.st_mtime_ns, found.st_ctime_ns)) % (2**32 - 1) + 1
