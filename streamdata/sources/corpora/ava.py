"""AVA-ActiveSpeaker and WASD, from the original videos or from extracted JPEGs and WAVs."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdata.errors import Concern, ConfigError, SampleError
from streamdata.format import Sample
from streamdata.media import Picture, VideoReader
from streamdata.packs.jobs import source_files
from streamdata.sources.corpora import timing
from streamdata.sources.corpora.ava_tables import AvaTrack, Tables
from streamdata.sources.corpora.tracks import ImageTrack, TrackFormat, track_sample
from streamdata.sources.readers.faces import numbered_images
from streamdata.sources.readers.media_files import (
    SOUND_SUFFIXES,
    VIDEO_SUFFIXES,
    open_media,
    sure_seconds,
)
from streamdata.sources.readers.paths import SourcePath, file_name, first_existing, suffix
from streamdata.sources.readers.sound_files import Sound, SoundExcerpt, open_sound, sound_of
from streamdata.sources.readers.tables import account_lines
from streamdata.sources.source import (
    BadItem,
    Foreseen,
    Made,
    Source,
    about,
    naming,
    same_split,
    split_name,
)
from streamdata.sources.unused import those_found, unused_below

_WASD_ID = re.compile(r".{11}_\d+-\d+_\d+_\d+:")
_NEVER_VIDEO = (".jpg", ".jpeg", ".png", ".webp", ".csv", ".json", ".txt", ".wav")
_SAME_TIME = 0.0051  # File names have two decimals, and tables may have more.


def ava_source(
    source: SourcePath,
    *,
    form: TrackFormat,
    split: str | None = None,
    media: str | None = None,
    dataset: str | None = None,
) -> Source:
    """`media` is "videos" or "clips"; by default clips, if there are any and no margin."""
    tables = Tables.find(source, split)
    clips = _Clips(tables.root, form, dataset, _clip_folders(tables))
    media = media or ("clips" if clips.folders and not form.margin else "videos")
    if media == "clips" and form.margin:
        raise ConfigError("Extracted faces are already cropped. A margin needs --media videos.")
    if media == "clips" and not clips.folders:
        raise SampleError(f"{tables.root} has no clips_videos/{tables.split or '<split>'} folder.")
    if media == "videos" and not tables.has_boxes:
        raise SampleError(
            f"{tables.files[0]} has no boxes to crop from videos. Add the _orig table, or the "
            "clips_videos and clips_audios folders."
        )
    found, accounts = tables.tracks(check_boxes=media == "videos")
    tracks = [track for track in found if isinstance(track, AvaTrack)]
    items: list[Any] = list(found)
    reader: _Clips | _Videos = clips
    if media == "videos":
        reader = _Videos(tables.root, form, dataset, tables.split)
        items = [tuple(video) for _, video in itertools.groupby(tracks, lambda t: t.video_id)]
        items += [track for track in found if isinstance(track, BadItem)]
    return Source(
        schema=form.schema(boxes=tables.has_boxes),
        items=items,
        make=reader.make,
        check=reader.check,
        item_bytes=sum(form.track_bytes(track.frames, track.fps) for track in tracks) / len(items),
        attrs={"kind": "ava", "split": tables.split, "media": media, "dataset": dataset}
        | form.attrs(),
        account=account_lines(accounts),
        unused=lambda: unused_below(tables.root, [*tables.files, *reader.places(tracks)]),
    )


def _clip_folders(tables: Tables) -> list[str]:
    """The folders under clips_videos and clips_audios that may hold the split's tracks."""
    names = (tables.root / "clips_videos").names()
    splits = [name for name in names if split_name(name) or name == tables.split]
    if not splits:
        return ["."] if names else []
    return [name for name in splits if same_split(name, tables.split or name)]


@dataclass(frozen=True)
class _AvaReader:
    root: SourcePath
    form: TrackFormat
    dataset: str | None

    def _sample(self, track: AvaTrack, fields: dict[str, np.ndarray], start: float) -> Sample:
        dataset = self.dataset or ("wasd" if _WASD_ID.match(track.id) else "ava")
        meta = {"dataset": dataset, "video_id": track.video_id, "start_sec": start}
        return track_sample(track.id, fields, track.fps, meta)

    def _annotated_sample(self, timeline: "_Timeline", faces: np.ndarray, audio: Any) -> Sample:
        track = timeline.track
        boxes = np.column_stack([timeline.frames, track.times, track.boxes])
        fields = {"faces": faces, "labels": track.labels[timeline.rows], "audio": audio}
        return self._sample(track, fields | {"boxes": boxes}, float(track.times[0]))

    def _audio(self, sound: Sound, start: float, frames: int, fps: float) -> SoundExcerpt:
        return sound.span(start, self.form.audio_samples(frames, fps), self.form.sample_rate)


class _Timeline:
    """A track's stored frames: one for each annotated row, and more where it has gaps."""

    def __init__(self, track: AvaTrack) -> None:
        self.track = track
        self.frames = timing.frame_numbers(track.times, track.fps)
        self.rows = timing.nearest_rows(self.frames)

    def across_gaps(self, values: np.ndarray) -> np.ndarray:
        """A value for each row, interpolated to one for each stored frame."""
        frames, rows = np.unique(self.frames, return_index=True)
        return np.interp(np.arange(len(self.rows)), frames, values[rows])


@dataclass(frozen=True)
class _Clips(_AvaReader):
    """An item is one track, with a folder of JPEGs and a WAV."""

    folders: Sequence[str]

    def make(self, track: AvaTrack) -> Iterator[Sample | Concern]:
        with naming(track.id), open_sound(self._audio_file(track)) as sound:
            images = self._images(track)
            faces = images.faces(self.form)
            audio = self._audio(sound, sound.start, len(faces), track.fps)
        yield from audio.concerns(track.id)
        if len(track.times):
            yield self._annotated_sample(_Timeline(track), faces, audio.samples)
        else:
            fields = {"faces": faces, "labels": track.labels[images.rows], "audio": audio.samples}
            yield self._sample(track, fields, images.start)

    def check(self, track: AvaTrack) -> Iterator[Foreseen]:
        with naming(track.id):
            seconds, images = sure_seconds(self._audio_file(track), "audio"), self._images(track)
        if not seconds:
            list(self.make(track))  # It says what is wrong, if anything is.
        yield Foreseen(track.id, self.form.track_bytes(len(images.rows), track.fps))

    def places(self, tracks: Sequence[AvaTrack]) -> list[SourcePath]:
        """The sound files and the folders of images that are read."""
        folders = those_found(lambda track: self._images(track).folder, tracks)
        return [*those_found(self._audio_file, tracks), *folders]

    def _paths(self, top: str, track: AvaTrack) -> list[SourcePath]:
        """Some tools drop the video's folder, and some unzip a colon as an underscore."""
        name = file_name(track.id, "Entity id")
        videos = dict.fromkeys([track.video_id, ".", track.video_id[:11]])
        names = dict.fromkeys([name, name.replace(":", "_")])
        choices = itertools.product(self.folders, videos, names)
        return [self.root / "/".join([top, *parts]) for parts in choices]

    def _audio_file(self, track: AvaTrack) -> SourcePath:
        paths = self._paths("clips_audios", track)
        return first_existing(
            path.parent / (path.name + ending) for ending in SOUND_SUFFIXES for path in paths
        )

    def _images(self, track: AvaTrack) -> ImageTrack:
        paths = self._paths("clips_videos", track)
        for folder in paths:
            names, numbers = numbered_images(folder)
            if names:
                break
        else:
            raise SampleError(
                f"{paths[0]} is missing or has no JPEGs. Restore it, or use --media videos."
            )
        if not len(track.times):
            return ImageTrack.pair(folder, names, numbers, labels=len(track.labels), fps=track.fps)
        nearest = timing.nearest_times(numbers, track.times)
        for time in track.times[abs(numbers[nearest] - track.times) > _SAME_TIME][:1]:
            raise SampleError(f"{folder}/{time:.2f}.jpg does not exist. Extract it again.")
        start, rows = float(track.times[0]), _Timeline(track).rows
        return ImageTrack(folder, [names[image] for image in nearest], start, rows)


@dataclass(frozen=True)
class _Videos(_AvaReader):
    """An item is all tracks of one video. A track is held only from its first frame to its last."""

    split: str | None

    def make(self, tracks: Sequence[AvaTrack]) -> Iterator[Made]:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open_media(self._file(tracks[0].video_id)))
                video, sound = VideoReader(file), sound_of(file)
            except SampleError as error:
                yield from (about(track.id, error) for track in tracks)
            else:
                yield from self._cut(tracks, video, sound)

    def check(self, tracks: Sequence[AvaTrack]) -> Iterator[Foreseen | SampleError]:
        """The tracks on which the video's header casts doubt are really made."""
        seconds = 0.0
        with contextlib.suppress(SampleError):
            seconds = sure_seconds(self._file(tracks[0].video_id), "video", "audio")
        doubted = [track for track in tracks if track.times[-1] >= seconds]
        good = {track.id for track in tracks} - {track.id for track in doubted}
        for made in self.make(doubted) if doubted else ():
            if isinstance(made, SampleError):
                yield made
            elif isinstance(made, Sample):
                good.add(made.id)
        for track in (track for track in tracks if track.id in good):
            yield Foreseen(track.id, self.form.track_bytes(track.frames, track.fps))

    def places(self, tracks: Sequence[AvaTrack]) -> list[SourcePath]:
        return those_found(self._file, list({track.video_id for track in tracks}))

    def _file(self, video_id: str) -> SourcePath:
        usual = "test" if self.split == "test" else "trainval"
        levels = dict.fromkeys([usual, self.split or ".", "trainval", "test", "train", "val", "."])
        others = []
        for folder in [*(f"orig_videos/{level}" for level in levels), "videos", "."]:
            for name in (self.root / folder).names():
                if video_id in (name, name.rpartition(".")[0]):
                    if suffix(name) in VIDEO_SUFFIXES:
                        return self.root / folder / name
                    if suffix(name) not in _NEVER_VIDEO:
                        others.append(self.root / folder / name)
        if others := [place for place in others if place.is_file()]:
            return max(others, key=SourcePath.size)
        # It may turn up under many names, so a resumed job looks for it again.
        source_files.note(f"{self.root}/orig_videos/{usual}/{video_id}", source_files.UNKNOWN)
        raise SampleError(
            f"{self.root}/orig_videos/{usual}/{video_id}.mkv, .mp4 or .webm does not exist. "
            "Download it."
        )

    def _cut(self, tracks: Sequence[AvaTrack], video: VideoReader, sound: Sound) -> Iterator[Made]:
        """One pass through the video. Tracks are given, and so finish, in order of their end."""
        timelines = [_Timeline(track) for track in tracks]
        lengths = [len(timeline.rows) for timeline in timelines]
        times = np.concatenate([line.across_gaps(line.track.times) for line in timelines])
        order = np.argsort(times, kind="stable")
        owners = np.repeat(np.arange(len(tracks)), lengths)[order]
        moments, firsts = np.unique(times[order], return_index=True)
        edges = itertools.pairwise(itertools.chain(firsts, [len(order)]))
        open_tracks: dict[int, _Crops] = {}
        for moment, (first, stop) in zip(moments.tolist(), edges, strict=True):
            picture: Picture | SampleError
            try:
                picture = video.nearest(moment)
            except SampleError as error:
                picture = error
            for owner in owners[first:stop].tolist():
                if owner not in open_tracks:
                    open_tracks[owner] = _Crops(timelines[owner], self.form)
                open_tracks[owner].add(picture)
                if open_tracks[owner].count == lengths[owner]:
                    yield from self._finish(open_tracks.pop(owner), video.start, sound)

    def _finish(self, crops: "_Crops", video_start: float, sound: Sound) -> Iterator[Made]:
        track = crops.timeline.track
        try:
            if crops.fault:
                raise crops.fault
            audio = self._audio(sound, video_start + track.times[0], crops.count, track.fps)
        except SampleError as error:
            yield about(track.id, error)
        else:
            yield from audio.concerns(track.id)
            yield self._annotated_sample(crops.timeline, crops.faces, audio.samples)


class _Crops:
    """A track's faces so far. A frame that can't be had spoils this track, and no other."""

    def __init__(self, timeline: _Timeline, form: TrackFormat) -> None:
        self.timeline, self._form = timeline, form
        self.faces, self.count = form.empty(len(timeline.rows)), 0
        self.fault: SampleError | None = None
        self._boxes = np.array([timeline.across_gaps(side) for side in timeline.track.boxes.T]).T

    def add(self, picture: Picture | SampleError) -> None:
        try:
            if isinstance(picture, SampleError):
                raise picture
            self._form.crop(picture, self._boxes[self.count].tolist(), self.faces[self.count])
        except SampleError as error:
            self.fault = self.fault or error
        self.count += 1
