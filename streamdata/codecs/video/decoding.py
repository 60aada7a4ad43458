"""Decoding a group of pictures, one picture at a time.

No container is opened, and only the packets that the wanted frames need are decoded. FFmpeg and
NumPy do the work without the GIL, so each thread that makes batches keeps decoders of its own.
"""

import threading
from collections.abc import Container, Iterator, Sequence
from typing import Any

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange

from streamdata.codecs.base import PACKET_PADDING
from streamdata.codecs.video import bitstreams, group_header
from streamdata.codecs.video.group_header import GroupHeader, StreamFormat
from streamdata.errors import DamageError, SampleError
from streamdata.media.pictures import PictureConverter

DECODER_NAMES = {"h264": "h264", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d", "mjpeg": "mjpeg"}
# Those with 8 bits, and luma in the first plane.
PIXEL_FORMATS = {"gray"} | {f"yuv{j}{n}p" for j in ("", "j") for n in (420, 422, 440, 444)}
# What each thread keeps open. A decoder of 1080p holds 10 to 50 MB.
_OPEN_DECODERS, _OPEN_PIXELS = 32, 4 * 1920 * 1080
_BLOCK_MARGIN = 128  # Decoders round a picture's sizes up to whole blocks.

_of_thread = threading.local()


def decode_group(
    group: memoryview, rows: int, size: tuple[int, int], rgb: bool, wanted: Sequence[int]
) -> Iterator[np.ndarray]:
    """The `wanted` pictures, in rising order, of a group that has `rows` of `size` by the index."""
    header, start = group_header.parse(group)
    stream = header.stream
    if (stream.height, stream.width) != size:
        raise DamageError(
            f"holds pictures of {stream.width} x {stream.height}, not {size[1]} x {size[0]}"
        )
    served = sorted(row for row in header.rows if 0 <= row < rows)
    if len(served) != rows or served != list(range(rows)):
        raise DamageError(f"does not hold the {rows} frames that the index gives it")

    # A decoder is taken out while it works, so that one which failed is never used again.
    decoders = _of_thread.__dict__.setdefault("decoders", {})
    try:
        decoder = decoders.pop(stream, None) or _Decoder(stream)
        yield from decoder.decode(header, group[start:], wanted, rgb)
    except av.FFmpegError as error:
        raise DamageError(f"can't be decoded ({error.strerror})") from None
    while len(decoders) >= _OPEN_DECODERS or (
        sum(other.width * other.height for other in decoders) >= _OPEN_PIXELS
    ):
        del decoders[next(iter(decoders))]
    decoders[stream] = decoder


class _Decoder:
    """An open decoder for all groups of one format."""

    def __init__(self, stream: StreamFormat) -> None:
        if stream.codec not in DECODER_NAMES:
            raise DamageError(f"has the unknown codec {stream.codec!r}")
        self._stream, self._size = stream, (stream.height, stream.width)
        self._converter: PictureConverter | None = None
        self._context: Any = av.CodecContext.create(DECODER_NAMES[stream.codec], "r")
        self._context.extradata = stream.config or None
        self._context.thread_count = 1
        most_pixels = (stream.width + _BLOCK_MARGIN) * (stream.height + _BLOCK_MARGIN)
        self._context.options = {
            "err_detect": "explode",  # An error is raised, and not painted over.
            "max_pixels": str(most_pixels),
            "flags": "+bitexact",
            "strict": "strict",  # H.264 then never guesses how far frames are reordered.
        }

    def decode(
        self, header: GroupHeader, data: memoryview, wanted: Sequence[int], rgb: bool
    ) -> Iterator[np.ndarray]:
        """A small frame decodes in 20 µs, so every call in this loop counts."""
        rows = iter(wanted)
        next_row = next(rows)
        size, is_luma = self._size, self._stream.full_range and not rgb
        for packet in _packets(header, data, set(wanted)):
            for frame in self._context.decode(packet):
                if (
                    frame.is_corrupt
                    or (frame.height, frame.width) != size
                    or frame.format.name not in PIXEL_FORMATS
                ):
                    raise self._misfit(frame)
                if frame.pts != next_row:
                    continue
                next_row = next(rows, -1)
                if is_luma:
                    plane: Any = VideoPlane(frame, 0)
                    yield np.ndarray(size, np.uint8, plane, 0, (plane.line_size, 1))
                else:
                    yield self._converted(frame, rgb)
        if next_row >= 0:
            raise DamageError("decodes to fewer frames than it should")
        self._context.flush_buffers()

    def _misfit(self, frame: Any) -> DamageError:
        if frame.is_corrupt:
            return DamageError("has a frame that does not decode whole")
        return DamageError(
            f"decodes to {frame.format.name} of {frame.width} x {frame.height}, not to 8 bits "
            f"of {self._stream.width} x {self._stream.height}"
        )

    def _converted(self, frame: Any, rgb: bool) -> np.ndarray:
        frame.colorspace = self._stream.matrix
        frame.color_range = ColorRange.JPEG if self._stream.full_range else ColorRange.MPEG
        try:
            self._converter = self._converter or PictureConverter(frame, "it")
            return self._converter.convert(frame, "rgb24" if rgb else "gray")
        except SampleError:
            raise DamageError("has colours that can't be converted") from None


def _packets(header: GroupHeader, data: memoryview, wanted: Container[int]) -> list[Any]:
    """Those that the wanted rows need, each with its row as `pts`; then None, for the end."""
    count = len(header.rows)
    while header.rows[count - 1] not in wanted:
        count -= 1
    sizes = header.sizes[:count]
    padded, at = memoryview(b"".join([data[: sum(sizes)], PACKET_PADDING])), 0
    packets: list[av.Packet | None] = []
    for size, row in zip(sizes, header.rows, strict=False):
        content, at = padded[at : at + size], at + size
        if row in wanted or not bitstreams.is_disposable(header.stream, content):
            packet = av.Packet(content)
            packet.pts = row
            packets.append(packet)
    return [*packets, None]
