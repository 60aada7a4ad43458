"""Making a sample of each episode of a LeRobot dataset, or only checking that it can be made."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import cv2
import numpy as np
import pyarrow as pa

from streamdata.codecs import H264, CodedFile, UncopyableError
from streamdata.errors import Concern, SampleError
from streamdata.format import Frames, Sample, Schema, changing_text
from streamdata.media.picture_size import PictureSize
from streamdata.sources.corpora.lerobot_cameras import CameraVideos
from streamdata.sources.corpora.lerobot_depth import depth_in_image, depth_in_video
from streamdata.sources.corpora.lerobot_files import RowFiles, images_of, numbers_of
from streamdata.sources.corpora.lerobot_meta import Episode, Info, VideoPart
from streamdata.sources.corpora.lerobot_stats import plain_name
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.source import Foreseen, Made, about

T = TypeVar("T")
_Cameras = Mapping[str, CameraVideos]

_OWN_META = ("task", "episode_index", "split", "dataset")
_STORED = "a camera can't be read in place, and is stored in the pack"
_ENCODED = "a camera can't be copied, and is encoded"
_SLOW = "a camera has few key frames, and loads slowly without --codec h264:group=2"
_LONG_GROUP = 60  # frames
_SHORT_GROUPS = H264(group=2)  # An item takes a frame or two.
_IN_PLACE_SHARE = 0.02  # of a video's bytes, for the addresses of its packets


@dataclass(frozen=True, kw_only=True)
class EpisodeReader:
    root: SourcePath
    info: Info  # with the features that are kept, as the files have them
    schema: Schema
    names: Mapping[str, str]  # of the field, by feature
    tasks: Mapping[int, str]
    renumbered: Mapping[int, int]  # each task's number in the pack
    resizes: bool
    must_copy: Collection[str]  # the features for which the user has named that codec
    dataset: str | None
    in_place: bool
    scan: bool

    def sample_id(self, episode: Episode) -> str:
        return f"{self.dataset}:" * bool(self.dataset) + f"episode_{episode.number:06d}"

    def frame_bytes(self, name: str) -> float:
        """About what a frame of this field takes when stored."""
        (column,) = self.schema[name].columns(name)
        return column.row_bytes / (column.codec.typical_ratio(column.shape) if column.codec else 1)

    def text_columns(self) -> dict[str, str]:
        """The column of meta for each text feature."""
        taken = (*_OWN_META, *self.schema.index_columns)
        names = {key: plain_name(key) for key in self._keys_of("string")}
        return {key: f"feature_{name}" if name in taken else name for key, name in names.items()}

    def make(self, episodes: Sequence[Episode]) -> Iterator[Made]:
        return self._each(episodes, self._sample, in_place=self.in_place, scan=self.scan)

    def check(
        self, frames_in: Mapping[str, int], episodes: Sequence[Episode]
    ) -> Iterator[Foreseen | SampleError]:
        """Each episode's size or fault. `frames_in` counts the rows that each video serves."""
        row_bytes = functools.cache(lambda path: (self.root / path).size() / frames_in[path])
        # To be read in place, a video needs only its headers.
        measure = functools.partial(self._size, row_bytes)
        return self._each(episodes, measure, in_place=True, scan=False)

    def _keys_of(self, dtype: str) -> list[str]:
        return [key for key, feature in self.info.features.items() if feature.dtype == dtype]

    def _field(self, key: str) -> Frames:
        return cast(Frames, self.schema[self.names[key]])

    def _each(
        self,
        episodes: Sequence[Episode],
        function: Callable[[Episode, pa.Table, _Cameras], Iterable[T]],
        **reading: bool,
    ) -> Iterator[T | SampleError]:
        filmed = self._keys_of("video")
        data = RowFiles(self.root, [*(self.info.features.keys() - filmed), *RowFiles.NEEDED])
        with contextlib.ExitStack() as stack:
            cameras = {
                key: stack.enter_context(CameraVideos(self.root, self.info.fps, **reading))
                for key in filmed
            }
            for episode in episodes:
                try:
                    yield from function(episode, data.rows(episode), cameras)
                except SampleError as error:
                    yield about(self.sample_id(episode), error)

    def _sample(self, episode: Episode, rows: pa.Table, cameras: _Cameras) -> Iterator[Made]:
        sample_id, meta = self.sample_id(episode), self._meta(episode, rows)
        fields: dict[str, Any] = {}
        concerns: list[Concern] = []
        for key, name in self.names.items():
            if key in cameras:
                part = episode.videos[key]
                fields[name] = self._video(key, cameras[key], part, _stamps(rows), concerns)
            elif self.info.features[key].is_camera:
                fields[name] = self._images(key, rows)
                concerns += [Concern(_STORED, f"since {key} is image files")] * self.in_place
            else:
                fields[name] = self._numbers(key, rows)
        yield from (Concern(kind, f"{sample_id!r}, {why}") for kind, why in dict(concerns).items())
        yield Sample(sample_id, fields, fps=self.info.fps, meta=meta)

    def _size(
        self, row_bytes: Callable[[str], float], episode: Episode, rows: pa.Table, cameras: _Cameras
    ) -> Iterator[Foreseen]:
        meta = self._meta(episode, rows)
        sizes = {key: self.frame_bytes(name) for key, name in self.names.items()}
        for key in self.names:
            if key in cameras:
                part, must_copy = episode.videos[key], key in self.must_copy
                size = cameras[key].picture_size(part, _stamps(rows), must_copy=must_copy)
                with _of(self.root / part.file):
                    self._require_size(key, size)
                if self._field(key).codec == "copy":
                    sizes[key] = row_bytes(part.file) * (_IN_PLACE_SHARE if self.in_place else 1)
            elif self.info.features[key].is_camera:
                with _of(key):
                    next(self._images(key, rows))
            else:
                self._numbers(key, rows)
        yield Foreseen(self.sample_id(episode), round(episode.length * sum(sizes.values())), meta)

    def _numbers(self, key: str, rows: pa.Table) -> np.ndarray:
        numbers = numbers_of(rows, key, self._field(key))
        return np.vectorize(self.renumbered.get)(numbers) if key == "task_index" else numbers

    def _images(self, key: str, rows: pa.Table) -> Iterator[np.ndarray]:
        feature, images = self.info.features[key], images_of(rows, key)
        depths = (depth_in_image(image, feature) for image in images)
        return self._fitted(key, depths if feature.is_depth else images)

    def _video(
        self,
        key: str,
        videos: CameraVideos,
        part: VideoPart,
        stamps: np.ndarray,
        concerns: list[Concern],
    ) -> CodedFile | Iterator[np.ndarray]:
        feature, is_copied = self.info.features[key], self._field(key).codec == "copy"
        if feature.is_depth:
            concerns += [Concern(_STORED, f"since {key} is depth")] * self.in_place
            depths = (depth_in_video(one, feature) for one in videos.decoded(part, stamps))
            return self._fitted(key, depths)
        if is_copied:
            try:
                file = videos.copied(part, stamps)
            except UncopyableError as error:
                if key in self.must_copy:
                    raise
                kind = _STORED if self.in_place else _ENCODED
                concerns.append(Concern(kind, f"where in {key} {error.reason}"))
            else:
                with _of(self.root / part.file):
                    self._require_size(key, file.shape[1:3])
                if self.in_place and not file.origin:
                    concerns.append(Concern(_STORED, f"since {key}'s packets have no address"))
                if (rows := file.groups["rows"].max()) > _LONG_GROUP and not self.in_place:
                    concerns.append(Concern(_SLOW, f"where {key} has one for {rows} frames"))
                return file
        pictures = self._fitted(key, (one.rgb() for one in videos.decoded(part, stamps)))
        with _of(key):
            return _SHORT_GROUPS.encode(pictures, self.info.fps) if is_copied else pictures

    def _fitted(self, key: str, pictures: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        height, width = self._field(key).shape[:2]
        for picture in pictures:
            self._require_size(key, picture.shape[:2])
            if picture.shape[:2] == (height, width):
                yield picture
            elif picture.ndim == 2:  # A mean of depths would lie in the air between two things.
                yield cv2.resize(picture, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            else:
                yield PictureSize(width, height).resize(picture)

    def _require_size(self, key: str, size: tuple[int, ...]) -> None:
        height, width = self._field(key).shape[:2]
        if size != (height, width) and not self.resizes:
            raise SampleError(
                f"has pictures of {size[1]} x {size[0]}, and other episodes have {width} x "
                f"{height}. Give --size WIDTHxHEIGHT"
            )

    def _meta(self, episode: Episode, rows: pa.Table) -> dict[str, Any]:
        numbers = numbers_of(rows, "task_index", Frames("int64")).tolist()
        if unknown := set(numbers) - self.tasks.keys():
            raise SampleError(f"meta/ lists no task {min(unknown)}. Add it to the tasks there.")
        texts = {"task": [self.tasks[number] for number in numbers]}
        for key, name in self.text_columns().items():
            texts[name] = [c[0] if isinstance(c, list) and c else c for c in rows[key].to_pylist()]
        meta = {name: cells[0] for name, cells in texts.items()}
        for name, values in texts.items():
            if changes := changing_text.changes_in(values):
                meta[name + changing_text.SUFFIX] = changes
        known = {"episode_index": episode.number, "split": self.info.split_of(episode.number)}
        return meta | known | ({"dataset": self.dataset} if self.dataset else {})


def _stamps(rows: pa.Table) -> np.ndarray:
    return numbers_of(rows, "timestamp", Frames("float64"))


@contextlib.contextmanager
def _of(subject: object) -> Iterator[None]:
    """Pictures' errors have no subject, since the writer that takes them names their field."""
    try:
        yield
    except SampleError as error:
        raise SampleError(f"{subject} {error}.") from None
