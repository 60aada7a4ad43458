"""Reading episodes out of a LeRobot dataset's data files and videos, which they may share."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamdata.codecs import UncopyableError
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import SampleError
from streamdata.format import Excerpt, Frames
from streamdata.format.members import decode_member
from streamdata.media import MediaFile, VideoReader
from streamdata.sources.corpora.lerobot_meta import Episode, parquet_files, read_parquet
from streamdata.sources.readers.in_place import Sighting, sight
from streamdata.sources.readers.media_files import open_media
from streamdata.sources.readers.paths import SourcePath

_EPISODE = "episode_index"


class RowFiles:
    """Finds each episode's rows. The latest file stays in memory."""

    def __init__(self, root: SourcePath, columns: Collection[str]) -> None:
        self._root, self._columns = root, {*columns, _EPISODE}
        self._path = ""
        self._homes: dict[int, str] | None = None

    def rows(self, episode: Episode) -> pa.Table:
        rows = self._rows_in(episode.data_file, episode.number)
        if not len(rows) and (home := self._home_of(episode.number)):
            rows = self._rows_in(home, episode.number)
        if len(rows) != episode.length:
            raise SampleError(
                f"{self._root / self._path} has {len(rows):,} rows of it, but meta/ gives it "
                f"{episode.length:,} frames. Download the dataset again."
            )
        return rows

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
            self._homes = {
                episode: path
                for path in parquet_files(self._root, "data")
                for episode in np.unique(self._read(path, [_EPISODE])[1]).tolist()
            }
        return self._homes.get(number)

    def _read(self, path: str, columns: Collection[str]) -> tuple[pa.Table, np.ndarray]:
        table = read_parquet(self._root / path, columns.__contains__)
        if lacking := sorted(set(columns) - set(table.column_names)):
            raise SampleError(
                f"{self._root / path} has no column {lacking[0]!r}. Download it again, or take "
                "that feature out of meta/info.json."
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
            f"{key} does not have the shape {list(field.shape) or [1]} in every row, as "
            "meta/info.json says. Correct one of them."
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


class CameraVideos:
    """One camera's videos. The latest stays open, so the episodes in it cost one pass."""

    def __init__(
        self, root: SourcePath, name: str, fps: float, *, in_place: bool, scan: bool
    ) -> None:
        self._root, self._name, self._fps = root, name, fps
        self._in_place, self._scan = in_place, scan
        self._held = contextlib.ExitStack()
        self._path = ""
        self._video: Any = None
        self._reached = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def copied(self, path: str, times: np.ndarray) -> tuple[Excerpt, tuple[int, int]]:
        """The frames at these times as an excerpt, and their height and width."""
        advice = f"Encode it anew, with --codec {self._name}=h264:group=2."
        try:
            video = self._open(path, self._copyable)
        except UncopyableError as error:
            raise SampleError(
                f"{self._root / path} can't be copied: {error.reason}. {advice}"
            ) from None
        numbers = np.rint(times * video.fps)
        self._require_frames(path, numbers[-1] < video.frames, times[-1])
        if (np.diff(numbers) != 1).any():
            raise SampleError(
                f"its timestamps skip or repeat frames of {self._root / path}, so that can't be "
                f"copied. {advice}"
            )
        start, end = float(numbers[0]) / video.fps, float(numbers[-1] + 1) / video.fps
        return Excerpt(video, start, end), (video.height, video.width)

    def decoded(self, path: str, times: np.ndarray) -> Iterator[np.ndarray]:
        """The RGB pictures nearest to these times. Take them before asking for others."""
        if times[0] < self._reached:
            self._path = ""  # A reader only goes forward.
        reader = self._open(path, lambda place: VideoReader(self._file(place)))
        self._reached = times[-1]

        def pictures() -> Iterator[np.ndarray]:
            try:
                for time in times.tolist():
                    picture = reader.nearest(time)
                    self._require_frames(path, abs(picture.time - time) < 0.75 / self._fps, time)
                    yield picture.rgb()
            except SampleError as error:
                raise SampleError(f"can't be read. {error}") from None

        return pictures()

    def _require_frames(self, path: str, is_there: bool, time: float) -> None:
        if not is_there:
            raise SampleError(
                f"{self._root / path} has no frame at {time:.2f} s. It is cut short, or belongs "
                "to another version of the dataset. Download it again."
            )

    def _file(self, place: SourcePath) -> MediaFile:
        return self._held.enter_context(open_media(place))

    def _copyable(self, place: SourcePath) -> CopyableVideo:
        seen = sight(place, str(place), scan=self._scan) if self._in_place else Sighting()
        return seen.video or CopyableVideo(self._file(place), seen.origin and seen.origin.checked())

    def _open(self, path: str, kind: Callable[[SourcePath], Any]) -> Any:
        if path != self._path:
            self._held.close()
            try:
                self._video = kind(self._root / path)
            except SampleError as error:  # Kept, so that each episode need not find it anew.
                self._video = error
            self._path = path
        if isinstance(self._video, SampleError):
            raise self._video.with_traceback(None)
        return self._video
