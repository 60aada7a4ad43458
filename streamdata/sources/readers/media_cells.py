"""Files that lie in the cells of a Parquet table, as Hugging Face stores sound and pictures."""

import contextlib
import threading
from collections.abc import Generator, Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from streamdata.errors import SampleError, StreamDataError
from streamdata.sources.readers.paths import SourcePath
from streamdata.storage.process import PerProcess

_BUFFER_BYTES = 4 << 20  # Without a buffer, Arrow reads a row group's whole column at once.


class Cell(NamedTuple):
    leaf: str
    group: int  # of rows
    row: int  # in that group


class MediaColumn(NamedTuple):
    """`leaf` and `names` are Parquet's dotted paths to the bytes and, if any, the files' names."""

    leaf: str
    names: str
    groups: list[tuple[int, bool]]  # each one's rows, and whether any of them may hold bytes

    def cells(self) -> list[Cell | None]:
        return [
            Cell(self.leaf, group, row) if is_filled else None
            for group, (rows, is_filled) in enumerate(self.groups)
            for row in range(rows)
        ]


@contextlib.contextmanager
def open_parquet(stream: BinaryIO, name: str) -> Iterator[ParquetFile]:
    try:
        yield ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except StreamDataError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise SampleError(f"{name} is damaged Parquet: {reason}. Write it again.") from None


def media_columns(parquet: ParquetFile) -> dict[str, MediaColumn]:
    """Those of `{bytes, path}`, and those of bytes that are no text."""
    leaves = [parquet.schema.column(at).path for at in range(parquet.metadata.num_columns)]
    found = {}
    for field in parquet.schema_arrow:
        leaf, names = f"{field.name}.bytes", f"{field.name}.path"
        if field.type in (pa.binary(), pa.large_binary()) and not _is_text(parquet, field.name):
            leaf = field.name
        if leaf in leaves:
            groups = []
            for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
                known = group.column(leaves.index(leaf)).statistics
                groups.append((group.num_rows, not known or known.null_count != group.num_rows))
            found[field.name] = MediaColumn(leaf, names if names in leaves else "", groups)
        elif inner := [
            one for one in leaves if one.startswith(f"{field.name}.") and one.endswith(".bytes")
        ]:
            # A list of files is no one clip, and too large for meta.
            found[field.name] = MediaColumn(inner[0], "", [(parquet.metadata.num_rows, False)])
    return found


def _is_text(parquet: ParquetFile, name: str) -> bool:
    first = next(filter(None, _values(parquet, name, None)), b"")
    return b"\0" not in first and first.decode(errors="ignore").encode() == first


def _values(parquet: ParquetFile, leaf: str, groups: list[int] | None) -> Iterator[bytes | None]:
    for batch in parquet.iter_batches(1, groups, [leaf], use_threads=False):
        value = batch.column(0)[0].as_py()
        yield value["bytes"] if isinstance(value, dict) else value


class _Cursor:
    """Parquet can't seek within a row group. So its cells are read in order, and one is held."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._rest: Generator[bytes | None] | None = None
        self._place: tuple[str, str, int] | None = None
        self._row = -1
        self._value: bytes | None = None

    def read(self, place: SourcePath, cell: Cell) -> bytes | None:
        if self._rest is None or self._place != (place.url, *cell[:2]) or cell.row < self._row:
            self.close()
            self._rest, self._place = _group(place, cell), (place.url, *cell[:2])
        try:
            while self._row < cell.row:
                self._row, self._value = self._row + 1, next(self._rest)
        except BaseException:
            self.close()
            raise
        return self._value

    def close(self) -> None:
        if self._rest:
            self._rest.close()
        self._rest, self._row, self._value = None, -1, None


def _group(place: SourcePath, cell: Cell) -> Generator[bytes | None]:
    with place.open() as stream, open_parquet(stream, str(place)) as parquet:
        yield from _values(parquet, cell.leaf, [cell.group])
    raise SampleError(f"{place} was replaced while it was being read. Run again.")


_CURSOR = PerProcess(_Cursor)


def read_cell(place: SourcePath, cell: Cell) -> bytes | None:
    with in_turn():
        return _CURSOR.value.read(place, cell)


def in_turn() -> contextlib.AbstractContextManager[object]:
    """Keeps other threads from moving the cursor meanwhile."""
    return _CURSOR.value.lock


def let_go() -> None:
    """Closes the file that was read last."""
    with in_turn():
        _CURSOR.value.close()
