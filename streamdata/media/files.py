"""A media file, opened by its content alone, and the packets of its streams."""

import contextlib
import functools
import io
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, Literal, NamedTuple, Self, cast

import av
from av.container import Flags, InputContainer
from av.stream import Disposition

from streamdata.errors import SampleError
from streamdata.media import mp4_boxes, pyav

StreamKind = Literal["video", "audio"]

# Where a format may restart its clock, the `ffmpeg` program closes jumps beyond these, in seconds.
_JUMP_BACK, _JUMP_AHEAD = 0.1, 10.0
# FFmpeg searches a WAV's first packets for DTS and the like. One large packet shows that as well as
# 32 small ones do, and a clip of four seconds is then read three times as fast.
_WAV_OPTIONS = {"max_size": "32768", "max_probe_packets": "1"}
# PyAV's stubs give these bits the wrong type.
_NO_TIMESTAMPS = cast(int, av.format.Flags.no_timestamps.value)
_CLOCK_MAY_RESTART = cast(int, av.format.Flags.ts_discont.value)
_GUESS_TIMESTAMPS = cast(int, Flags.gen_pts.value)


class Header(NamedTuple):
    """What a file says of itself, and may be wrong about. What it doesn't say is 0 or empty."""

    kinds: set[StreamKind]  # Cover art is no video.
    seconds: float
    video_codec: str
    height: int  # as stored
    width: int
    fps: float
    sample_rate: int
    sound_codec: str
    channels: int


class MediaFile:
    """Video or sound in a local file, in bytes, or in a seekable binary file that stays yours.

    FFmpeg never learns the name, so no suffix or spelling can change what is read. It may open
    nothing else either, so a playlist is refused. `name` stands in every error, which is a
    SampleError. Closing the file ends all its readers.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes | BinaryIO, name: str = "") -> None:
        self._owned = contextlib.ExitStack()
        self._file: BinaryIO
        if isinstance(source, str | os.PathLike):
            self.name = name or os.fspath(source)
            try:
                self._file = self._owned.enter_context(open(source, "rb"))  # noqa: SIM115
            except OSError as error:
                raise SampleError(f"{self.name} can't be read: {error.strerror}.") from None
        else:
            self.name = name or "the file"
            self._file = io.BytesIO(source) if isinstance(source, bytes) else source
        self.size = self._file.seek(0, os.SEEK_END)
        self._lock = threading.Lock()
        self._demuxers: weakref.WeakSet[Demuxer] = weakref.WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for demuxer in list(self._demuxers):
            demuxer.close()
        self._owned.close()

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes. Readers on several threads may call this."""
        if offset >= self.size:
            return b""
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def demuxer(self, kind: StreamKind) -> "Demuxer":
        """A new pass over the best stream of this kind."""
        demuxer = Demuxer(self, kind)
        self._demuxers.add(demuxer)
        return demuxer

    def header(self) -> Header:
        with opened(self, "video or audio") as container:
            return header_of(container, best_streams(container))

    def damaged(self, kind: str, reason: str) -> SampleError:
        return SampleError(f"{self.name} is damaged, or is no {kind} file: {reason}. Replace it.")


class Demuxer:
    """One pass over the packets of a stream. `container` and `stream` are PyAV's."""

    def __init__(self, file: MediaFile, kind: StreamKind) -> None:
        self._read = file.read
        self.container = opened(file, kind)
        best = best_streams(self.container)
        self.kinds = set(best)
        if kind not in best:
            self.close()
            raise SampleError(f"{file.name} has no {kind} stream. Use a copy that has one.")
        self.stream: Any = best[kind]
        if self.stream.codec_context is None:
            self.close()
            raise SampleError(f"{file.name} has {kind} in a codec that FFmpeg lacks. Convert it.")
        # On more threads, FFmpeg patches damaged frames differently from run to run.
        self.stream.codec_context.thread_count = 1
        self.format: str = self.container.format.name.partition(",")[0]
        self.tick = float(self.stream.time_base)  # the unit of timestamps, in seconds
        traits = self.container.format.flags
        self.has_timestamps = not traits & _NO_TIMESTAMPS
        self._may_restart = bool(traits & _CLOCK_MAY_RESTART)
        # Both kinds must see the same jumps, so that they stay in step.
        self._watched = list(best.values()) if self._may_restart else [self.stream]
        for stream in self.container.streams:
            if stream not in self._watched and pyav.CAN_DISCARD:
                stream.discard = av.stream.Discard.all  # Its packets are then not even read.

    def close(self) -> None:
        self.container.close()

    def packets(self) -> Iterator[av.Packet]:
        """The packets in stored order, as far as the file can be read, on one continuous clock."""
        packets = self._readable_packets()
        if self._may_restart:
            packets = _without_jumps(packets)
        index = self.stream.index
        return (packet for packet in packets if packet.stream_index == index)

    def decode(self, packet: av.Packet | None) -> list[Any] | None:
        """The frames that a packet completes, or None if it is bad. No packet ends the stream."""
        try:
            return self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            return None

    def may_bring_settings(self, packet: av.Packet) -> bool:
        """Whether the container may hand the decoder new settings along with this packet."""
        if pyav.RELEASE >= 16:
            return packet.has_sidedata("new_extradata")
        return packet.is_keyframe and self._settings_may_change

    @functools.cached_property
    def _settings_may_change(self) -> bool:
        if self.format == "mov":
            return mp4_boxes.has_several_descriptions(self._read)
        return self.format in ("flv", "nut")

    def _readable_packets(self) -> Iterator[av.Packet]:
        position = -1
        while True:
            before = position
            try:
                for packet in self.container.demux(self._watched):
                    if packet.size:  # An empty one would end the decoder's stream.
                        position = max(position, packet.pos or 0)
                        yield packet
                return
            except av.FFmpegError:
                if position == before:  # Go on past damage, as long as that leads further.
                    return


def _without_jumps(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """Join the parts of a broadcast capture, or of files that were put end to end."""
    shift = 0.0
    reached: dict[int, float] = {}  # by stream
    for packet in packets:
        tick, stream = float(packet.time_base), packet.stream_index
        if packet.dts is not None:
            time = packet.dts * tick + shift
            duration = (packet.duration or 0) * tick
            if stream in reached:
                goes_back = time + duration < reached[stream] - _JUMP_BACK
                # A pause in one stream is no jump while the other plays on.
                if goes_back or time > max(reached.values()) + _JUMP_AHEAD:
                    shift += reached[stream] - time
                    time = reached[stream]
            reached[stream] = time + duration
            packet.dts += round(shift / tick)
        if packet.pts is not None:
            packet.pts += round(shift / tick)
        yield packet


def opened(file: MediaFile, kind: str, options: Mapping[str, str] | None = None) -> InputContainer:
    if not file.size:
        raise file.damaged(kind, "it is empty")
    options = {"protocol_whitelist": "none", **(options or {})}
    if file.read(8, 4) == b"WAVE":
        options |= _WAV_OPTIONS
    try:
        container = av.open(_Cursor(file), "r", container_options=options, **pyav.ANY_TAGS)
    except av.FFmpegError as error:
        raise file.damaged(kind, error.strerror or "FFmpeg can't open it") from None
    container.flags &= ~_GUESS_TIMESTAMPS  # PyAV's guesses put reordered frames at wrong times.
    return container


def best_streams(container: InputContainer) -> dict[StreamKind, Any]:
    found: dict[StreamKind, Any] = {}
    for kind in ("video", "audio"):
        streams = [container.streams.best(kind), *getattr(container.streams, kind)]
        if container.format.name.startswith("mov"):  # The choice must not depend on packets.
            streams = sorted(getattr(container.streams, kind), key=_merit, reverse=True)
        for stream in streams:
            if stream is not None and not stream.disposition & Disposition.attached_pic:
                found.setdefault(kind, stream)
    return found


def _merit(stream: Any) -> tuple[bool, int, int]:
    """As FFmpeg ranks streams, but for how many of their frames it has probed."""
    decoder, disposition = stream.codec_context, stream.disposition
    is_for_all = not disposition & (Disposition.hearing_impaired | Disposition.visual_impaired)
    rank = is_for_all + bool(disposition & Disposition.default)
    return decoder is not None, rank, (decoder and decoder.bit_rate) or 0


def header_of(container: InputContainer, best: Mapping[StreamKind, Any]) -> Header:
    decoders = {kind: stream.codec_context for kind, stream in best.items()}
    video, sound = decoders.get("video"), decoders.get("audio")
    return Header(
        kinds=set(best),
        seconds=max(container.duration or 0, 0) / av.time_base,
        video_codec=video.codec.canonical_name if video else "",
        height=video.height if video else 0,
        width=video.width if video else 0,
        fps=float(best["video"].average_rate or 0) if video else 0.0,
        sample_rate=sound.sample_rate if sound else 0,
        sound_codec=sound.codec.canonical_name if sound else "",
        channels=sound.layout.nb_channels if sound else 0,
    )


def declared_rates(stream: Any) -> list[float]:
    """The frame rates that a video stream's header suggests, the best first."""
    return [float(rate) for rate in (stream.average_rate, stream.guessed_rate) if rate] or [25.0]


class _Cursor:
    """A nameless view of the file, with a position of its own."""

    def __init__(self, file: MediaFile) -> None:
        self._file, self._position = file, 0

    def read(self, size: int) -> bytes:
        data = self._file.read(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
