"""How clips are stored: what the user asked for, and the fields that follow from the files."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from streamdata.codecs.sound.copying import LOSSY
from streamdata.codecs.video.copying import COPIED_CODECS
from streamdata.errors import ConfigError, SampleError
from streamdata.format import Audio, Field, Frames, Schema
from streamdata.format.values import check_rates
from streamdata.media.files import Header
from streamdata.media.picture_size import PictureSize
from streamdata.sources.corpora.clips.clip import ClipFile, Recording
from streamdata.sources.readers.media_files import SOUND_SUFFIXES
from streamdata.sources.source import Codecs
from streamdata.threads import in_parallel

_PROBED_FILES, _FLAC_CHANNELS, _SHARE_IN_PLACE = 64, 8, 0.008
_FIRST_CELLS = 16
_UNUSUAL = {"channels": None, "keep_hdr": False, "in_place": False, "scan": False}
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
    channels: int | Literal["keep"] | None = None  # one of them, all, or by default their mean
    keep_hdr: bool = False
    in_place: bool = False
    scan: bool = False

    def __post_init__(self) -> None:
        if not (self.video or self.audio):
            raise ConfigError("--no-video and --no-audio leave nothing to pack. Drop one.")
        check_rates(self.fps, self.sample_rate)
        if self.scan and not self.in_place:
            raise ConfigError("--scan is for --in-place. A copy always has checksums and levels.")
        if self.in_place and (self.size or self.fps or self.sample_rate):
            raise ConfigError(
                "--in-place keeps each file's size and rates. Set those in the config, or make a "
                "small copy of the pack afterwards with `streamdata convert`."
            )

    def attrs(self) -> dict[str, Any]:
        given = {
            name: value
            for name, value in vars(self).items()
            if name not in _UNUSUAL or value is not _UNUSUAL[name]
        }
        return given | {"size": self.size and str(self.size)}

    def channels_of(self, recording: Recording) -> Sequence[int] | None:
        """Those that are used, or None for all."""
        return (self.channels,) if isinstance(self.channels, int) else recording.channels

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
    sound: Header  # of the file that has the sound
    channels: int  # that are used


HeaderOf = Callable[[Recording, ClipFile], tuple[Header, int]]  # and the file's size


def probe_some(recordings: Sequence[Recording], header_of: HeaderOf) -> list[Probe]:
    """The readable ones of a few that are spread evenly, and of one for each suffix."""
    has_cells = any(one.media.cell for one in recordings)
    if has_cells:  # A cell is reached through all those before it in its group.
        firsts = [one for one in recordings if not (one.media.cell and one.media.cell.row)]
        recordings = [*recordings[:_FIRST_CELLS], *firsts]
    by_kind = {(one.media.suffix, one.sound is None): one for one in recordings}
    chosen = list(by_kind.values())[:_PROBED_FILES]
    for is_still in (
        True,
        False,
    ):  # Images say nothing of the videos' sound, however many they are.
        these = [one for one in recordings if one.media.is_still == is_still]
        chosen = list(
            dict.fromkeys([*these[:: math.ceil(len(these) / _PROBED_FILES) or 1], *chosen])
        )
    probes = in_parallel(partial(_probe, header_of), chosen, threads=1 if has_cells else 32)
    return [probe for probe in probes if probe]


def _probe(header_of: HeaderOf, recording: Recording) -> Probe | None:
    try:
        sound = header, size = header_of(recording, recording.media)
        with contextlib.suppress(SampleError):
            sound = header_of(recording, recording.sound) if recording.sound else sound
        has_sound = bool(recording.sound) or "audio" in header.kinds
        channels = len(recording.channels or ()) or sound[0].channels
        return Probe(header, size, has_sound, sound[0], channels)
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
        copies = form.in_place or any(may_be_copied(form, header) for header in videos)
        codec = "copy" if copies else "h264"
        is_mixed = has_sound and len(videos) < len(probes)
        fields["video"] = Frames("uint8", shape, optional=is_mixed, codec=codec)
    if has_sound:  # Silent videos turn up in most large corpora.
        channels = max([1, *(probe.channels for probe in probes if form.channels == "keep")])
        is_lossy = any(probe.sound.sound_codec in LOSSY for probe in probes)
        codec = "copy" if form.in_place or (is_lossy and not form.sample_rate) else "flac"
        codec = "zstd" if channels > _FLAC_CHANNELS else codec
        fields["audio"] = Audio(form.sample_rate, channels, optional=has_video, codec=codec)
    return Schema(fields).with_codecs(codecs)


def may_be_copied(form: ClipFormat, header: Header) -> bool:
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
    if form.in_place and (not header.video_codec or may_be_copied(form, header)):
        return _SHARE_IN_PLACE * probe.size
    if "video" in schema and header.height * header.width > 0:
        shape, codec = form.frame_shape(header.height, header.width), schema.columns["video"].codec
        if schema["video"].codec == "copy" and may_be_copied(form, header):
            total += probe.size
        else:
            ratio = codec.typical_ratio(shape) if codec else 1
            total += seconds * (form.fps or header.fps) * math.prod(shape) / ratio
    if "audio" in schema and schema["audio"].codec == "copy" and header.sound_codec in LOSSY:
        return total or probe.size  # A copied video's size includes it.
    if "audio" in schema and probe.has_sound:
        codec, rate = schema.columns["audio"].codec, form.sample_rate or header.sample_rate
        total += seconds * 2 * (rate or _USUAL_RATE) / (codec.typical_ratio(()) if codec else 1)
    return total
