"""Which frames of a LeRobot camera's video an episode's rows get."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import numpy as np

from streamdata.codecs import CodedFile, UncopyableError
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import SampleError
from streamdata.media import MediaFile, Picture, VideoReader
from streamdata.sources.corpora.lerobot_meta import VideoPart
from streamdata.sources.corpora.timing import nearest_times
from streamdata.sources.readers.in_place import Sighting, sight
from streamdata.sources.readers.media_files import open_media
from streamdata.sources.readers.paths import SourcePath

T = TypeVar("T")


def frames_for(
    stamps: np.ndarray, part: VideoPart, times: np.ndarray, fps: float, name: object
) -> np.ndarray:
    """The frame for each of an episode's rows, which have these `stamps`, in a video of `times`."""
    step = float(np.median(np.diff(times[:64]))) if len(times) > 1 else 1 / fps
    first, stop = times.searchsorted([part.start - step / 2, part.end - step / 2]).tolist()
    if stop - first == len(stamps):  # Robots write a frame for each row, and a clock may be off.
        return np.arange(first, stop)
    wanted = part.start + stamps
    if first == stop or (stop - first + 0.75) * step < len(stamps) / fps:
        fault = "which are too few"
    elif not (np.isfinite(stamps).all() and (np.diff(stamps, prepend=0) >= 0).all()):
        fault = "and its timestamps do not rise from 0"
    else:
        found = first + nearest_times(times[first:stop], wanted)
        if (abs(times[found] - wanted) < 0.75 * max(step, 1 / fps)).all():
            return found
        fault = "and none at some of their timestamps"
    raise SampleError(
        f"{name} has {stop - first:,} frames for its {len(stamps):,} rows, {fault}. Download it "
        "again, or leave it out."
    )


class CameraVideos:
    """One camera's videos. The latest stays open, so the episodes in it cost one pass."""

    def __init__(self, root: SourcePath, fps: float, *, in_place: bool, scan: bool) -> None:
        self._root, self._fps, self._in_place, self._scan = root, fps, in_place, scan
        self._held = contextlib.ExitStack()
        self._path = ""
        self._opened: dict[object, Any] = {}
        self._reached = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def copied(self, part: VideoPart, stamps: np.ndarray) -> CodedFile:
        """The rows' own packets, or an `UncopyableError`."""
        video, first = self._to_copy(part, stamps)
        return video.excerpt(first, first + len(stamps), (video.height, video.width, 3))

    def picture_size(
        self, part: VideoPart, stamps: np.ndarray, *, must_copy: bool
    ) -> tuple[int, int]:
        """Height and width. It raises what taking the rows' frames would, short of decoding."""
        video: CopyableVideo | VideoReader
        try:
            video, _ = self._to_copy(part, stamps)
        except UncopyableError:
            if must_copy:
                raise
            self.decoded(part, stamps)
            video = self._open(part.file, self._reader)
        return video.height, video.width

    def decoded(self, part: VideoPart, stamps: np.ndarray) -> Iterator[Picture]:
        """The rows' pictures. Take them before asking for others."""
        times = self._open(part.file, self._times)
        frames = frames_for(stamps, part, times, self._fps, self._root / part.file)
        if frames[0] < self._reached:
            self._opened.pop(self._reader, None)  # A reader only goes forward.
        reader, self._reached = self._open(part.file, self._reader), int(frames[-1])

        def pictures() -> Iterator[Picture]:
            try:
                yield from map(reader.nearest, times[frames].tolist())
            except SampleError as error:
                raise SampleError(f"can't be read. {error}") from None

        return pictures()

    def _to_copy(self, part: VideoPart, stamps: np.ndarray) -> tuple[CopyableVideo, int]:
        """The video, and the frame from which on it has one for each row."""
        video = self._open(part.file, self._copyable)
        if not video.steady_frames:
            raise UncopyableError.of(video.name, "its frames come at a varying rate", "h264")
        times = self._open(part.file, self._steady_times)
        frames = frames_for(stamps, part, times, self._fps, video.name)
        if (np.diff(frames) != 1).any():
            raise UncopyableError.of(video.name, "the timestamps skip or repeat frames", "h264")
        return video, int(frames[0])

    def _steady_times(self, path: str) -> np.ndarray:
        video = self._open(path, self._copyable)
        return np.arange(video.steady_frames) / video.fps

    def _file(self, path: str) -> MediaFile:
        return self._held.enter_context(open_media(self._root / path))

    def _reader(self, path: str) -> VideoReader:
        return VideoReader(self._open(path, self._file))

    def _times(self, path: str) -> np.ndarray:
        return self._open(path, self._reader).times

    def _copyable(self, path: str) -> CopyableVideo:
        place = self._root / path
        seen = sight(place, str(place), scan=self._scan) if self._in_place else Sighting()
        origin = seen.origin and seen.origin.checked()
        return seen.video or CopyableVideo(self._open(path, self._file), origin)

    def _open(self, path: str, make: Callable[[str], T]) -> T:
        if path != self._path:
            self._held.close()
            self._path, self._opened, self._reached = path, {}, 0
        if make not in self._opened:
            try:
                self._opened[make] = make(path)
            except SampleError as error:  # Kept, so that each episode need not find it anew.
                self._opened[make] = error
        if isinstance(found := self._opened[make], SampleError):
            raise found.with_traceback(None)
        return found
