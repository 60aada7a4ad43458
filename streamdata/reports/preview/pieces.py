"""Going through a sample a piece at a time, so that a long one takes no more memory."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from streamdata.batch.requests import RowRequest
from streamdata.reading.reader import RowReader
from streamdata.reading.source import source_for

_PIECE_BYTES, _PIECE_ROWS = 16 << 20, 1 << 20


class ColumnRows:
    """One sample's rows of a column. Like an array, but a slice is read when it is asked for."""

    def __init__(self, reader: RowReader, name: str, sample: int) -> None:
        self._reader, self._name, self._sample = reader, name, sample
        self.dtype = reader.columns[name].dtype
        self.shape = (int(reader.extents[name].rows[sample]), *reader.row_shape(name, sample))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        request = RowRequest(self._name, np.array([self._sample]), start, stop)
        rows = source_for(self._reader, [request], "raise").arrays(request)[0].copy()
        for ranges, _ in self._reader.locate(request, blocks=True):
            for number, first, last in np.transpose(ranges)[ranges.stop > ranges.start].tolist():
                store, file = self._reader.files[number][:2]
                store.wont_need(file, first, last)  # Or it would all stay resident.
        return rows


Rows = np.ndarray | ColumnRows


def _step(rows: Rows) -> int:
    row_bytes = math.prod(rows.shape[1:]) * rows.dtype.itemsize
    return min(max(_PIECE_BYTES // max(row_bytes, 1), 1), _PIECE_ROWS)


def pieces(rows: Rows, stop: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """The rows before `stop` in pieces, each with the number of its first row."""
    stop, step = len(rows) if stop is None else min(stop, len(rows)), _step(rows)
    for start in range(0, stop, step):
        yield start, rows[start : min(start + step, stop)]


def take(
    rows: Rows, numbers: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """`reduce(rows[numbers])`, where `reduce` makes each row smaller."""
    nothing = reduce(np.empty((0, *rows.shape[1:]), rows.dtype))
    taken = np.empty((len(numbers), *nothing.shape[1:]), nothing.dtype)
    piece_of = numbers // _step(rows)
    for piece in np.unique(piece_of):
        places = np.flatnonzero(piece_of == piece)
        wanted, repeats = np.unique(numbers[places], return_inverse=True)
        first, last = int(wanted[0]), int(wanted[-1])
        taken[places] = reduce(rows[first : last + 1][wanted - first])[repeats]
    return taken
