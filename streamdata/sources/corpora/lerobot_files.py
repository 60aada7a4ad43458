"""Reading episodes out of a LeRobot dataset's data files, which they may share."""

import contextlib
import math
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from streamdata.errors import SampleError
from streamdata.format import Frames
from streamdata.format.members import decode_member
from streamdata.sources.corpora.lerobot_meta import Episode, parquet_files, read_parquet
from streamdata.sources.readers.paths import SourcePath

_EPISODE = "episode_index"


class RowFiles:
    """Finds each episode's rows. The latest file stays in memory. None is for all columns."""

    NEEDED = (_EPISODE, "timestamp", "task_index")

    def __init__(self, root: SourcePath, columns: Collection[str] | None) -> None:
        self._root, self._columns = root, None if columns is None else {*columns, _EPISODE}
        self._path = ""
        self._homes: dict[int, str] | None = None

    def rows(self, episode: Episode) -> pa.Table:
        path = episode.data_file
        if path != self._path and not (self._root / path).exists():
            path = self._home_of(episode.number) or path
        rows = self._rows_in(path, episode.number)
        if not len(rows) and (home := self._home_of(episode.number)):
            rows = self._rows_in(home, episode.number)
        if len(rows) != episode.length:
            raise SampleError(
                f"{self._root / self._path} has {len(rows):,} rows of it, but meta/ gives it "
                f"{episode.length:,} frames. Download the dataset again."
            )
        return rows

    def episodes_in(self, path: str) -> list[int]:
        """Nothing for a file that can't be read. Its own episodes will say what is wrong."""
        with contextlib.suppress(SampleError):
            return np.unique(self._read(path, [_EPISODE])[1]).tolist()
        return []

    def _rows_in(self, path: str, number: int) -> pa.Table:
        if path != self._path:
            self._table, numbers = self._read(path, self._columns)
            self._path, self._order = path, np.argsort(numbers, kind="stable")
            self._sorted = numbers[self._order]
        first, stop = np.searchsorted(self._sorted, [number, number + 1])
        rows = self._order[first:stop]
        if len(rows) and rows[-1] - rows[0] < len(rows):  # `take` would join the file's pieces.
            return self._table.slice(rows[0], len(rows))
        return self._table.take(rows)

    def _home_of(self, number: int) -> str | None:
        """LeRobot reads all data files as one, so it never notices that meta/ names a wrong one."""
        if self._homes is None:
            paths = parquet_files(self._root, "data")
            self._homes = {one: path for path in paths for one in self.episodes_in(path)}
        return self._homes.get(number)

    def _read(self, path: str, columns: Collection[str] | None) -> tuple[pa.Table, np.ndarray]:
        table = read_parquet(self._root / path, lambda name: columns is None or name in columns)
        if lacking := sorted(set(columns or [_EPISODE]) - set(table.column_names)):
            key = lacking[0]
            other_way = f", or leave that out with --exclude {key}" * (key not in self.NEEDED)
            raise SampleError(
                f"{self._root / path} has no column {key!r}. Download it again{other_way}."
            )
        return table, numbers_of(table, _EPISODE, Frames("int64"))


def numbers_of(rows: pa.Table, key: str, field: Frames) -> np.ndarray:
    """A column of numbers, or of lists of them, in the field's dtype and shape."""
    column, shape = rows[key].combine_chunks(), (len(rows), *field.shape)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    is_even = True
    while not column.null_count and hasattr(column, "value_lengths"):
        is_even &= len(column.value_lengths().unique()) <= 1
        column = column.flatten()
    if column.null_count or not is_even or len(column) != math.prod(shape):
        raise SampleError(
            f"{key} does not have the shape {list(field.shape) or [1]} in every row. "
            f"Correct it, or leave it out with --exclude {key}."
        )
    try:
        if not pa.types.is_primitive(column.type):
            raise pa.ArrowInvalid(f"it holds {column.type}")
        # Rounding to a narrower float is what LeRobot does too. Integers must fit.
        column = column.cast(pa.from_numpy_dtype(field.dtype), safe=field.dtype[0] != "f")
    except pa.ArrowException as error:
        raise SampleError(
            f"{key} is not {field.dtype}, as meta/info.json says ({error}). Correct one of them."
        ) from None
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def images_of(rows: pa.Table, key: str) -> Iterator[np.ndarray]:
    """The pictures of a camera that is stored as image files inside the data file."""
    for number, cell in enumerate(rows[key]):
        image = cell.as_py()
        if not (isinstance(image, dict) and isinstance(data := image.get("bytes"), bytes)):
            raise SampleError(f"has no image in frame {number}. Download the dataset again")
        try:
            yield decode_member(data, "png")  # or any other format: content decides
        except SampleError:
            raise SampleError(f"has a damaged image in frame {number}. Download it again") from None
