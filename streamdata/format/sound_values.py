"""Media files as the values of an `Audio` field that has the codec copy."""

import functools
from typing import Any

from streamdata.codecs import CodedFile
from streamdata.codecs.sound.copying import CopyableSound
from streamdata.errors import SampleError
from streamdata.format.excerpts import Excerpt
from streamdata.format.fields import Audio
from streamdata.format.video_values import opened, version_of
from streamdata.media import VideoReader

_SPARE_SECONDS = 0.5  # An excerpt may end this far after its sound, as rounded times do.


def copied(
    name: str, field: Audio, excerpt: Excerpt, seconds: float | None
) -> tuple[CodedFile, int]:
    """The sound and its rate. Beside frames, it lasts their `seconds`."""
    try:
        sound, zero, fps = _latest(excerpt.video, version_of(excerpt.video))
        if field.channels > 1 and sound.channels not in (1, field.channels):
            raise SampleError(f"{sound.name} has {sound.channels} channels, not {field.channels}.")
        start = round(excerpt.start * fps) / fps if fps and seconds else excerpt.start
        lead, rate = round(sound.start * sound.rate), sound.rate
        first = round((zero + start) * rate) - lead
        if seconds:
            stop = first + round(seconds * rate)
        else:
            stop = (
                sound.length if excerpt.end is None else round((zero + excerpt.end) * rate) - lead
            )
            if first >= min(stop, sound.length) or stop > sound.length + _SPARE_SECONDS * rate:
                raise SampleError(
                    f"{sound.name} ends at {sound.length / rate:.2f} s. Check the times."
                )
            stop = min(stop, sound.length)
        return sound.excerpt(first, stop, field.columns(name)[0].shape, lambda *_: None), rate
    except SampleError as error:
        raise SampleError(f"field {name!r} has sound that can't be used. {error}") from None


@functools.lru_cache(maxsize=1)
def _latest(source: Any, version: object) -> tuple[CopyableSound, float, float | None]:
    """Also where time 0 is on the file's clock, and the rate of its frames if it has any."""
    with opened(source) as file:
        sound = CopyableSound(file)
        if "video" not in file.header().kinds:
            return sound, sound.start, None
        video = VideoReader(file)
        return sound, video.start, video.rate
