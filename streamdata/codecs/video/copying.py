"""Taking a video file's own packets, for the codec `copy`."""

import itertools
import os
import tempfile
import weakref
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange

from streamdata.codecs.base import CodedFile
from streamdata.codecs.video import bitstreams, decoding, mp4
from streamdata.codecs.video.group_header import StreamFormat
from streamdata.errors import DamageError, SampleError
from streamdata.media import MediaFile, VideoReader
from streamdata.media.files import Demuxer

LONGEST_GROUP_SECONDS = 10
COPIED_CODECS = ("h264", "hevc", "vp9", "av1")


class UncopyableError(SampleError):
    """The file can be read, but only by decoding it. `reason` says why, without the file's name."""

    reason = ""


class _Packet(NamedTuple):
    size: int
    time: int  # in the stream's ticks
    is_shown: bool  # An edit list hides some.
    is_key: bool
    resets_decoder: bool


class CopyableVideo:
    """A video that `copy` takes; any other raises an `UncopyableError`.

    The file is read once, and only its first frame is decoded. Its packets wait in a temporary
    file, so any number of excerpts cost no more reading, and a long video no memory.
    """

    def __init__(self, file: MediaFile) -> None:
        self.name = file.name
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        reader, demuxer = VideoReader(file), file.demuxer("video")
        try:
            self._stream = self._stream_format(reader, demuxer)
            packets = self._spool_packets(demuxer)
        finally:
            demuxer.close()
        self.width, self.height, self.start = reader.width, reader.height, reader.start
        self._offsets = np.cumsum([0, *(packet.size for packet in packets)]).tolist()
        self._number_frames(packets, reader, demuxer.tick)
        self._find_groups(packets)
        self._try_decoding()

    def excerpt(self, first: int, stop: int, row_shape: tuple[int, ...]) -> CodedFile:
        """Frames `first..stop`, with those others of their groups that they depend on."""
        wanted = np.flatnonzero((self._frames >= first) & (self._frames < stop))
        low = np.searchsorted(self._group_starts, wanted[0], side="right") - 1
        high = np.searchsorted(self._group_starts, wanted[-1], side="right")
        edges = [*self._group_starts[low:high].tolist(), int(wanted[-1]) + 1]
        frames = (self._frames - first).tolist()
        groups = [
            [mp4.Packet(self._packet(number), frames[number]) for number in range(start, end)]
            for start, end in itertools.pairwise(edges)
        ]
        track = mp4.Track(self._stream, self._description, groups, stop - first)
        return mp4.write(track, self.fps, row_shape)

    def _packet(self, number: int) -> bytes:
        start, stop = self._offsets[number : number + 2]
        return os.pread(self._spool.fileno(), stop - start, start)

    def _refusal(self, reason: str) -> UncopyableError:
        error = UncopyableError(f"{self.name} can't be copied: {reason}. Use the codec h264.")
        error.reason = reason
        return error

    def _stream_format(self, reader: VideoReader, demuxer: Demuxer) -> StreamFormat:
        """All but the config, which comes with the first key frame."""
        codec, frame = demuxer.stream.codec_context.codec.canonical_name, reader.nearest(0).frame
        if codec not in COPIED_CODECS:
            raise self._refusal(f"it is {codec}, not H.264, HEVC, VP9 or AV1")
        if frame.format.name not in decoding.PIXEL_FORMATS:
            depth = frame.format.components[0].bits
            raise self._refusal(f"its pixels are {depth}-bit {frame.format.name}, not 8-bit YUV")
        if not reader.is_stored_upright:
            raise self._refusal("it is not upright, but stored with a rotation or a flip")
        if frame.interlaced_frame:
            raise self._refusal("it is interlaced")
        full_range = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        return StreamFormat(codec, frame.width, frame.height, frame.colorspace, full_range, b"")

    def _spool_packets(self, demuxer: Demuxer) -> list[_Packet]:
        codec, extradata = self._stream.codec, demuxer.stream.codec_context.extradata or b""
        has_start_codes = codec in ("h264", "hevc") and extradata[:1] != b"\1"
        packets, known_settings = list[_Packet](), None
        # What comes before the first key frame, in a file that was cut, can't be decoded.
        for packet in itertools.dropwhile(lambda p: not p.is_keyframe, demuxer.packets()):
            if packet.pts is None or demuxer.format == "avi":
                raise self._refusal("its frames have no timestamps of their own")
            data = bytes(packet)
            if not packets:
                self._describe(demuxer, data)
            if has_start_codes:
                data = mp4.with_lengths(mp4.units_between_start_codes(data))
            try:
                facts = bitstreams.inspect(codec, self._stream.config, data, packet.is_keyframe)
            except IndexError:
                facts = None
            if facts is None or packet.is_corrupt or not data:
                raise self._refusal(f"its packet {len(packets)} is damaged or cut short")
            if known_settings is None:  # H.264 and HEVC may leave theirs out of a key frame.
                own = [] if codec in ("h264", "hevc") else facts.settings
                known_settings = b"".join([self._stream.config, *own])
            if not all(setting.rstrip(b"\0") in known_settings for setting in facts.settings) or (
                packets and demuxer.may_bring_settings(packet)
            ):
                raise self._refusal("its size or its encoder's settings change midway")
            self._spool.write(data)
            is_shown, resets = not packet.is_discard, facts.resets_decoder
            packets.append(_Packet(len(data), packet.pts, is_shown, packet.is_keyframe, resets))
        if not any(packet.is_shown for packet in packets):
            raise self._refusal("it has no key frame")
        self._spool.flush()
        return packets

    def _describe(self, demuxer: Demuxer, key_frame: bytes) -> None:
        try:
            with mp4.Describer() as describer:
                describer.container.add_stream_from_template(demuxer.stream, opaque=True)
                self._description, config = describer.describe(self._stream.codec, key_frame)
        except (av.FFmpegError, ValueError) as error:
            raise self._refusal(f"it does not fit an MP4 file ({error})") from None
        self._stream = self._stream._replace(config=config)

    def _number_frames(self, packets: list[_Packet], reader: VideoReader, tick: float) -> None:
        """Find the rate, and the frame that each packet shows. Frame 0 is the reader's first."""
        times = np.array([packet.time for packet in packets]) * tick - reader.start
        shown = np.sort(times[[packet.is_shown for packet in packets] & (times > -tick / 2)])
        if not len(shown) or shown[0] > tick / 2:
            raise self._refusal("it does not begin with a key frame")
        rate = reader.rate_of(shown) if len(np.unique(times)) == len(times) else None
        if rate is None:
            raise self._refusal("its frame rate varies, and is not constant")
        self.fps, self.frames = rate, len(shown)
        self._frames = times.argsort().argsort() - np.count_nonzero(times < shown[0])
        if np.count_nonzero((times >= shown[0]) & (times <= shown[-1])) != len(shown):
            raise self._refusal("its edit list hides frames in the middle")

    def _find_groups(self, packets: list[_Packet]) -> None:
        frames = self._frames
        earliest_from = np.minimum.accumulate(frames[::-1])[::-1]
        latest_until = np.maximum.accumulate(frames)
        starts = []
        for number, packet in enumerate(packets):
            if not packet.is_key:
                continue
            is_clean_cut = number == 0 or latest_until[number - 1] < earliest_from[number]
            has_leading_frames = earliest_from[number] < frames[number]
            if not is_clean_cut or (has_leading_frames and not packet.resets_decoder):
                raise self._refusal("its groups are open, not closed: frames refer across them")
            # In H.264, any other key frame may begin a refresh that takes many frames.
            if packet.resets_decoder or self._stream.codec != "h264":
                starts.append(number)
        if starts[:1] != [0]:
            raise self._refusal("its first group is open, not closed")
        self._group_starts = np.array(starts)
        longest = int(np.diff([*starts, len(packets)]).max())
        if longest > max(round(LONGEST_GROUP_SECONDS * self.fps), 1):
            raise self._refusal(
                f"it has a group of {longest / self.fps:.1f} s between key frames, and the "
                f"longest allowed is {LONGEST_GROUP_SECONDS} s"
            )

    def _try_decoding(self) -> None:
        """A reader is stricter than a player, and should not be the first to find that out."""
        size = (self.height, self.width)
        file = self.excerpt(0, 1, size)
        group = file.data[-int(file.groups["bytes"][0]) :].data
        try:
            list(decoding.decode_group(group, 1, size, False, [0]))
        except DamageError as error:
            raise self._refusal(f"its first group {error}") from None
