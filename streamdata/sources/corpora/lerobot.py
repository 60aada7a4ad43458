"""LeRobot datasets: a sample for each episode, and a field for each feature."""

import contextlib
import functools
import itertools
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyarrow as pa

from streamdata.errors import Concern, ConfigError, SampleError
from streamdata.format import Excerpt, Frames, Sample, Schema, changing_text
from streamdata.media.picture_size import PictureSize
from streamdata.sources.corpora.lerobot_files import CameraVideos, RowFiles, images_of, numbers_of
from streamdata.sources.corpora.lerobot_meta import (
    Episode,
    Feature,
    Info,
    read_episodes,
    read_info,
    read_tasks,
)
from streamdata.sources.corpora.lerobot_stats import plain_name, read_stats
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.source import Codecs, Made, Source, about

_OWN_META = ("task", "episode_index", "split", "dataset")
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")
_ITEM_BYTES, _WANTED_ITEMS = 512 << 20, 16


def lerobot_source(
    root: SourcePath,
    *,
    size: PictureSize | None = None,
    codec: Codecs | None = None,
    dataset: str | None = None,
    in_place: bool = False,
    scan: bool = False,
) -> Source:
    """Every episode. `codec` is by field, and under "" for every camera that it does not name."""
    info = read_info(root)
    features = _stored_features(info)
    fields = {key: _field(feature, size) for key, feature in features.items()}
    names = _field_names(fields)
    cameras = [names[key] for key, feature in features.items() if feature.is_camera]
    codecs = {names.get(name, name): spec for name, spec in (codec or {}).items()}
    if "" in codecs:
        codecs = dict.fromkeys(cameras, codecs.pop("")) | codecs
    schema = Schema({names[key]: field for key, field in fields.items()}).with_codecs(codecs)
    for key, name in names.items():
        if schema[name].codec == "copy" and (size or features[key].dtype != "video"):
            why = "--size changes its pictures" if size else "it is not a video"
            raise ConfigError(f"{name} can't be copied, since {why}. Use jpeg or h264.")

    video_keys = [key for key, feature in features.items() if feature.dtype == "video"]
    if scan and not in_place:
        raise ConfigError("--scan is for --in-place. A copy always has checksums.")
    if in_place and any(schema[names[key]].codec != "copy" for key in video_keys if key in names):
        raise ConfigError(
            "--in-place keeps the videos as they are. Leave out --size and --codec, or make a "
            "small copy of the pack afterwards with `streamdata convert`."
        )
    episodes, tasks = read_episodes(root, info, video_keys), read_tasks(root, info)
    if len(episodes) < info.total_episodes:
        warnings.warn(
            f"{root / 'meta'} lists {len(episodes):,} episodes, but its info.json counts "
            f"{info.total_episodes:,}. If the download is not whole, finish it and pack again.",
            stacklevel=2,
        )
    reader = _EpisodeReader(root, info, schema, names, tasks, bool(size), dataset, in_place, scan)
    frame_bytes = sum(map(reader.frame_bytes, schema))
    encodes = any(schema[name].codec != "copy" for name in cameras)
    items = _runs(episodes, frame_bytes, share_out=encodes)
    stats = read_stats(root, info.codebase_version, names)
    return Source(
        schema=schema,
        items=items,
        make=reader.make,
        check=_SizeCheck(reader, episodes).check,
        item_bytes=frame_bytes * sum(episode.length for episode in episodes) / len(items),
        attrs={
            "kind": "lerobot",
            "version": info.codebase_version,
            "robot_type": info.robot_type,
            "features": {names[k]: {"key": k, "names": f.names} for k, f in features.items()},
            "tasks": {str(number): text for number, text in tasks.items()},
            **({"stats": stats, "dataset": dataset} if stats else {}),
        },
    )


def _stored_features(info: Info) -> dict[str, Feature]:
    """Those that become fields. Text goes into meta."""
    stored = {}
    for key, feature in info.features.items():
        if feature.is_camera and len(feature.shape) != 3:
            raise SampleError(
                f"meta/info.json gives {key} no height, width and channels. Add them."
            )
        if _NUMBERS.fullmatch(feature.dtype) or (feature.is_camera and not feature.is_depth):
            stored[key] = feature
        elif feature.dtype != "string":
            kind = "depth" if feature.is_depth else feature.dtype
            warnings.warn(f"{key} is left out, since {kind} features are not read.", stacklevel=3)
    return stored


def _field(feature: Feature, size: PictureSize | None) -> Frames:
    if not feature.is_camera:
        return Frames(feature.dtype, () if feature.shape == (1,) else feature.shape)
    own = feature.picture_size
    if not size:
        return Frames("uint8", (*own, 3), codec="copy" if feature.dtype == "video" else "zstd")
    # Training takes frames one or two at a time, and each JPEG decodes alone.
    return Frames("uint8", (*size.of(*own), 3), codec="jpeg")


def _field_names(fields: Mapping[str, Frames]) -> dict[str, str]:
    """For each feature, its key with `_` for the dots, unless no field can be named so."""
    names: dict[str, str] = {}

    def is_free(name: str) -> bool:
        try:
            Schema({name: Frames("uint8")})
        except ConfigError:
            return False
        return name not in names.values()

    for key in fields:
        plain = plain_name(key)
        numbered = (f"{('feature_' + plain)[:36]}_{number}" for number in itertools.count(2))
        choices = [plain, plain.removeprefix("observation_"), f"feature_{plain}"]
        names[key] = next(filter(is_free, itertools.chain(choices, numbered)))
        if names[key] != plain:
            message = f"{key} is stored as {names[key]}, since no field can be named {plain}."
            warnings.warn(message, stacklevel=3)
    return names


def _runs(episodes: list[Episode], frame_bytes: float, *, share_out: bool) -> list[list[Episode]]:
    """The items. Each reads its files once, so they are few unless encoding must be shared out."""
    total = frame_bytes * sum(episode.length for episode in episodes)
    count = max(math.ceil(total / _ITEM_BYTES), _WANTED_ITEMS if share_out else 1)
    step = math.ceil(len(episodes) / count)
    return [episodes[first : first + step] for first in range(0, len(episodes), step)]


@dataclass(frozen=True)
class _EpisodeReader:
    root: SourcePath
    info: Info
    schema: Schema
    names: Mapping[str, str]  # of the field, by feature
    tasks: Mapping[int, str]
    resizes: bool
    dataset: str | None
    in_place: bool
    scan: bool

    def sample_id(self, episode: Episode) -> str:
        return f"{self.dataset}:" * bool(self.dataset) + f"episode_{episode.number:06d}"

    def frame_bytes(self, name: str) -> float:
        """About what a frame of this field takes when stored."""
        (column,) = self.schema[name].columns(name)
        return column.row_bytes / (column.codec.typical_ratio(column.shape) if column.codec else 1)

    def make(self, episodes: Sequence[Episode]) -> Iterator[Made]:
        texts = [key for key, feature in self.info.features.items() if feature.dtype == "string"]
        video_keys = episodes[0].videos.keys()
        columns = [*(self.names.keys() - video_keys), *texts, "timestamp", "task_index"]
        data = RowFiles(self.root, columns)
        with contextlib.ExitStack() as stack:
            videos = {
                key: stack.enter_context(
                    CameraVideos(
                        self.root,
                        self.names[key],
                        self.info.fps,
                        in_place=self.in_place,
                        scan=self.scan,
                    )
                )
                for key in video_keys
            }
            for episode in episodes:
                sample_id = self.sample_id(episode)
                try:
                    if not episode.length:
                        raise SampleError("it has no frames. Leave it out.")
                    rows = data.rows(episode)
                    fields = self._fields(episode, rows, videos)
                    meta = self._meta(episode, rows, texts)
                except SampleError as error:
                    yield about(sample_id, error)
                    continue
                if self.in_place and not all(
                    self._lies_in_place(fields, key) for key in self.names
                ):
                    yield Concern(
                        "a camera can't be read in place, and is stored in the pack", sample_id
                    )
                yield Sample(sample_id, fields, fps=self.info.fps, meta=meta)

    def _lies_in_place(self, fields: Mapping[str, Any], key: str) -> bool:
        """True also for a feature that is no camera."""
        value = fields[self.names[key]]
        return (
            bool(value.video.origin)
            if isinstance(value, Excerpt)
            else isinstance(value, np.ndarray)
        )

    def _fields(
        self, episode: Episode, rows: pa.Table, videos: Mapping[str, CameraVideos]
    ) -> dict[str, Any]:
        times = numbers_of(rows, "timestamp", Frames("float64"))
        if videos and not (np.isfinite(times).all() and (np.diff(times, prepend=0) >= 0).all()):
            raise SampleError("its timestamps do not rise from 0, so its pictures can't be found.")
        fields: dict[str, Any] = {}
        for key, name in self.names.items():
            field = cast(Frames, self.schema[name])
            if key in videos:
                file, start = episode.videos[key]
                if field.codec == "copy":
                    fields[name], size = videos[key].copied(file, start + times)
                    if size != field.shape[:2]:
                        raise SampleError(f"{self.root / file} {_other_size(size, field)}.")
                else:
                    fields[name] = self._fitted(videos[key].decoded(file, start + times), field)
            elif self.info.features[key].is_camera:
                fields[name] = self._fitted(images_of(rows, key), field)
            else:
                fields[name] = numbers_of(rows, key, field)
        return fields

    def _fitted(self, pictures: Iterable[np.ndarray], field: Frames) -> Iterator[np.ndarray]:
        height, width, _ = field.shape
        for picture in pictures:
            if picture.shape[:2] == (height, width):
                yield picture
            elif self.resizes:
                yield PictureSize(width, height).resize(picture)
            else:
                raise SampleError(_other_size(picture.shape, field))

    def _meta(self, episode: Episode, rows: pa.Table, text_keys: Sequence[str]) -> dict[str, Any]:
        numbers = numbers_of(rows, "task_index", Frames("int64")).tolist()
        if unknown := set(numbers) - self.tasks.keys():
            raise SampleError(f"meta/ lists no task {min(unknown)}. Add it to the tasks there.")
        texts = {"task": [self.tasks[number] for number in numbers]}
        for key in text_keys:
            name = plain_name(key)
            is_taken = name in (*_OWN_META, *self.schema.index_columns)
            cells = (c[0] if isinstance(c, list) and c else c for c in rows[key].to_pylist())
            texts[f"feature_{name}" if is_taken else name] = list(cells)
        meta = {name: cells[0] for name, cells in texts.items()}
        for name, values in texts.items():
            if changes := changing_text.changes_in(values):
                meta[name + changing_text.SUFFIX] = changes
        known = {"episode_index": episode.number, "split": self.info.split_of(episode.number)}
        return meta | known | ({"dataset": self.dataset} if self.dataset else {})


def _other_size(shape: tuple[int, ...], field: Frames) -> str:
    return (
        f"has pictures of {shape[1]} x {shape[0]}, but meta/info.json says {field.shape[1]} x "
        f"{field.shape[0]}. Correct that, or give --size WIDTHxHEIGHT"
    )


class _SizeCheck:
    """For --dry-run: each episode's files are there, and a copied video's share is known."""

    def __init__(self, reader: _EpisodeReader, episodes: Sequence[Episode]) -> None:
        self._reader, self._frames_in = reader, Counter[str]()
        for episode in episodes:
            self._frames_in.update({part.file: episode.length for part in episode.videos.values()})

    def check(self, episodes: Sequence[Episode]) -> Iterator[int | SampleError]:
        reader = self._reader
        size_of = functools.cache(lambda path: (reader.root / path).size())
        for episode in episodes:
            sizes = {name: reader.frame_bytes(name) for name in reader.schema}
            try:
                size_of(episode.data_file)
                for key, (file, _) in episode.videos.items():
                    own = size_of(file) / max(self._frames_in[file], 1)
                    if reader.schema[reader.names[key]].codec == "copy":
                        sizes[reader.names[key]] = own * (0.02 if reader.in_place else 1)
                yield round(episode.length * sum(sizes.values()))
            except SampleError as error:
                yield about(reader.sample_id(episode), error)
