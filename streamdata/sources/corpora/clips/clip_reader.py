"""From the clips of one recording to samples. Its files are opened and decoded once for all."""

import contextlib
import itertools
import math
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from streamdata.errors import Concern, SampleError
from streamdata.format import Sample, Schema
from streamdata.format.fields import STILL_FPS
from streamdata.sources.corpora.clips.clip import Clip, ClipFile, Recording
from streamdata.sources.corpora.clips.clip_format import ClipFormat, SizeEstimate, may_be_copied
from streamdata.sources.corpora.clips.clip_streams import AnySound, Faults, Streams
from streamdata.sources.corpora.clips.side_files import SideLabels, read_labels
from streamdata.sources.corpora.clips.sightings import Seen, Sightings
from streamdata.sources.corpora.clips.stills import Still
from streamdata.sources.corpora.clips.timed_labels import with_intervals
from streamdata.sources.corpora.clips.video_cutter import SPARE_SECONDS, VideoCutter, past_the_end
from streamdata.sources.readers import media_cells
from streamdata.sources.readers.in_place import Sighting
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.sound_files import SoundExcerpt
from streamdata.sources.source import Foreseen, Made, about

_ROUNDED_LENGTH = 0.05  # A manifest's length of a whole file may fall this short of it.
_LONG_TAIL = 1.0  # seconds of sound after the last picture


@dataclass(frozen=True, kw_only=True)
class ClipReader:
    """An item is some recordings, each as its clips in order of their start."""

    root: SourcePath
    form: ClipFormat
    schema: Schema
    must_copy: Collection[str]  # the fields whose codec the user has named
    expects_text: bool
    sightings: Sightings

    def make(self, recordings: Sequence[Sequence[Clip]]) -> Iterator[Made]:
        seen = self.sightings.of_each([clips[0].recording for clips in recordings])
        for clips, sightings in zip(recordings, seen, strict=True):
            yield from self._samples(clips, sightings)

    def _samples(self, clips: Sequence[Clip], seen: Seen | SampleError) -> Iterator[Made]:
        with contextlib.ExitStack() as stack:
            try:
                if isinstance(seen, SampleError):
                    raise seen
                files = clips[0].recording
                recording = (
                    _OpenStill(self, files)
                    if files.media.is_still
                    else _OpenRecording(self, files, seen, stack)
                )
            except SampleError as error:
                yield from (about(clip.id, error) for clip in clips)
                return
            for clip, following in itertools.zip_longest(clips, clips[1:]):
                faults = list(recording.faults)
                try:
                    meta, intervals, _ = self._labels(clip, faults)
                    later = None if following is None else following.start or 0.0
                    sample = recording.sample(clip, meta, later, faults)
                    sample = with_intervals(sample, clip, intervals, self.schema, faults)
                except SampleError as error:
                    yield about(clip.id, error)
                else:
                    yield from (Concern(kind, f"{clip.id!r}, {rest}") for kind, rest in faults)
                    yield sample

    def check(
        self, estimate: SizeEstimate, recordings: Sequence[Sequence[Clip]]
    ) -> Iterator[Foreseen | SampleError]:
        with (
            media_cells.in_turn()
            if recordings[0][0].recording.media.cell
            else contextlib.nullcontext()
        ):
            for clips in recordings:
                yield from self._check(estimate, clips)

    def _check(
        self, estimate: SizeEstimate, clips: Sequence[Clip]
    ) -> Iterator[Foreseen | SampleError]:
        """Headers may be wrong, so the clips on which they cast doubt are really made."""
        recording = clips[0].recording
        try:
            size = recording.media.byte_count(self.root)
            if not size:
                raise SampleError(f"{recording.media.name(self.root)} is empty. Replace it.")
        except SampleError as error:
            yield from (about(clip.id, error) for clip in clips)
            return
        seconds, whole = self._sure_seconds(recording), size * estimate.a_source_byte
        metas = {clip.id: self._sure_meta(clip, seconds) for clip in clips}
        doubted = [clip for clip in clips if metas[clip.id] is None]
        made = self.make([doubted]) if doubted else ()
        outcomes = (one for one in made if not isinstance(one, Concern))
        for clip in clips:
            meta = metas[clip.id]
            if meta is None and isinstance(outcome := next(outcomes), SampleError):
                yield outcome
                continue
            length = None if clip.end is None else clip.end - (clip.start or 0)
            size = round(whole if length is None else length * estimate.a_second)
            yield Foreseen(clip.id, size, meta or clip.meta)

    def _sure_seconds(self, recording: Recording) -> float | None:
        """Its length, unless its headers show something that may make all its clips bad."""
        form, schema = self.form, self.schema
        try:
            media = sound = self.sightings.header(recording.media)
            if recording.sound and "audio" in schema:
                sound = self.sightings.header(recording.sound)
        except SampleError:
            return None
        kinds = media.kinds | ({"audio"} if recording.sound else set())
        wanted = [kind for kind in ("video", "audio") if kind in schema]
        doubts = [kind not in kinds and not schema[kind].optional for kind in wanted]
        doubts += [not kinds & set(wanted), not media.seconds]
        if "video" in kinds and "video" in self.must_copy and schema["video"].codec == "copy":
            doubts.append(not (recording.media.is_still or may_be_copied(form, media)))
        if "audio" in kinds and "audio" in schema:
            channels = form.channels_of(recording) or range(sound.channels)
            doubts.append(max(channels, default=0) >= sound.channels)
            if form.channels == "keep":
                doubts.append(len(channels) not in (1, *schema.columns["audio"].shape))
        if recording.media.is_still:
            return None if any(doubts) else math.inf
        return None if any(doubts) else media.seconds if "video" in wanted else sound.seconds

    def _sure_meta(self, clip: Clip, seconds: float | None) -> dict[str, Any] | None:
        """None unless the clip lies within its file, and its side files can be read."""
        if seconds and (clip.start or 0) < seconds and (clip.end or 0) < seconds + _ROUNDED_LENGTH:
            with contextlib.suppress(SampleError):
                return self._labels(clip, []).meta
        return None

    def _labels(self, clip: Clip, faults: Faults) -> SideLabels:
        labels = read_labels(clip, self.root, [*self.schema.index_columns, "folder"])
        meta = labels.meta
        for name in labels.guessed:
            kind = "the transcript is not Unicode, and is read as cp1252 (see --encoding)"
            faults.append((kind, f"in {name}"))
        if meta["text"] is None and self.expects_text:
            name = clip.recording.media.name(self.root)
            faults.append(("there is no transcript, so the text is empty", f"from {name}"))
        # The folder is spelled as in the id, which is a path.
        meta = {key: cell if key == "folder" else _composed(cell) for key, cell in meta.items()}
        return labels._replace(meta=meta)


def _composed(cell: Any) -> Any:
    """macOS spells an accent as a second letter, which a tokenizer or `where` tells apart."""
    return unicodedata.normalize("NFC", cell) if isinstance(cell, str) else cell


class _OpenStill:
    def __init__(self, reader: ClipReader, recording: Recording) -> None:
        still = Still(recording.media, reader.root, reader.form)
        if "video" not in reader.schema:
            raise SampleError(f"{still.name} is an image, and the pack has no video. Leave it out.")
        self._frame = still.frame(reader.schema.columns["video"])
        self.faults: Faults = []
        if reader.form.in_place:
            self.faults.append(("the image is stored in the pack", f"from {still.name}"))
        if recording.sound:
            self.faults.append(("the sound of an image is left out", f"from {still.name}"))

    def sample(
        self, clip: Clip, meta: dict[str, Any], later: float | None, faults: Faults
    ) -> Sample:
        """An image is the same at any time, so the clip's own don't matter."""
        return Sample(clip.id, {"video": self._frame}, STILL_FPS, clip.group, meta)


class _OpenRecording:
    """`faults` are those that all its clips share."""

    def __init__(
        self, reader: ClipReader, recording: Recording, seen: Seen, stack: contextlib.ExitStack
    ) -> None:
        self._form, schema = reader.form, reader.schema
        self.faults: Faults = []

        def streams_of(file: ClipFile) -> Streams:
            sighting = seen.get(file, Sighting())
            return Streams(file, reader.root, reader.form, sighting, self.faults, stack)

        media = streams_of(recording.media)
        self._name, kinds = media.name, media.header.kinds
        if recording.sound:
            kinds = kinds | {"audio"}
        for kind in ("video", "audio"):
            self._check_field(kind, kind in kinds, schema)
        if not kinds & schema.keys():
            raise media.file.damaged("video or audio", "it has neither")

        self._video: VideoCutter | None = None
        if "video" in kinds and "video" in schema:
            self._video = media.video(
                schema.columns["video"], must_copy="video" in reader.must_copy
            )

        self._sound: AnySound | None = None
        self._zero = 0.0  # Where the clips' times begin, on the clock of the sound's file.
        if "audio" in kinds and "audio" in schema:
            own = streams_of(recording.sound) if recording.sound else media
            channels, must_copy = self._form.channels_of(recording), "audio" in reader.must_copy
            self._sound = own.sound(schema.columns["audio"], channels, must_copy=must_copy)
            self._sound_name, self._zero = own.name, self._sound.start
            if "video" in own.header.kinds:  # Time 0 is the first picture, wherever sound begins.
                is_cut = self._video and own is media
                self._zero = self._video.start if self._video and is_cut else own.first_picture()

    def _check_field(self, kind: str, is_there: bool, schema: Schema) -> None:
        if kind not in schema:
            if is_there and getattr(self._form, kind):
                problem = f"the {kind} is left out, since the files that chose the fields had none"
                self.faults.append((problem, f"from {self._name}"))
        elif not is_there:
            if not schema[kind].optional:
                raise SampleError(f"{self._name} has no {kind} stream. Use a copy that has one.")
            self.faults.append((f"there is no {kind}", f"from {self._name}"))

    def sample(
        self, clip: Clip, meta: dict[str, Any], later: float | None, faults: Faults
    ) -> Sample:
        fields: dict[str, Any] = {}
        fps = rate = None
        if self._video:
            fields["video"] = self._video.cut(clip.start or 0.0, clip.end, later)
            fps = self._video.fps
        if self._sound:
            rate = self._form.sample_rate or self._sound.rate
            if self._video:
                start = self._video.frame_at(clip.start or 0.0) / self._video.fps
                seconds = len(fields["video"]) / self._video.fps
                audio = self._sound.span(self._zero + start, round(seconds * rate), rate)
                if clip.end is None:
                    faults += self._lost_tail(self._sound, start + seconds)
            else:
                audio = self._sound_alone(self._sound, clip, rate)
            fields["audio"] = audio.samples
            faults += audio.faults
        return Sample(clip.id, fields, fps, clip.group, meta, rate)

    def _lost_tail(self, sound: AnySound, end: float) -> Faults:
        if sound.ends_by(self._zero + end, self._zero + end + _LONG_TAIL):
            return []
        kind = f"the sound goes on for over {_LONG_TAIL:g} s after the video, and is cut there"
        return [(kind, f"at {end:.2f} s of {self._sound_name}")]

    def _sound_alone(self, sound: AnySound, clip: Clip, rate: int) -> SoundExcerpt:
        start, end = self._zero + (clip.start or 0.0), self._zero + (clip.end or math.inf)
        if sound.ends_by(start, end + _ROUNDED_LENGTH):
            seconds, wanted = sound.end - self._zero, clip.end or clip.start or 0.0
            if sound.end <= sound.start:
                raise SampleError(f"{self._sound_name} holds no sound. Replace it.")
            if start >= sound.end or wanted > seconds + SPARE_SECONDS:
                sound.check_end()
                raise past_the_end(self._sound_name, seconds, wanted)
            if clip.start is None:
                return sound.whole(rate)
            if end > sound.end:
                sound.check_end()
                end = sound.end
        elif end == math.inf:
            return sound.whole(rate)  # It refuses a file that is too long.
        return sound.span(start, max(round(end * rate) - round(start * rate), 1), rate)
