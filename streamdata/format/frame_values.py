"""Values of a `Frames` field that are not arrays. Each message continues "field 'name' ..."."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamdata.codecs import CodedFile, PictureCodec, parse_codec
from streamdata.errors import SampleError
from streamdata.format.excerpts import Excerpt
from streamdata.format.fields import Field, Frames


def video_rate(given: Mapping[str, Any], fields: Mapping[str, Field]) -> float | None:
    """The frame rate of the first of a sample's values that is a video file, if any is."""
    for name, field in fields.items():
        if isinstance(field, Frames) and (excerpt := as_excerpt(given.get(name))):
            from streamdata.format import video_values

            try:
                return video_values.own_rate(field, excerpt)
            except SampleError as error:
                raise SampleError(f"field {name!r} {error}") from None
    return None


def as_excerpt(value: Any) -> Excerpt | None:
    if isinstance(value, str | os.PathLike | bytes):
        return Excerpt(value)
    return value if isinstance(value, Excerpt) else None


def frames_of(field: Frames, value: Any, fps: float | None) -> np.ndarray | CodedFile:
    """A value as checked rows. Pictures that come one by one are encoded as they come."""
    if isinstance(value, CodedFile):  # A source has cut and encoded it already.
        return value
    if excerpt := as_excerpt(value):
        from streamdata.format import video_values  # It loads FFmpeg.

        assert fps is not None
        if field.codec == "copy":
            return video_values.copied(field, excerpt, fps)
        value = video_values.decoded(field, excerpt, fps)
    if not isinstance(value, Iterator):
        return field.encode(value)[0]
    frames = _checked(field, value)
    codec = parse_codec(field.codec) if field.codec else None
    if isinstance(codec, PictureCodec):
        return codec.encode(frames, fps)
    # Copied, since an iterator may fill one buffer again and again.
    return field.encode([frame.copy() for frame in frames])[0]


def _checked(field: Frames, frames: Iterator[Any]) -> Iterator[np.ndarray]:
    first_shape = None
    for number, frame in enumerate(frames):
        is_array = hasattr(frame, "dtype")  # A list would be cast, where an array must not be.
        (row,) = field.encode(frame[None] if is_array else [frame])[0]
        first_shape = first_shape or row.shape
        if row.shape != first_shape:
            raise SampleError(
                f"has shape {row.shape} in frame {number}, after {first_shape}. Sizes may differ "
                "between samples, but not within one"
            )
        yield row
