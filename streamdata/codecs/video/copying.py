"""Taking a video file's own packets, for the codec `copy`."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange

from streamdata.codecs import in_place
from streamdata.codecs.base import CodedFile, PacketGroup, SourceFile, UncopyableError
from streamdata.codecs.video import bitstreams, mp4
from streamdata.codecs.video.group_header import GroupHeader, StreamFormat
from streamdata.codecs.video.timeline import PacketTimeline, TimelineError
from streamdata.media import MediaFile, VideoReader, pyav
from streamdata.media.files import Demuxer, declared_rates
from streamdata.media.looks import Look
from streamdata.media.mp4_headers import Mp4Headers
from streamdata.media.packets import Packets
from streamdata.media.pictures import PLAIN_PIXELS

COPIED_CODECS = ("h264", "hevc", "vp9", "av1", "mpeg4")
_PEEK_BYTES = 4 << 10  # of a key frame: its own headers, and an encoder's note of its settings


class CopyableVideo:
    """A video that `copy` takes; any other raises an `UncopyableError`.

    A file is read once, and only its first frame is decoded. Any number of excerpts then cost no
    more reading. Given the file's `origin`, they leave the packets where they lie, unless `origin`
    is None afterwards. Headers alone need one.
    """

    def __init__(
        self,
        source: MediaFile | Mp4Headers,
        origin: SourceFile | None = None,
        *,
        keep_hdr: bool = False,
    ) -> None:
        self.name, self.origin = source.name, origin
        self.is_read = isinstance(source, MediaFile)
        try:
            if isinstance(source, Mp4Headers):
                self._timeline = self._from_headers(source, keep_hdr)
            else:
                self._timeline = self._from_file(source, keep_hdr)
        except TimelineError as error:
            raise self._refusal(str(error)) from None
        stream, timeline = self._stream, self._timeline
        self.fps, self.frames, self.start = timeline.fps, timeline.frames, timeline.start
        self.steady_frames = timeline.steady_frames  # its own, if they are one for each row
        self.height, self.width = stream.look.size(stream.height, stream.width)
        is_plain = timeline.is_plain and stream.look == Look() and stream.codec != "mpeg4"
        self._version = 2 if is_plain and self._pixels in PLAIN_PIXELS else 3

    def excerpt(self, first: int, stop: int, row_shape: tuple[int, ...]) -> CodedFile:
        """Frames `first..stop`, with those others of their groups that they depend on."""
        sizes, groups = self._packets.table["size"], []
        for rows, own, times, borrowed in self._timeline.groups(first, stop):
            own_sizes = sizes[own.start : own.stop].tolist()
            header = GroupHeader(self._stream, own_sizes, times.tolist(), self._version, borrowed)
            groups.append(PacketGroup(rows, header, own))
        if self.origin:
            return in_place.write(self.origin, self._description, groups, self._packets, row_shape)
        return mp4.write(self._description, groups, self._packets.read, self.fps, row_shape)

    def _refusal(self, reason: str) -> UncopyableError:
        return UncopyableError.of(self.name, reason, "h264")

    def _describe(self, stream: Any, picture: Any, look: Look) -> None:
        """`picture` is a frame, or a decoder that has seen one."""
        self._pixels = picture.format.name
        full_range = picture.color_range == ColorRange.JPEG or self._pixels.startswith("yuvj")
        codec, config = self._codec(stream), stream.codec_context.extradata or b""
        sizes = picture.width, picture.height
        config = b"" if codec == "vp9" else config
        self._stream = StreamFormat(codec, *sizes, picture.colorspace, full_range, config, look)

    def _codec(self, stream: Any) -> str:
        if (codec := stream.codec_context.codec.canonical_name) not in COPIED_CODECS:
            raise self._refusal(f"it is {codec}, not H.264, HEVC, VP9, AV1 or MPEG-4 part 2")
        return codec

    def _from_headers(self, headers: Mp4Headers, keep_hdr: bool) -> PacketTimeline:
        stream, self._packets, self._description, matrix = headers.tracks["video"]
        self._codec(stream)
        starts, decoder = np.flatnonzero(self._packets.table["is_key"]), stream.codec_context
        heads = [self._head(number) for number in starts[:2].tolist()]
        # The start of a picture tells a decoder its sizes and colours. It need not be patched.
        decoder.thread_count, decoder.options = 1, {"ec": "0", "skip_loop_filter": "all"}
        with contextlib.suppress(av.FFmpegError):
            decoder.decode(av.Packet(heads[0]) if heads else None)
        if not (pyav.pixel_format(decoder) and decoder.width and decoder.height):
            raise self._refusal("its first frame can't be decoded")
        aspect = stream.sample_aspect_ratio or decoder.sample_aspect_ratio
        look = Look.of(self.name, decoder.width, aspect, matrix, decoder.color_trc * (not keep_hdr))
        self._describe(stream, decoder, look)
        if not all(bitstreams.inspect(self._stream, head, True).is_start for head in heads):
            raise self._refusal("its header does not tell where decoding can begin")
        return PacketTimeline(self._packets, starts, declared_rates(stream))

    def _head(self, number: int) -> bytes:
        """A packet, with zeros after its first bytes."""
        head = self._packets.read(number, number + 1, _PEEK_BYTES)
        return head.ljust(self._packets.table["size"][number], b"\0")

    def _from_file(self, file: MediaFile, keep_hdr: bool) -> PacketTimeline:
        reader, starts = VideoReader(file, keep_hdr=keep_hdr), list[int]()
        with contextlib.closing(file.demuxer("video")) as demuxer:
            frame = reader.nearest(0).frame
            self._describe(demuxer.stream, frame, reader.look)
            if frame.interlaced_frame and demuxer.format not in ("mov", "matroska"):
                raise self._refusal("it is interlaced")  # A packet may then be half a frame.
            self._packets = Packets.spooled(self._checked(demuxer, starts), demuxer.tick)
            timeline = PacketTimeline(
                self._packets, np.array(starts, int), declared_rates(demuxer.stream)
            )
        if self.origin:
            self._packets.locate(file, demuxer.format)
            self.origin = None if self._packets.pieces is None else self.origin
        # AVI's clock is that of decoding. Elsewhere, what FFmpeg shows first must not be lost.
        if demuxer.format != "avi" and reader.start < timeline.start - demuxer.tick / 2:
            raise self._refusal("it does not begin with a key frame")
        return timeline

    def _checked(self, demuxer: Demuxer, starts: list[int]) -> Iterator[tuple[av.Packet, bytes]]:
        """Each packet as an MP4 holds it. Those where decoding can begin are added to `starts`."""
        codec, is_avi = self._stream.codec, demuxer.format == "avi"
        if is_avi and demuxer.stream.codec_context.has_b_frames:
            raise self._refusal("its frames have no timestamps of their own")
        has_start_codes = codec in ("h264", "hevc") and self._stream.config[:1] != b"\1"
        known_settings = None
        # What comes before the first key frame, in a file that was cut, can't be decoded.
        packets = itertools.dropwhile(lambda packet: not packet.is_keyframe, demuxer.packets())
        for number, packet in enumerate(packets):
            data = bytes(packet)
            if not number:
                self._ask_the_muxer(demuxer, data)
            if has_start_codes:
                data = mp4.with_lengths(mp4.units_between_start_codes(data))
            if not data or (packet.is_corrupt and demuxer.format == "mov"):
                raise self._refusal(f"its packet {number} is damaged or cut short")
            facts = bitstreams.inspect(self._stream, data, packet.is_keyframe)
            if known_settings is None:  # H.264 and HEVC may leave theirs out of a key frame.
                own = [] if codec in ("h264", "hevc") else facts.settings
                known_settings = b"".join([self._stream.config, *own])
            if (facts.is_start and not bitstreams.are_among(facts.settings, known_settings)) or (
                number and demuxer.may_bring_settings(packet)
            ):
                raise self._refusal("its size or its encoder's settings change midway")
            if facts.is_start:
                starts.append(number)
            if is_avi:
                packet.pts = packet.dts
            yield packet, data

    def _ask_the_muxer(self, demuxer: Demuxer, key_frame: bytes) -> None:
        try:
            with mp4.Describer() as describer:
                describer.container.add_stream_from_template(demuxer.stream, opaque=True)
                self._description, config = describer.describe(self._stream.codec, key_frame)
        except (av.FFmpegError, ValueError) as error:
            raise self._refusal(f"it does not fit an MP4 file ({error})") from None
        self._stream = self._stream._replace(config=config or self._stream.config)
