"""Face tracks listed in a table, with a row for each: its faces, its sound and its labels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamdata.errors import Concern, ConfigError, SampleError
from streamdata.format import Sample, Schema
from streamdata.format.values import RATES
from streamdata.media import MediaFile, VideoReader
from streamdata.sources.corpora.labelled_video import frames_of_labels, is_whole_video
from streamdata.sources.corpora.tracks import (
    ImageTrack,
    TrackFormat,
    check_fps,
    parse_labels,
    track_sample,
)
from streamdata.sources.readers.arrays import npy_header, read_npy
from streamdata.sources.readers.faces import numbered_images
from streamdata.sources.readers.media_files import is_npy, open_media, sure_seconds
from streamdata.sources.readers.paths import SourcePath, suffix
from streamdata.sources.readers.sound_files import Sound, SoundExcerpt, array_sound, sound_of
from streamdata.sources.readers.tables import Columns, account_lines, read_table, shorten
from streamdata.sources.source import Foreseen, Source, items_of_rows, naming
from streamdata.sources.unused import unused_beside

COLUMNS = Columns(
    ("sample_id", "visual_path", "labels"),
    ("audio_path", "source_fps", "start_sec", "visual_kind", "audio_sample_rate", "dataset"),
    {"id": "sample_id", "fps": "source_fps"},
)
_USES = {"sample_id": "the id", "labels": "the field labels", "source_fps": "the frame rate"}
_USES |= {"start_sec": "the start, in seconds", "dataset": "meta"}
_USES |= dict.fromkeys(("visual_path", "visual_kind"), "the field faces")
_USES |= dict.fromkeys(("audio_path", "audio_sample_rate"), "the field audio")
_SPARE_SECONDS = 0.1
_KINDS = ("npy", "jpeg_directory", "video")


@dataclass(frozen=True)
class _Row:
    id: str
    visual: str
    kind: str  # empty: what the path holds
    audio: str  # empty: the video's own sound
    labels: np.ndarray
    fps: float  # 0: the video's own rate
    start: float | None
    npy_rate: int | None
    meta: dict[str, Any]


class _Track(NamedTuple):
    """What was read for a row. `row` has the rate and the labels of the stored frames."""

    row: _Row
    faces: np.ndarray
    audio: SoundExcerpt


def manifest_source(
    table_file: SourcePath,
    *,
    form: TrackFormat,
    root: SourcePath | None = None,
    dataset: str | None = None,
) -> Source:
    """Relative paths start at `root`, by default the table's folder."""
    if form.margin:
        raise ConfigError("A manifest's faces are already cropped, so they can't get a margin.")
    table, schema = read_table(table_file, COLUMNS), form.schema()
    default = table_file.name.rpartition(".")[0] or table_file.name
    extras = table.others(COLUMNS.names, taken=[*Schema(schema).index_columns, "speaking_ratio"])
    for meta, name in zip(extras, table.text("dataset"), strict=True):
        meta["dataset"] = dataset or name or default
    cells = zip(
        table.ids("sample_id"),
        *map(table.text, ("visual_path", "visual_kind", "audio_path", "labels")),
        *(table.numbers(name, optional=True) for name in ("source_fps", "start_sec")),
        table.integers("audio_sample_rate", optional=True),
        extras,
        strict=True,
    )
    items = items_of_rows(
        (row[0], table.where(position), partial(_row, *row)) for position, row in enumerate(cells)
    )
    reader = _ManifestReader(root or table_file.parent, form)
    rows = [row for row in items if isinstance(row, _Row)]
    paths = [path for row in rows for path in (row.visual, row.audio) if path and "\0" not in path]
    return Source(
        schema=schema,
        items=items,
        make=reader.make,
        check=reader.check,
        item_bytes=sum(map(reader.size, rows)) / len(items),
        attrs={"kind": "manifest"} | form.attrs(),
        account=account_lines([table.account(**_USES)]),
        unused=lambda: unused_beside([table_file, *(reader.root / path for path in paths)]),
    )


def _row(
    sample_id: str,
    visual: str,
    kind: str,
    audio: str,
    labels: str,
    fps: float,
    start: float,
    npy_rate: int | None,
    meta: dict[str, Any],
) -> _Row:
    kind = kind.lower().replace(" ", "_")
    if kind and kind not in _KINDS:
        raise SampleError(f"visual_kind is {shorten(kind)}. Choose from: {', '.join(_KINDS)}.")
    if not visual:
        raise SampleError("it has no visual_path. Fill it in.")
    if kind not in ("", "video") or (not kind and suffix(visual) == ".npy"):
        _require_sound_and_rate(audio, not math.isnan(fps))
    if start < 0:
        raise SampleError(f"start_sec is {start:g}. Count seconds from the recording's start.")
    if suffix(audio) == ".npy":
        _checked_npy_rate(npy_rate)
    return _Row(
        sample_id,
        visual,
        kind,
        audio,
        parse_labels(labels),
        0.0 if math.isnan(fps) else check_fps(fps),
        None if math.isnan(start) else float(start),
        npy_rate,
        meta,
    )


def _require_sound_and_rate(audio: str, has_fps: bool) -> None:
    """Only a video brings its own."""
    for name, is_given in {"audio_path": bool(audio), "source_fps": has_fps}.items():
        if not is_given:
            raise SampleError(f"it has no {name}. Fill it in.")


def _checked_npy_rate(rate: int | None) -> int:
    if rate is None or rate not in RATES:
        raise SampleError("sound in a .npy needs audio_sample_rate, in hertz. Fill it in.")
    return rate


@dataclass(frozen=True)
class _ManifestReader:
    root: SourcePath
    form: TrackFormat

    def size(self, row: _Row) -> int:
        return self.form.track_bytes(len(row.labels), row.fps or 25)

    def check(self, row: _Row) -> Iterator[Foreseen]:
        with naming(row.id):
            looks_right = self._looks_right(row)
        if not looks_right:
            list(self.make(row))  # It says what is wrong, if anything is.
        yield Foreseen(row.id, self.size(row), row.meta)

    def _looks_right(self, row: _Row) -> bool:
        """As far as the files' headers show."""
        visual, start = self.root / row.visual, row.start or 0.0
        if self._is_folder(row):
            self._images(row)
        elif suffix(row.visual) == ".npy":
            dtype, shape, *_ = npy_header(visual)
            if (
                dtype != np.uint8
                or shape[:1] != row.labels.shape
                or len(shape) < 3
                or shape[3:] not in ((), (3,))
            ):
                return False
        else:
            seconds = sure_seconds(visual, "video", *["audio"] * (not row.audio))
            needed = (0 if row.audio else start) + len(row.labels) / (row.fps or 25)
            if not seconds or needed > seconds + _SPARE_SECONDS:
                return False
        if suffix(row.audio) == ".npy":
            return len(npy_header(self.root / row.audio).shape) in (1, 2) and not start
        return not row.audio or start < sure_seconds(self.root / row.audio, "audio")

    def make(self, row: _Row) -> Iterator[Sample | Concern]:
        with naming(row.id):
            row, faces, audio = self._read(row)
        yield from audio.concerns(row.id)
        fields = {"faces": faces, "labels": row.labels, "audio": audio.samples}
        yield track_sample(row.id, fields, row.fps, row.meta | {"start_sec": row.start or 0.0})

    def _read(self, row: _Row) -> _Track:
        if self._is_folder(row):
            return self._from_images(row)
        if row.kind == "npy" or (not row.kind and suffix(row.visual) == ".npy"):
            return self._from_array(row)
        with open_media(self.root / row.visual) as file:
            return self._from_array(row) if is_npy(file) else self._from_video(row, file)

    def _is_folder(self, row: _Row) -> bool:
        if row.kind:
            return row.kind == "jpeg_directory"
        place = self.root / row.visual
        if place.suffix:  # A missing path is taken for what it looks like.
            return not place.is_file() and bool(place.names())
        return bool(place.names()) or not place.is_file()

    def _images(self, row: _Row) -> ImageTrack:
        folder = self.root / row.visual
        names, numbers = numbered_images(folder)
        if names:
            _require_sound_and_rate(row.audio, bool(row.fps))
        return ImageTrack.pair(folder, names, numbers, labels=len(row.labels), fps=row.fps)

    def _from_images(self, row: _Row) -> _Track:
        images = self._images(row)
        row = replace(row, labels=row.labels[images.rows])
        return _Track(row, images.faces(self.form), self._separate_audio(row, row.start or 0.0))

    def _from_array(self, row: _Row) -> _Track:
        _require_sound_and_rate(row.audio, bool(row.fps))
        file = self.root / row.visual
        faces = self.form.convert(read_npy(file), str(file))
        if len(faces) != len(row.labels):
            raise SampleError(f"{file} has {len(faces)} faces for {len(row.labels)} labels.")
        return _Track(row, faces, self._separate_audio(row, row.start or 0.0))

    def _from_video(self, row: _Row, file: MediaFile) -> _Track:
        video, count = VideoReader(file), len(row.labels)
        has_own_sound = not row.audio or (self.root / row.audio).is_same(self.root / row.visual)
        start = row.start or 0.0
        # A video that is the track has been cut out already, so start_sec is for its sound alone.
        if row.start is None or (not has_own_sound and is_whole_video(video, count, row.fps)):
            frames = frames_of_labels(video, count, row.fps, None)
        else:
            frames = frames_of_labels(video, count, row.fps, start)
        row = replace(row, fps=frames.fps, labels=row.labels[frames.labels])
        faces = self.form.empty(len(frames.times))
        for time, face in zip(frames.times.tolist(), faces, strict=True):
            self.form.fit(video.nearest(time).rgb(), face)
        if has_own_sound:
            return _Track(row, faces, self._span(sound_of(file), video.start + start, row))
        return _Track(row, faces, self._separate_audio(row, start))

    def _separate_audio(self, row: _Row, start: float) -> SoundExcerpt:
        place = self.root / row.audio
        with open_media(place) as file:
            if is_npy(file):
                sound = array_sound(place, _checked_npy_rate(row.npy_rate))
            else:
                sound = sound_of(file)
            # In a video, time 0 is the first picture, wherever its sound begins.
            zero = VideoReader(file).start if sound.has_video else sound.start
            audio = self._span(sound, zero + start, row)
        if start and zero + start >= sound.end:
            raise SampleError(
                f"start_sec is {start:g}, but {place} lasts {sound.end - zero:.2f} s. Correct it."
            )
        return audio

    def _span(self, sound: Sound, start: float, row: _Row) -> SoundExcerpt:
        count = self.form.audio_samples(len(row.labels), row.fps)
        return sound.span(start, count, self.form.sample_rate)
