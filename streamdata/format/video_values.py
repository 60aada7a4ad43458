"""Video files as the values of a `Frames` field. Messages continue "field 'name' ..."."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamdata.codecs import CodedFile, UncopyableError
from streamdata.codecs.pictures import is_rgb
from streamdata.codecs.video.copying import CopyableVideo
from streamdata.errors import SampleError
from streamdata.format.excerpts import Excerpt
from streamdata.format.fields import Frames
from streamdata.media import MediaFile, VideoReader

_SPARE_FRAMES = 2  # An excerpt may end this far after its video, as rounded times do.


def copyable(source: Any, keep_hdr: bool = False) -> CopyableVideo:
    """The packets of a path, bytes or `MediaFile`. Raises an `UncopyableError` with the reason.

    The latest video is kept, so asking about a file and then storing excerpts of it reads it once.
    A caller that goes back and forth between videos keeps them itself, and passes those.
    """
    if isinstance(source, CopyableVideo):
        return source
    return _latest_copyable(source, version_of(source), keep_hdr)


def version_of(source: Any) -> object:
    """What changes when the file at a path does."""
    if isinstance(source, str | os.PathLike):
        with contextlib.suppress(OSError):  # Opening it says what is wrong.
            status = os.stat(source)
            return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
    return None


@functools.lru_cache(maxsize=1)
def _latest_copyable(source: Any, version: object, keep_hdr: bool) -> CopyableVideo:
    with opened(source) as file:
        return CopyableVideo(file, keep_hdr=keep_hdr)


def why_not_copy(source: Any) -> str | None:
    """Why `copy` refuses this video, or None if it takes it. Only one frame is decoded."""
    try:
        copyable(source)
    except UncopyableError as error:
        return error.reason
    return None


def own_rate(field: Frames, excerpt: Excerpt) -> float:
    """The video's frame rate, or that of its faster stretches if it varies."""
    with _reading():
        if field.codec == "copy":
            return copyable(excerpt.video, excerpt.keep_hdr).fps
        with opened(excerpt.video) as file:
            return VideoReader(file).rate


def copied(field: Frames, excerpt: Excerpt, fps: float) -> CodedFile:
    with _reading():
        video = copyable(excerpt.video, excerpt.keep_hdr)
    if abs(video.frames * fps / video.fps - video.frames) >= 0.5:
        raise SampleError(
            f"is {video.name}, which has {video.fps:.6g} frames a second, not {fps:.6g}. The codec "
            "copy keeps a video's rate, so leave fps out, or use h264"
        )
    shape = _row_shape(field, video.height, video.width, video.name)
    frames = _frame_numbers(excerpt, video.fps, video.frames, video.name)
    return video.excerpt(frames.start, frames.stop, shape)


def decoded(field: Frames, excerpt: Excerpt, fps: float) -> Iterator[np.ndarray]:
    """The picture for each tick of `fps`."""
    with contextlib.ExitStack() as stack:
        with _reading():
            file = stack.enter_context(opened(excerpt.video))
            reader = VideoReader(file, keep_hdr=excerpt.keep_hdr)
            total = max(round(reader.duration * fps), 1)
        shape = _row_shape(field, reader.height, reader.width, file.name)
        for number in _frame_numbers(excerpt, fps, total, file.name):
            with _reading():
                picture = reader.at_tick(number, fps) or reader.nearest(number / fps)
                pixels = picture.rgb() if is_rgb(shape) else picture.grey()
            yield pixels.reshape(shape)


def opened(source: Any) -> contextlib.AbstractContextManager[MediaFile]:
    return contextlib.nullcontext(source) if isinstance(source, MediaFile) else MediaFile(source)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except SampleError as error:
        raise SampleError(f"has a video that can't be used. {error}") from None


def _row_shape(field: Frames, height: int, width: int, name: str) -> tuple[int, ...]:
    if field.dtype != "uint8" or len(field.shape) < 2 or field.shape[2:] not in ((), (1,), (3,)):
        raise SampleError(
            f"is the video {name}, but holds {field.dtype} {field.shape}. Declare it as uint8 "
            "of shape (H, W, 3), or (H, W) for grey"
        )
    if field.shape[0] not in (None, height) or field.shape[1] not in (None, width):
        raise SampleError(
            f"has the shape {field.shape}, but {name} is {height} high and {width} wide. Declare "
            "those sizes as None, or give resized frames"
        )
    return (height, width, *field.shape[2:])


def _frame_numbers(excerpt: Excerpt, fps: float, total: int, name: str) -> range:
    first = round(excerpt.start * fps)
    stop = total if excerpt.end is None else max(round(excerpt.end * fps), first + 1)
    if first >= total or stop > total + _SPARE_FRAMES:
        raise SampleError(
            f"is an excerpt up to {max(first, stop) / fps:.2f} s of {name}, which ends at "
            f"{total / fps:.2f} s. Check its times"
        )
    return range(first, min(stop, total))
