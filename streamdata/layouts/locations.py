"""The one question that a layout answers: in which file, at which bytes, are a sample's rows?"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.array_tools import computed
from streamdata.errors import DamageError, PackError
from streamdata.format import Column
from streamdata.format.manifest import FileEntry
from streamdata.layouts.group_table import GroupTable
from streamdata.storage import File, Store
from streamdata.storage.sources import SourceFiles


class DataFile(NamedTuple):
    store: Store
    file: File
    npy: Column | None = None  # set when the whole file is one .npy of this column
    checksums: File | None = None  # the shard's own index, in the same store
    stored_as: tuple[tuple[str, str], ...] = ()  # each renamed column, and its name in that index

    @property
    def is_source(self) -> bool:
        """Whether it is a volume of media files that are read in place."""
        return isinstance(self.store, SourceFiles)

    @property
    def path(self) -> str:
        return self.store.path(self.file.name)

    def path_at(self, byte: int) -> str:
        """In a volume, that of the media file with this byte."""
        if isinstance(self.store, SourceFiles):
            return self.store.urls[self.store.number_at(self.file, byte)].as_py()
        return self.path


class Extents(NamedTuple):
    """One column's place, for each sample. Where a sample lacks it, `file` is -1 and `rows` 0."""

    file: np.ndarray
    offset: np.ndarray
    rows: np.ndarray


def source_of(column: str) -> str:
    """Among the extents: where the source file of each sample that lies in place begins.

    Its `rows` are that file's bytes.
    """
    return f"@source.{column}"


class Locations(NamedTuple):
    files: list[DataFile]
    extents: dict[str, Extents]
    groups: Mapping[str, GroupTable] = {}  # of the columns that have a codec


def check_extents(
    extents: Extents,
    column: Column,
    files: Sequence[DataFile],
    url: str,
    row_bytes: int | np.ndarray | None = None,
) -> None:
    """Refuse an index that points outside its files. `row_bytes` replaces the column's own."""
    sizes = np.array([*(data.file.size for data in files), 0])
    widths: Any = column.row_bytes if row_bytes is None else np.maximum(row_bytes, 1)

    def is_outside(at: slice) -> np.ndarray:
        file, offset, rows = (array[at] for array in extents)
        room = (sizes.take(file) - offset) // (widths[at] if np.ndim(widths) else widths)
        return (file >= 0) & ((offset < 0) | (rows < 0) | (rows > room))

    wrong = computed(is_outside, len(extents.file), bool)
    if wrong.any():
        sample = int(wrong.argmax())
        raise DamageError(
            f"The index of {url} puts {column.name!r} of sample number {sample} outside "
            f"{files[extents.file[sample]].path}. Run `streamdata verify --repair`."
        )


def listed(entries: Mapping[str, FileEntry], name: str, store: Store) -> File:
    if name not in entries:
        raise PackError(f"The manifest of {store.url} does not list {name}, which it needs.")
    return File(name, entries[name].size, entries[name].digest)
