"""Taking a file's own packets of sound, and finding without decoding where each one plays."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import av
import numpy as np

from streamdata.codecs import in_place
from streamdata.codecs.base import CodedFile, PacketGroup, SourceFile, UncopyableError
from streamdata.codecs.sound import groups
from streamdata.codecs.sound.groups import PACKET, SoundFormat, SoundHeader
from streamdata.errors import SampleError
from streamdata.levels import LevelMeter, as_float, as_pcm, check_scale
from streamdata.media import MediaFile
from streamdata.media.mp4_headers import Mp4Headers
from streamdata.media.packets import NO_TIME, PLAIN_CONTAINERS, Packets
from streamdata.media.sound import JITTER_SECONDS, PROOF_SECONDS, RESTART_SECONDS
from streamdata.media.truncation import lacks_bytes

LOSSY = ("aac", "mp3", "opus", "vorbis")

Hear = Callable[[np.ndarray, np.ndarray], object]

# What a decoder needs before a group's first row, in seconds and then in packets. Opus needs a
# packet after the last row too.
_LEAD_INS = {"aac": (0, 2), "mp3": (0.2, 2), "opus": (0.4, 2), "vorbis": (0, 2)}
_GROUP_SECONDS = (1, 8)  # A group grows until what it repeats is about this share of it:
_REPEATED = 0.12
_LONGEST_JUMP = 2**30  # samples: far beyond any group
_OPUS_SAMPLES = [120, 240, 480, *range(960, 5761, 960)]


class CopyableSound:
    """Sound that `copy` takes; any other raises an `UncopyableError`.

    It has `length` samples at `rate`, from `start` on the file's clock. The mean of the `chosen`
    channels is served, or all of them. `origin` is as for a `CopyableVideo`.
    """

    _stream: SoundFormat

    def __init__(
        self,
        source: MediaFile | Mp4Headers,
        origin: SourceFile | None = None,
        chosen: Sequence[int] | None = None,
    ) -> None:
        self.name, self.origin = source.name, origin
        self.is_read = isinstance(source, MediaFile)
        if isinstance(source, Mp4Headers):
            stream, self._packets, _, _ = source.tracks["audio"]
            self._describe(stream, "mov")
        else:
            self._from_file(source)
        self.rate, self.channels = self._stream.rate, self._stream.channels
        if max(chosen or [0]) >= self.channels:
            raise self._refusal(f"it has only {self.channels} channels")
        self._stream = self._stream._replace(
            chosen=sum(1 << number for number in {*(chosen or ())})
        )
        self.codec = self._stream.codec

    def _refusal(self, reason: str) -> UncopyableError:
        return UncopyableError.of(self.name, reason, "flac")

    def _from_file(self, file: MediaFile) -> None:
        with contextlib.closing(file.demuxer("audio")) as demuxer:
            self._codec(demuxer.stream)
            if demuxer.format not in PLAIN_CONTAINERS:
                raise self._refusal(f"its container is {demuxer.format}")
            if lacks_bytes(file, demuxer):
                raise self._refusal("it is truncated")
            packets = ((packet, bytes(packet)) for packet in demuxer.packets())
            self._packets = Packets.spooled(packets, demuxer.tick)
            self._describe(demuxer.stream, demuxer.format)
        if self.origin:
            self._packets.locate(file, demuxer.format)
            self.origin = None if self._packets.pieces is None else self.origin

    def _codec(self, stream: Any) -> str:
        if not groups.is_copied(codec := stream.codec_context.codec.canonical_name):
            raise self._refusal(f"it is {codec}, not AAC, MP3, Opus, Vorbis, FLAC or PCM")
        return codec

    def _describe(self, stream: Any, container: str) -> None:
        declared, table = stream.codec_context, self._packets.table
        if not len(table) or (table["time"] == NO_TIME).any():
            raise self._refusal("its packets have no timestamps")
        sizes = declared.sample_rate, declared.layout.nb_channels
        self._stream = SoundFormat(self._codec(stream), *sizes, declared.extradata or b"")
        # A header may say nothing of the layer that doubles AAC's rate, or of its second channel.
        frame = self._first_frame(range(min(len(table), 3)))
        self._stream = self._stream._replace(
            rate=frame.sample_rate, channels=frame.layout.nb_channels
        )
        if self._stream.channels > groups.MOST_CHANNELS:
            raise self._refusal(f"it has over {groups.MOST_CHANNELS} channels")
        self._place(stream, container, self._samples_in_packets(frame.samples, container))

    def _first_frame(self, numbers: range) -> Any:
        with contextlib.suppress(av.FFmpegError, ValueError):
            decoder = self._stream.decoder()
            for number in numbers:
                with contextlib.suppress(av.InvalidDataError):
                    for frame in decoder.decode(av.Packet(self._packets.read(number, number + 1))):
                        return frame
        raise self._refusal(f"its packet {numbers[0]} can't be decoded")

    def _samples_in_packets(self, first: int, container: str) -> np.ndarray:
        """Durations may be rounded to milliseconds, or stretched over a gap."""
        (codec, rate, channels, _, _), table = self._stream, self._packets.table
        if width := groups.sample_bytes(codec) * channels:
            if (table["size"] % width).any():
                raise self._refusal("its last sample is cut short")
            return table["size"] // width
        durations = table["duration"] * (self._packets.tick * rate)
        if container == "mp3" and np.ptp(durations[:-1] if len(table) > 1 else durations) > 1:
            raise self._refusal("its sample rate changes midway")
        if codec == "vorbis":
            return self._samples_in_vorbis(durations)
        if codec == "flac":
            is_rounded = self._packets.tick * rate > 1 or container == "mov"
            counts = np.full(len(table), first) if is_rounded else np.rint(durations).astype(int)
            if self.is_read:
                counts[-1] = self._first_frame(range(len(table) - 1, len(table))).samples
            else:
                counts[-1] = min(round(durations[-1]), first)
            return counts
        allowed = np.array(_OPUS_SAMPLES if codec == "opus" else [first])
        counts = allowed[((allowed[1:] + allowed[:-1]) / 2).searchsorted(durations)]
        if codec == "opus" and len(counts) > 1:  # The last one's duration may be trimmed.
            counts[-1] = max(counts[-2:])
        return counts

    def _samples_in_vorbis(self, durations: np.ndarray) -> np.ndarray:
        """A packet gives a quarter of its block and of the one before. Ogg may misstate that."""
        if not self.is_read:
            raise self._refusal("its packets must be read")
        config, numbers = self._stream.config, range(len(self._packets))
        sizes = config[config.find(b"\1vorbis") + 28]
        # Encoders have a mode for short blocks and one for long, which is then the second bit.
        is_long = np.array([self._packets.read(n, n + 1, 1)[0] & 2 for n in numbers], bool)
        blocks = np.where(is_long, 1 << (sizes >> 4), 1 << (sizes & 15))
        counts = (np.append(blocks[0], blocks[:-1]) + blocks) // 4
        if np.median(abs(counts - durations)) > 2 * self._packets.tick * self._stream.rate:
            raise self._refusal("its Vorbis has unusual modes")
        return counts

    def _place(self, stream: Any, container: str, counts: np.ndarray) -> None:
        """Packets follow on from each other, unless their timestamps jump for good."""
        codec, rate, _, config, _ = self._stream
        stamps, tick = self._packets.table["time"], self._packets.tick
        skipped, cut = self._packets.trims
        if codec == "vorbis":  # Its first packet only starts the decoder.
            skipped = max(skipped, int(counts[0]))
        elif not skipped and codec == "opus" and container != "mov":
            skipped = int.from_bytes(config[10:12], "little")
        elif not skipped and stream.start_time is not None:
            skipped = max(round((stream.start_time - stamps.item(0)) * tick * rate), 0)
        self.start = (stamps.item(0) + int(skipped / rate / tick + 0.5 + 1e-9)) * tick
        due = counts.cumsum() - counts - skipped
        self._positions = due + _jumps(
            np.rint((stamps * tick - self.start) * rate) - due, due, rate
        )
        self._reached = np.maximum.accumulate(self._positions + counts)
        self._listed = np.empty(len(counts), PACKET)
        self._listed["bytes"], self._listed["samples"] = self._packets.table["size"], counts
        jumps = np.diff(self._positions - due, prepend=0)
        self._listed["jump"] = np.minimum(jumps, _LONGEST_JUMP)
        self.length = int(self._reached[-1]) - cut
        if self.length <= 0:
            raise self._refusal("it holds no sound")
        declared = (stream.duration or 0) * tick * rate
        if container == "flac" and self.length < declared - 1:
            raise self._refusal("it is truncated")
        seconds, self._lead_packets = _LEAD_INS.get(codec, (0, 0))
        self._lead = round(seconds * rate)
        bytes_a_second = self._packets.table["size"].sum() * rate / self.length
        repeated = (
            seconds + self._lead_packets * counts.mean() / rate + len(config) / bytes_a_second
        )
        rows = rate * int(np.clip(round(repeated / _REPEATED), *_GROUP_SECONDS))
        # In whole packets, since two groups would each hold and decode one that lay across them.
        usual = max(int(np.median(counts)), 1)
        self._group_rows = usual * max(round(rows / usual), 1)

    def found(self, first: int, stop: int) -> int:
        """How many of samples `first..stop` the file has."""
        first, stop = max(first, 0), max(min(stop, self.length), first, 0)
        low, high = self._reached.searchsorted([first, stop], "right").tolist()
        starts = self._positions[low : high + 1]
        ends = starts + self._listed["samples"][low : high + 1]
        return int((ends.clip(first, stop) - starts.clip(first, stop)).sum())

    def _groups(self, first: int, stop: int) -> Iterator[PacketGroup]:
        lows, total = np.arange(first, stop, self._group_rows), len(self._positions)
        highs = np.minimum(lows + self._group_rows, stop)
        begins, ends = np.maximum(lows, 0), np.minimum(highs, self.length)
        firsts = np.maximum(
            self._reached.searchsorted(begins - self._lead, "right") - self._lead_packets, 0
        )
        stops = self._reached.searchsorted(ends - 1, "right") + 1 + (self.codec == "opus")
        each = np.array([lows, highs, begins, ends, firsts, np.minimum(stops, total)]).T.tolist()
        for low, high, begin, end, *numbers in each:
            own, heard = (
                (range(*numbers), (begin - low, end - low)) if begin < end else (range(0), (0, 0))
            )
            packets = self._listed[own.start : own.stop].copy()
            packets["jump"][:1] = (
                min(self._positions.item(own.start) - low, _LONGEST_JUMP) if own else 0
            )
            yield PacketGroup(high - low, SoundHeader(self._stream, heard, packets), own)

    def excerpt(
        self, first: int, stop: int, row_shape: tuple[int, ...], hear: Hear | None = None
    ) -> CodedFile:
        """Samples `first..stop`, with silence where there are none.

        With `hear`, they are decoded for their levels. It gets each group's chosen channels, and
        the floats that are served.
        """
        own, meter = list(self._groups(first, stop)), LevelMeter()

        def stored() -> Iterator[tuple[int, bytes]]:
            for rows, header, packets in own:
                yield rows, header.to_bytes() + self._packets.read(packets.start, packets.stop)

        if self.origin:
            file = in_place.write(self.origin, b"", own, self._packets, row_shape)
        else:
            file = replace(CodedFile.of(b"", stored(), row_shape), version=3)
        if hear is None:
            return file
        for rows, data in stored():
            channels = as_float(groups.decode_channels(memoryview(data), rows, defaultdict(float)))
            if not np.isfinite(channels).all():
                raise SampleError(f"{self.name} has NaN or infinite values. Replace them.")
            if self.codec.startswith("pcm_f"):
                check_scale(channels, self.name)
            hear(channels, served := groups.mixed(channels, row_shape))
            meter.add(as_pcm(served))
        return replace(file, levels=meter.levels())


def _jumps(errors: np.ndarray, due: np.ndarray, rate: int) -> np.ndarray:
    """How far each packet is moved, given how far its timestamp is from where it is `due`."""
    moves, jitter = np.zeros(len(due), np.int64), JITTER_SECONDS * rate
    if abs(errors).max() <= jitter:
        return moves
    level = 0.0
    for at, error in enumerate(errors.tolist()):
        if abs(error - level) > jitter:
            stop = max(due.searchsorted(due[at] + PROOF_SECONDS * rate, "right"), at + 3)
            if (abs(errors[at + 1 : stop] - level) > jitter).all():
                moves[at] = error - level if error - level > -RESTART_SECONDS * rate else 0
                level = error
    return moves.cumsum()
