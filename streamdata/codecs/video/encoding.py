"""Encoding pictures as H.264 or JPEG packets."""

import io
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from PIL import Image

from streamdata.codecs.base import CodedFile, PacketGroup
from streamdata.codecs.video import mp4
from streamdata.codecs.video.group_header import BT601, TICKS, GroupHeader, StreamFormat
from streamdata.media import pyav
from streamdata.spool import Spool

_X264_SETTINGS = (
    # What is slow to decode stays off, as CABAC and deblocking do by the tuning.
    "ref=1:partitions=none:8x8dct=0:"
    # B-frames save a third of moving footage, and a clip can skip half of the frames before it.
    "bframes=3:b-adapt=0:"
    # The best PSNR, with none of the tricks that please the eye.
    "subme=5:rc-lookahead=25:psy=0:aq-mode=0:scenecut=0"
)
_SLICES = (1, 5)  # the kinds of NAL unit that hold a picture
_SAME_EVERYWHERE = Interpolation.AREA | pyav.ACCURATE_ROUNDING | pyav.BIT_EXACT


class _Encoded:
    """Packets in the order of decoding, from each one's bytes and the frame that it shows."""

    def __init__(self, packets: Iterable[tuple[bytes, int]]) -> None:
        self._spool, self._edges, self.frames = Spool(), [0], list[int]()
        for data, frame in packets:
            self._spool.add(data)
            self._edges.append(self._spool.size)
            self.frames.append(frame)
        self.sizes: list[int] = np.diff(self._edges).tolist()

    def read(self, first: int, stop: int) -> bytes:
        return self._spool.read(self._edges[first], self._edges[stop] - self._edges[first])


class Encoding(NamedTuple):
    stream: StreamFormat
    description: bytes  # the stsd box
    packets: _Encoded
    group: int  # packets from one key frame to the next

    def file(self, fps: float, row_shape: tuple[int, ...]) -> CodedFile:
        frames, sizes, groups = self.packets.frames, self.packets.sizes, []
        for first in range(0, len(frames), self.group):
            stop = min(first + self.group, len(frames))
            times = [(frame - first) * TICKS for frame in frames[first:stop]]
            header = GroupHeader(self.stream, sizes[first:stop], times)
            groups.append(PacketGroup(stop - first, header, range(first, stop)))
        return mp4.write(self.description, groups, self.packets.read, fps, row_shape)


def h264_track(
    pictures: Iterator[np.ndarray], shape: tuple[int, ...], fps: float, crf: float, group: int
) -> Encoding:
    height, width = shape[:2]
    is_grey = len(shape) == 2
    options = {
        "crf": str(crf),
        "preset": "veryfast",
        "tune": "fastdecode",
        "x264-params": f"keyint={group}:{_X264_SETTINGS}:cpu-independent=1",
    }
    # Where frames are reordered, FFmpeg 5 takes their duration from this, and not from the MP4.
    rate = Fraction(min(max(fps, 0.001), 20_000)).limit_denominator(1001)
    with mp4.Describer() as describer:
        encoder: Any = describer.container.add_stream("libx264", rate, options).codec_context
        encoder.width, encoder.height = width, height
        encoder.thread_count = 1  # x264's bytes depend on its threads.
        encoder.colorspace = BT601
        if is_grey:  # At full range, the luma plane is the picture itself.
            encoder.pix_fmt, encoder.color_range = "gray", ColorRange.JPEG
        else:  # Halved chroma needs even sizes.
            encoder.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
            encoder.color_range = ColorRange.MPEG
        describer.container.start_encoding()

        frames = itertools.chain(_frames(pictures, encoder.pix_fmt), [None])
        coded = (one for frame in frames for one in encoder.encode(frame))
        first = next(coded)
        packets = _Encoded((_only_slices(one), one.pts) for one in itertools.chain([first], coded))
        description, config = describer.describe("h264", bytes(first))
    stream = StreamFormat("h264", width, height, BT601, is_grey, config)
    return Encoding(stream, description, packets, group)


def _frames(pictures: Iterator[np.ndarray], pixel_format: str) -> Iterator[av.VideoFrame]:
    converter = VideoReformatter()
    for number, picture in enumerate(pictures):
        if pixel_format == "gray":
            frame = av.VideoFrame.from_ndarray(picture, "gray")
        else:
            frame = converter.reformat(
                av.VideoFrame.from_ndarray(picture, "rgb24"),
                format=pixel_format,
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                interpolation=_SAME_EVERYWHERE,
                **pyav.ONE_THREAD,
            )
        frame.pts = number
        yield frame


def _only_slices(packet: av.Packet) -> bytes:
    """Without x264's note of its version and settings, which outweighs a small frame."""
    units = mp4.units_between_start_codes(bytes(packet))
    return mp4.with_lengths([unit for unit in units if unit[0] & 31 in _SLICES])


def jpeg_track(
    pictures: Iterator[np.ndarray], shape: tuple[int, ...], quality: int, group: int
) -> Encoding:
    height, width = shape[:2]
    # Decoders disagree on where halved chroma lies in a picture of odd size.
    chroma = "4:2:0" if len(shape) == 3 and not (height % 2 or width % 2) else "4:4:4"

    def jpeg(picture: np.ndarray) -> bytes:
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "JPEG", quality=quality, subsampling=chroma)
        return file.getvalue()

    packets = _Encoded((jpeg(picture), number) for number, picture in enumerate(pictures))
    with mp4.Describer() as describer:
        describer.container.add_stream("mjpeg", width=width, height=height, pix_fmt="yuvj420p")
        description, config = describer.describe("mjpeg", packets.read(0, 1))
    stream = StreamFormat("mjpeg", width, height, BT601, True, config)
    return Encoding(stream, description, packets, group)
