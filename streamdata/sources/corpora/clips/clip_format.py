"""How clips are stored: what the user asked for, and the fields that follow from the files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from streamdata.codecs.video.copying import COPIED_CODECS
from streamdata.errors import ConfigError, SampleError
from streamdata.format import Audio, Field, Frames, Schema
from streamdata.media.files import Header
from streamdata.sources.corpora.clips.clip import Recording
from streamdata.sources.readers.media_files import SOUND_SUFFIXES
from streamdata.sources.readers.paths import SourcePath
from streamdata.sources.readers.picture_size import PictureSize
from streamdata.sources.readers.sound_files import check_rate
from streamdata.sources.source import Codecs
from streamdata.threads import in_parallel

_PROBED_FILES = 64
_USUAL_SECONDS, _USUAL_RATE = 5.0, 16_000  # for estimates, where a header is silent


@dataclass(frozen=True, kw_only=True)
class ClipFormat:
    """None keeps each clip's own."""

    size: PictureSize | None = None
    grey: bool = False
    fps: float | None = None
    sample_rate: int | None = None
    video: bool = True
    audio: bool = True

    def __post_init__(self) -> None:
        if not (self.video or self.audio):
            raise ConfigError("--no-video and --no-audio leave nothing to pack. Drop one.")
        if self.fps is not None and not 0.01 <= self.fps <= 1000:
            raise ConfigError(f"The frame rate is {self.fps:g}. Give 0.01 to 1000 a second.")
        if self.sample_rate is not None:
            check_rate(self.sample_rate)

    def attrs(self) -> dict[str, Any]:
        return vars(self) | {"size": self.size and str(self.size)}

    def frame_shape(self, height: int, width: int) -> tuple[int, ...]:
        size = self.size.of(height, width) if self.size else (height, width)
        return size if self.grey else (*size, 3)

    def why_not_copy(self, height: int, width: int, fps: float) -> str | None:
        if self.frame_shape(height, width)[:2] != (height, width):
            return f"it is {width} x {height}, and --size is {self.size}"
        if self.fps and not math.isclose(fps, self.fps, rel_tol=1e-4):
            return f"it has {fps:.6g} frames a second, and --fps is {self.fps:g}"
        return None


class Probe(NamedTuple):
    """What the header of one recording says."""

    header: Header
    size: int
    has_sound: bool


def probe_some(recordings: Sequence[Recording], root: SourcePath) -> list[Probe]:
    """The readable ones of a few that are spread evenly, and of one for each suffix."""
    by_kind = {(one.media.suffix, one.sound is None): one for one in recordings}
    spread = recordings[:: math.ceil(len(recordings) / _PROBED_FILES) or 1]
    chosen = list(dict.fromkeys([*spread, *list(by_kind.values())[:_PROBED_FILES]]))
    probes = in_parallel(partial(_probe, root), chosen)
    return [probe for probe in probes if probe]


def _probe(root: SourcePath, recording: Recording) -> Probe | None:
    try:
        with recording.media.open(root, by_range=True) as file:
            header = file.header()
            return Probe(header, file.size, bool(recording.sound) or "audio" in header.kinds)
    except SampleError:
        return None  # Packing it will say what is wrong.


def choose_schema(
    form: ClipFormat, probes: Sequence[Probe], recordings: Sequence[Recording], codecs: Codecs
) -> Schema:
    videos = [probe.header for probe in probes if "video" in probe.header.kinds]
    has_video, has_sound = bool(videos), any(probe.has_sound for probe in probes)
    if not probes:
        has_video = any(one.media.suffix not in SOUND_SUFFIXES for one in recordings)
        has_sound = True
    # What is left must be there, so a file that lacks it is refused by name.
    has_video = form.video and (has_video or not form.audio)
    has_sound = form.audio and (has_sound or not has_video)
    fields: dict[str, Field] = {}
    if has_video:
        is_fixed = form.size is not None and form.size.height is not None
        shape = form.frame_shape(0, 0) if is_fixed else (None, None, *[3] * (not form.grey))
        codec = "copy" if any(_may_be_copied(form, header) for header in videos) else "h264"
        is_mixed = has_sound and len(videos) < len(probes)
        fields["video"] = Frames("uint8", shape, optional=is_mixed, codec=codec)
    if has_sound:  # Silent videos turn up in most large corpora.
        fields["audio"] = Audio(form.sample_rate, optional=has_video, codec="flac")
    return Schema(fields).with_codecs(codecs)


def _may_be_copied(form: ClipFormat, header: Header) -> bool:
    return (
        header.video_codec in COPIED_CODECS
        and header.height * header.width > 0
        and not form.why_not_copy(header.height, header.width, header.fps)
    )


class SizeEstimate(NamedTuple):
    """Stored bytes, going by the files that were probed."""

    a_second: float = 0.0
    a_source_byte: float = 1.0
    a_file: float = 1e5

    @classmethod
    def of(cls, form: ClipFormat, schema: Schema, probes: Sequence[Probe]) -> "SizeEstimate":
        if not probes:
            return cls()
        seconds = [probe.header.seconds or _USUAL_SECONDS for probe in probes]
        stored = sum(map(partial(_stored_bytes, form, schema), probes, seconds))
        size = sum(probe.size for probe in probes)
        return cls(stored / sum(seconds), stored / size, stored / len(probes))


def _stored_bytes(form: ClipFormat, schema: Schema, probe: Probe, seconds: float) -> float:
    header, total = probe.header, 0.0
    if "video" in schema and header.height * header.width > 0:
        shape, codec = form.frame_shape(header.height, header.width), schema.columns["video"].codec
        if schema["video"].codec == "copy" and _may_be_copied(form, header):
            total += probe.size
        else:
            ratio = codec.typical_ratio(shape) if codec else 1
            total += seconds * (form.fps or header.fps) * math.prod(shape) / ratio
    if "audio" in schema and probe.has_sound:
        codec, rate = schema.columns["audio"].codec, form.sample_rate or header.sample_rate
        total += seconds * 2 * (rate or _USUAL_RATE) / (codec.typical_ratio(()) if codec else 1)
    return total
