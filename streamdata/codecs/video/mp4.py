"""Writing packets as an MP4 file in which each group is one range of bytes.

FFmpeg's muxer can't put a header of ours before each group, nor its index first in one pass. So
it only describes the codec, and the tables are written here.
"""

import io
import itertools
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

import av
import numpy as np

from streamdata.codecs.base import CodedFile, PacketGroup
from streamdata.codecs.video.group_header import TICKS, StreamFormat

_CONFIG_BOXES = {"h264": b"avcC", "hevc": b"hvcC", "av1": b"av1C"}
_UNIT_MATRIX = struct.pack(">9I", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_FINE_SCALE = 90_000  # ticks a second, where frames come at a varying rate


class _Samples(NamedTuple):
    """The packets that the MP4 lists, in the order of decoding."""

    sizes: list[int]
    times: np.ndarray  # in `TICKS` from the first row
    counts: list[int]  # in each group


class Describer:
    """Has FFmpeg describe a stream: add it to `container`, then call `describe`."""

    def __init__(self) -> None:
        self._file = io.BytesIO()
        options = {"fflags": "+bitexact", "write_btrt": "0"}
        self.container = av.open(self._file, "w", format="mp4", container_options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()  # PyAV 15 crashes if the garbage collector finds it open.

    def describe(self, codec: str, key_frame: bytes) -> tuple[bytes, bytes]:
        """The stream's stsd box, and the decoder's config in it."""
        packet: Any = av.Packet(key_frame)
        packet.stream, packet.is_keyframe = self.container.streams[0], True
        packet.pts, packet.dts, packet.duration, packet.time_base = 0, 0, 1, Fraction(1, 25)
        self.container.mux(packet)
        self.container.close()
        boxes = self._file.getvalue()
        for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"):
            boxes = _content(boxes, kind)
        # The one entry follows a version and a count, and has 86 bytes before its own boxes.
        config = _content(boxes[8 + 86 :], _CONFIG_BOXES[codec]) if codec in _CONFIG_BOXES else b""
        return _box(b"stsd", boxes), config


def _content(boxes: bytes, kind: bytes) -> bytes:
    at = 0
    while True:
        size, found = struct.unpack_from(">I4s", boxes, at)
        if found == kind:
            return boxes[at + 8 : at + size]
        at += size


def units_between_start_codes(data: bytes) -> list[bytes]:
    """The NAL units of an H.264 or HEVC packet, as encoders and MPEG-TS give it."""
    units = (unit.rstrip(b"\0") for unit in re.split(b"\0\0\1", data))
    return [unit for unit in units if unit]


def with_lengths(units: Sequence[bytes]) -> bytes:
    """NAL units as an MP4 holds them."""
    return b"".join(len(unit).to_bytes(4, "big") + unit for unit in units)


def write(
    description: bytes,
    groups: Sequence[PacketGroup],
    read: Callable[[int, int], bytes],
    fps: float,
    row_shape: tuple[int, ...],
) -> CodedFile:
    """The file. Its index comes first, so that players can seek in it by range.

    `description` is the stsd box, and `read(first, stop)` gives packets end to end.
    """
    sizes, times, counts, chunk_starts = list[int](), list[int](), list[int](), list[int]()
    at = frames = 0
    for rows, header, _ in groups:
        counts.append(count := len(header.sizes) - header.borrowed)
        sizes += header.sizes[:count]
        times += [time + frames * TICKS for time in header.times[:count]]
        chunk_starts.append(at + len(header.to_bytes()))
        at, frames = chunk_starts[-1] + sum(header.sizes), frames + rows
    samples, first = _Samples(sizes, np.array(times), counts), groups[0].header

    def file_header(own_size: int) -> bytes:
        brands = _box(b"ftyp", b"isom", struct.pack(">I", 512), b"isomiso2mp41")
        starts = np.array(chunk_starts) + own_size
        movie = _movie(first.stream, description, samples, frames, fps, starts)
        return brands + movie + struct.pack(">I4sQ", 1, b"mdat", 16 + at)

    stored = ((n, header.to_bytes() + read(own.start, own.stop)) for n, header, own in groups)
    file = CodedFile.of(file_header(len(file_header(0))), stored, row_shape)
    return replace(file, version=first.version)


def _movie(
    stream: StreamFormat,
    description: bytes,
    samples: _Samples,
    frames: int,
    fps: float,
    chunk_starts: np.ndarray,
) -> bytes:
    rate = Fraction(min(max(fps, 0.001), 20_000)).limit_denominator(100_000)
    scale, tick = rate.numerator, rate.denominator  # A frame lasts `tick` of `scale` a second.
    if (samples.times % TICKS).any() or samples.times.max() < (frames - 1) * TICKS:
        scale, shown = _FINE_SCALE, round(frames / fps * _FINE_SCALE)
        shown_at = np.rint(samples.times / TICKS / fps * scale).astype(np.int64)
        decoded_at = np.sort(shown_at)
        durations = np.diff(decoded_at, append=max(shown, decoded_at[-1] + 1))
    else:
        shown, shown_at = frames * tick, samples.times // TICKS * tick
        durations = np.full(len(shown_at), tick)
    durations = durations.clip(1, 2**31 - 1)
    decoded_at, stored = durations.cumsum() - durations, int(durations.sum())
    # The time at which frame 0 is shown: late enough that none is shown before it is decoded.
    lead = int((decoded_at - shown_at).max())
    width = min(stream.look.width or stream.width, 0xFFFF)
    placing = struct.pack(">9iII", *stream.look.matrix(), width << 16, stream.height << 16)

    information = _box(
        b"minf",
        _full_box(b"vmhd", 0, 1, bytes(8)),
        _box(b"dinf", _full_box(b"dref", 0, 0, struct.pack(">I", 1), _full_box(b"url ", 0, 1))),
        _box(
            b"stbl",
            description,
            *_sample_tables(stream, samples, durations, shown_at + lead - decoded_at, chunk_starts),
        ),
    )
    media = _box(
        b"mdia",
        _full_box(b"mdhd", 1, 0, struct.pack(">16xIQH2x", scale, stored, 0x55C4)),  # no language
        _full_box(b"hdlr", 0, 0, struct.pack(">4x4s13x", b"vide")),
        information,
    )
    edit = _full_box(b"elst", 1, 0, struct.pack(">IQqI", 1, shown, lead, 1 << 16))
    track_header = struct.pack(">16xI4xQ16x", 1, shown) + placing
    movie_header = struct.pack(">16xIQIH10x36s24xI", scale, shown, 1 << 16, 1 << 8, _UNIT_MATRIX, 2)
    return _box(
        b"moov",
        _full_box(b"mvhd", 1, 0, movie_header),
        _box(b"trak", _full_box(b"tkhd", 1, 3, track_header), _box(b"edts", edit), media),
    )


def _sample_tables(
    stream: StreamFormat,
    samples: _Samples,
    durations: np.ndarray,
    delays: np.ndarray,
    chunk_starts: np.ndarray,
) -> list[bytes]:
    """`delays` are from each packet's decoding to its showing. A group is a chunk."""
    sizes, times, counts = samples
    key_frames = list(itertools.accumulate(counts[:-1], initial=1))
    if times[0] < 0:
        # torchcodec overlooks a hidden key frame. For the frames after it, it seeks to the next
        # one that it sees, and gives wrong pictures unless that seek lands on the hidden one.
        # FFmpeg finds key frames in the packets too, except in HEVC.
        del key_frames[1 : None if stream.codec == "hevc" else 2]
    chunk_runs = [
        (number + 1, count, 1)
        for number, count in enumerate(counts)
        if number == 0 or count != counts[number - 1]
    ]
    steps = [(len(list(run)), duration) for duration, run in itertools.groupby(durations.tolist())]
    return [
        _table(b"stts", steps),
        _table(b"ctts", [(1, delay) for delay in delays]) if delays.any() else b"",
        _table(b"stss", key_frames),
        _table(b"stsc", chunk_runs),
        _full_box(b"stsz", 0, 0, np.array([0, len(sizes), *sizes], ">u4").tobytes()),
        _table(b"co64", chunk_starts, ">u8"),
    ]


def _table(kind: bytes, entries: Any, dtype: str = ">u4") -> bytes:
    count = struct.pack(">I", len(entries))
    return _full_box(kind, 0, 0, count, np.array(entries, dtype).tobytes())


def _full_box(kind: bytes, version: int, flags: int, *parts: bytes) -> bytes:
    return _box(kind, struct.pack(">I", version << 24 | flags), *parts)


def _box(kind: bytes, *parts: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, parts)), kind), *parts])
