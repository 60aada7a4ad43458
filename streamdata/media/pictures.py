"""From decoded frames to upright RGB or grey pixels."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from streamdata.errors import SampleError
from streamdata.media import pyav
from streamdata.media.looks import FLIPS_X, FLIPS_Y, TRANSPOSED, Look

# Matrices, by their number in H.273, that FFmpeg's scaler refuses, and the nearest that it takes.
_BT601, _BT2020 = 5, 9
_STAND_INS = dict.fromkeys((3, 8, 11, 12, 13, 14, 15, 16, 17), _BT601) | {10: _BT2020}
# Those with 8 bits, and luma in the first plane.
PLAIN_PIXELS = {"gray"} | {f"yuv{j}{n}p" for j in ("", "j") for n in (420, 422, 440, 444)}
_ALWAYS_FULL = ("gray", "yuvj")
_BLACK, _GAIN = 16, 255 / 219  # from limited range to full
# FFmpeg converts each 2 x 2 block of these by itself, so a part has the pixels of the whole.
_BLOCKWISE = ("yuv420p", "yuvj420p")
_WINDOW_STEP = 16  # Parts are widened to multiples of this, so that few scalers serve them all.


def luma(frames: Sequence[av.VideoFrame], is_full_range: bool) -> np.ndarray:
    """The grey of frames with one form of `PLAIN_PIXELS`. FFmpeg's scaler is slower at it."""
    first = frames[0]
    planes: list[Any] = [VideoPlane(frame, 0) for frame in frames]  # Stubs omit they are buffers.
    data = np.frombuffer(b"".join(planes) if len(planes) > 1 else planes[0], np.uint8)
    lines: np.ndarray = data.reshape(-1, planes[0].line_size)[:, : first.width]
    if not (is_full_range or first.format.name.startswith(_ALWAYS_FULL)):
        import cv2

        lines = cv2.addWeighted(lines, _GAIN, lines, 0, -_BLACK * _GAIN)
    return lines.reshape(len(frames), first.height, first.width)


class PictureConverter:
    """Converts the frames of one stream, by the range, depth and matrix that each one declares.

    All come out at one size, as in `ffmpeg`: that of the `stored` height and width under `look`.
    It stays set up for parts of as many sizes as `windows`. Use it on one thread at a time.
    """

    def __init__(self, name: str, stored: tuple[int, int], look: Look, windows: int = 64) -> None:
        self._name, self.look = name, look
        self._stored_size = stored[::-1]
        self._stretched_size = look.width or stored[1], stored[0]
        self._scaler = VideoReformatter()
        self._window = functools.lru_cache(maxsize=windows)(_Window.of)
        self.height, self.width = look.size(*stored)

    def convert(self, frame: av.VideoFrame, pixel_format: str) -> np.ndarray:
        """To "rgb24" or "gray"."""
        look, size = self.look, self._stretched_size
        if look.hdr:
            from streamdata.media.tone_mapping import tone_mapped  # It loads OpenCV.

            signal = self._pixels(self._scaler, frame, size, "rgb48le")
            image = tone_mapped(signal, look.hdr, grey=pixel_format == "gray")
        else:
            image = self._pixels(self._scaler, frame, size, pixel_format)
        if not look.turn:
            return image
        if look.turn & TRANSPOSED:
            image = image.swapaxes(0, 1)
        return image[:: -1 if look.turn & FLIPS_Y else 1, :: -1 if look.turn & FLIPS_X else 1]

    def planes_for_parts(self, frame: av.VideoFrame) -> list[np.ndarray] | None:
        """The frame's planes, if `convert_part` would give the pixels of the whole."""
        if (
            self.look == Look()
            and frame.format.name in _BLOCKWISE
            and not frame.interlaced_frame
            and _size_of(frame) == self._stored_size
            and self.width % 2 == self.height % 2 == 0
        ):
            return _planes(frame)
        return None

    def convert_part(
        self, frame: av.VideoFrame, planes: list[np.ndarray], rows: slice, columns: slice
    ) -> np.ndarray:
        """RGB. Converting all of a 720p frame would take half as long as decoding it."""
        top, height = _window_around(rows, self.height)
        left, width = _window_around(columns, self.width)
        window = self._window(width, height, frame.format.name, frame.colorspace, frame.color_range)
        luma, blue, red = window.planes
        luma[...] = planes[0][top : top + height, left : left + width]
        half = slice(top // 2, (top + height) // 2), slice(left // 2, (left + width) // 2)
        blue[...], red[...] = planes[1][half], planes[2][half]
        image = self._pixels(window.scaler, window.frame, (width, height), "rgb24")
        return image[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]

    def _pixels(
        self, scaler: VideoReformatter, frame: av.VideoFrame, size: tuple[int, int], form: str
    ) -> np.ndarray:
        if form == "gray" and frame.format.name in PLAIN_PIXELS and size == _size_of(frame):
            return luma([frame], frame.color_range == ColorRange.JPEG)[0]
        # FFmpeg's grey is the luma of BT.601. Called that, any luma stays as it is stored.
        matrix = _BT601 if form == "gray" else _STAND_INS.get(frame.colorspace)
        try:
            converted = scaler.reformat(
                frame,
                width=size[0],
                height=size[1],
                format=form,
                interpolation=Interpolation.BICUBIC,
                **pyav.to_full_range(frame, matrix),
                **pyav.ONE_THREAD,
            )
        except av.FFmpegError as error:
            raise SampleError(
                f"{self._name} has {frame.format.name} pixels that FFmpeg can't convert: "
                f"{error.strerror}. Encode it again."
            ) from None
        return converted.to_ndarray()


class _Window(NamedTuple):
    """A small frame to copy parts into, and a scaler that is set up for its size."""

    frame: av.VideoFrame
    planes: list[np.ndarray]
    scaler: VideoReformatter

    @classmethod
    def of(cls, width: int, height: int, pixel_format: str, matrix: int, levels: int) -> "_Window":
        frame = av.VideoFrame(width, height, pixel_format)
        frame.colorspace, frame.color_range = matrix, levels
        return cls(frame, _planes(frame), VideoReformatter())


def _size_of(frame: av.VideoFrame) -> tuple[int, int]:
    return frame.width, frame.height


def _planes(frame: av.VideoFrame) -> list[np.ndarray]:
    planes: Sequence[Any] = frame.planes
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in planes
    ]


def _window_around(part: slice, extent: int) -> tuple[int, int]:
    """An even start and a length that cover the part, within the picture."""
    first = part.start - part.start % 2
    length = min(math.ceil((part.stop - first) / _WINDOW_STEP) * _WINDOW_STEP, extent)
    return min(first, extent - length), length


@dataclass(frozen=True)
class Picture:
    """A decoded frame. Its pixels are converted when asked for, and may be a strided view."""

    time: float  # in seconds from the video's first picture
    frame: av.VideoFrame  # as stored
    converter: PictureConverter

    def rgb(self) -> np.ndarray:
        """Upright uint8 `[height, width, 3]`."""
        return self.converter.convert(self.frame, "rgb24")

    def grey(self) -> np.ndarray:
        """Upright uint8 `[height, width]`: the luma, from 0 to 255."""
        return self.converter.convert(self.frame, "gray")

    def crop(self, rows: slice, columns: slice) -> np.ndarray:
        """`rgb()[rows, columns]`, for less work. Both slices need a start and a stop."""
        if self._planes is None:
            return self._whole[rows, columns]
        return self.converter.convert_part(self.frame, self._planes, rows, columns)

    @functools.cached_property
    def _planes(self) -> list[np.ndarray] | None:
        return self.converter.planes_for_parts(self.frame)

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        return self.rgb()
