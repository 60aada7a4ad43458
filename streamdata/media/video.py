"""A video's pictures, found by their own timestamps in one forward pass."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import av
import numpy as np

from streamdata.errors import SampleError
from streamdata.media import rates
from streamdata.media.files import Demuxer, MediaFile, declared_rates
from streamdata.media.looks import Look
from streamdata.media.pictures import Picture, PictureConverter

_WORTH_SKIPPING = 8  # packets
_MOST_UNSTAMPED = 100  # frames that wait in memory for the first timestamp


class _Decoded(NamedTuple):
    time: float  # on the file's clock
    duration: float
    frame: av.VideoFrame
    follows_damage: bool
    is_stamped: bool  # Otherwise `time` follows on from the frame before.


class _Clock:
    """Stamps frames as FFmpeg does: by `pts`, unless that runs backwards more often than `dts`."""

    def __init__(self) -> None:
        self._pts = self._dts = -math.inf
        self._doubt = 0

    def stamp(self, frame: av.VideoFrame) -> int | None:
        pts, dts = frame.pts, frame.dts
        self._doubt += pts is not None and pts <= self._pts
        self._doubt -= dts is not None and dts <= self._dts
        if pts is None or dts is None:
            stamp = dts if pts is None else pts
            if stamp is not None:
                self._pts = self._dts = stamp
            return stamp
        self._pts, self._dts = pts, dts
        return dts if self._doubt > 0 else pts


class _FalseKeyFrameError(Exception):
    """Decoding could not begin at a packet that is marked as a key frame."""


class VideoReader:
    """Goes once through a file's pictures: iterate over it, or ask for the `nearest` to each time.

    Time 0 is the first picture that can be decoded, which the file's own clock shows at `start`.
    `width` and `height` are those of the picture as a player shows it, and `fps` is what the header
    says. With `keep_hdr`, no tones are mapped.
    """

    def __init__(self, file: MediaFile, *, keep_hdr: bool = False) -> None:
        self._file, self.name = file, file.name
        demuxer = file.demuxer("video")
        stream = demuxer.stream
        self._header_rates = declared_rates(stream)
        if not demuxer.has_timestamps and stream.codec_context.framerate:  # It has no header.
            self._header_rates.insert(0, float(stream.codec_context.framerate))
        self.fps = self._header_rates[0]
        self._wanted = -math.inf  # On the file's clock. What lies well before it is not decoded.
        frames = self._all_frames(demuxer)
        self._frames = _rising(_counted_back(frames) if demuxer.has_timestamps else frames)
        if (first := next(self._frames, None)) is None:
            raise file.damaged("video", "no frame can be decoded")
        self._before = self._after = first
        self.start = first.time
        frame, decoder = first.frame, stream.codec_context
        matrix = np.frombuffer(
            bytes(frame.side_data.get("DISPLAYMATRIX") or b""), np.int32
        ).tolist()
        aspect = stream.sample_aspect_ratio or decoder.sample_aspect_ratio
        self.look = Look.of(
            file.name, frame.width, aspect, matrix, decoder.color_trc * (not keep_hdr)
        )
        self._converter = PictureConverter(file.name, (frame.height, frame.width), self.look)
        self.width, self.height = self._converter.width, self._converter.height

    def __iter__(self) -> Iterator[Picture]:
        return map(self._picture, itertools.chain([self._after], self._frames))

    def nearest(self, time: float) -> Picture:
        """The picture nearest to `time`, which must not be less than in the call before.

        Raises a SampleError past the video's end, or where damage has left no picture nearby.
        """
        self._advance(time)
        before, after, wanted = self._before, self._after, self._wanted
        if time > self.reached + 1 / self.fps:
            raise SampleError(
                f"{self.name} ends at {self.reached:.2f} s, but a frame at {time:.2f} s "
                "is needed. It is truncated or damaged, or the times belong to another copy."
            )
        # Halfway between two, the earlier one wins, however the times were rounded.
        chosen = before if wanted - before.time <= after.time - wanted + 1e-9 else after
        self._require_near(chosen, time)
        return self._picture(chosen)

    def at_tick(self, number: int, fps: float) -> Picture | None:
        """The picture for frame `number` at `fps`, or None once the video is over.

        At a constant rate that is the `nearest`. Otherwise each picture stays until the next, as in
        FFmpeg's `fps` filter.
        """
        if self._pace[1]:
            self._advance(number / fps)
            is_last = self._after.time < self._wanted - rates.ROUNDING
            is_over = is_last and (number + 0.5) / fps > self.reached
            return None if is_over else self.nearest(number / fps)
        self._advance((number + 0.5) / fps - 1e-9)
        before, after = self._before, self._after
        if after.time < self._wanted:
            end = (
                self.start + self.duration
                if self._stamped_timeline
                else after.time + after.duration
            )
            is_over = number > 0 and end < self._wanted
            return None if is_over else self._picture(after)
        if after.time - before.time > rates.LONGEST_STILL_SECONDS:
            raise SampleError(
                f"{self.name} has no frame for over a day after {before.time - self.start:.2f} s. "
                "Its timestamps jump, so encode it again."
            )
        self._require_near(before, number / fps)
        return self._picture(before)

    def _require_near(self, chosen: _Decoded, time: float) -> None:
        is_far = abs(chosen.time - self.start - time) > max(0.5, 2 / self.fps)
        if is_far and self._after.follows_damage:
            raise SampleError(f"{self.name} is damaged: no frame near {time:.2f} s. Replace it.")

    @property
    def rate(self) -> float:
        """The frame rate; where it varies, that of the faster stretches."""
        return self._pace[0]

    @cached_property
    def _pace(self) -> tuple[float, bool]:
        """The rate, and whether it is constant."""
        if self._stamped_timeline is not None:
            return self.constant_rate or rates.usual_rate(self.times), bool(self.constant_rate)
        # An AVI's header counts the empty packets that stand for repeated frames, too.
        if len(times := self._decoding_times()) < 2:
            return self.fps, True
        rate = rates.usual_rate(times)
        is_constant = rates.constant_rate(times - times[0], self._header_rates) is not None
        return self.fps if math.isclose(rate, self.fps, rel_tol=0.05) else rate, is_constant

    @property
    def reached(self) -> float:
        """When the latest picture that `nearest` has looked at ends."""
        return self._after.time + max(self._after.duration, 1 / self.fps) - self.start

    def _decoding_times(self) -> np.ndarray:
        """When the packets that say so are decoded. It shows the pace where `times` is dear."""
        demuxer = self._file.demuxer("video")
        packets = demuxer.packets() if demuxer.has_timestamps else []
        stamps = [packet.dts for packet in packets if packet.dts is not None]
        demuxer.close()
        return np.unique(stamps) * demuxer.tick

    @property
    def times(self) -> np.ndarray:
        """The time of every picture. This reads the whole file, but seldom has to decode it."""
        return self._timeline[0]

    @property
    def duration(self) -> float:
        """When the last picture ends. It costs what `times` costs."""
        times, last = self._timeline
        return float(times[-1] + (last or 1 / self.rate))

    @cached_property
    def constant_rate(self) -> float | None:
        """The rate at which frame `n` is the nearest to `n / rate`, or None if there is none."""
        return rates.constant_rate(self.times, self._header_rates)

    @cached_property
    def _timeline(self) -> tuple[np.ndarray, float]:
        """The times, and how long the last picture lasts, or 0 if nothing says."""
        if self._stamped_timeline is not None:
            return self._stamped_timeline
        times = np.array([picture.time for picture in VideoReader(self._file)])
        return times, 1 / self.fps

    @cached_property
    def _stamped_timeline(self) -> tuple[np.ndarray, float] | None:
        demuxer = self._file.demuxer("video")
        shown = (packet for packet in demuxer.packets() if not packet.is_discard)
        durations = {packet.pts: packet.duration or 0 for packet in shown}
        demuxer.close()
        stamps = sorted(stamp for stamp in durations if stamp is not None)
        if None in durations or not stamps or demuxer.format == "avi":
            return None
        times = np.array(stamps) * demuxer.tick - self.start
        times = np.concatenate([[0.0], times[times > 0]])
        return times, durations[stamps[-1]] * demuxer.tick

    def _advance(self, time: float) -> None:
        self._wanted = self.start + time
        while self._after.time < self._wanted and (frame := next(self._frames, None)):
            self._before, self._after = self._after, frame

    def _picture(self, decoded: _Decoded) -> Picture:
        return Picture(decoded.time - self.start, decoded.frame, self._converter)

    def _all_frames(self, demuxer: Demuxer) -> Iterator[_Decoded]:
        try:
            yield from self._decode(demuxer, self._needed_packets(demuxer))
        except _FalseKeyFrameError:  # Start again, and skip nothing. Repeated frames get dropped.
            demuxer.close()
            demuxer = self._file.demuxer("video")
            yield from self._decode(demuxer, ((packet, False) for packet in demuxer.packets()))

    def _needed_packets(self, demuxer: Demuxer) -> Iterator[tuple[av.Packet, bool]]:
        """Each packet that the wanted pictures depend on, and whether others were skipped for it.

        Reading packets costs little beside decoding them. Unlike seeking, it works in every format.
        """
        held: list[av.Packet] = []
        skipped = False
        for packet in demuxer.packets():
            is_early = packet.pts is not None and packet.pts * demuxer.tick < self._wanted
            if is_early and packet.is_keyframe and len(held) >= _WORTH_SKIPPING:
                held, skipped = [], True
            held.append(packet)
            if not is_early or demuxer.may_bring_settings(packet):
                for needed in held:
                    yield needed, skipped
                    skipped = False
                held = []
        for needed in held:
            yield needed, skipped
            skipped = False

    def _decode(
        self, demuxer: Demuxer, packets: Iterator[tuple[av.Packet, bool]]
    ) -> Iterator[_Decoded]:
        decoder = demuxer.stream.codec_context
        clock, expected, damaged = _Clock(), 0.0, False
        # AVI stamps a frame with the time when it is decoded, and others are decoded before it.
        # PyAV tells how many since release 17. Before that, the wait for the first frame shows it.
        depth = getattr(decoder, "reorder_depth", None) if demuxer.format == "avi" else 0
        key = None  # After a skip, the timestamp of the frame that must come next.
        for number, (packet, skipped) in enumerate(itertools.chain(packets, [(None, False)])):
            if packet is not None and skipped:
                decoder.flush_buffers()
                clock, key = _Clock(), packet.pts
            frames = demuxer.decode(packet)
            damaged |= frames is None
            for frame in frames or []:
                depth = number if depth is None else depth
                stamp = clock.stamp(frame)
                if key is not None:
                    if frame.pts is not None and frame.pts < key:
                        continue  # It is shown before the key frame, and needs what was skipped.
                    if frame.pts != key or frame.pict_type != av.video.frame.PictureType.I:
                        raise _FalseKeyFrameError
                    key = None
                time = expected if stamp is None else stamp * demuxer.tick - depth / self.fps
                duration = (frame.duration or 0) * demuxer.tick
                if stamp is None or duration <= 0:
                    duration = 1 / self.fps
                yield _Decoded(time, duration, frame, damaged, stamp is not None)
                expected, damaged = time + duration, False
        if key is not None:
            raise _FalseKeyFrameError


def _counted_back(frames: Iterator[_Decoded]) -> Iterator[_Decoded]:
    """Put frames that come before the first timestamp just before it. Matroska has none below 0."""
    leading: list[_Decoded] = []
    for frame in itertools.islice(frames, _MOST_UNSTAMPED):
        if frame.is_stamped:
            shift = frame.time - sum(early.duration for early in leading)
            leading = [*(early._replace(time=early.time + shift) for early in leading), frame]
            break
        leading.append(frame)
    while leading:
        yield leading.pop(0)
    yield from frames


def _rising(frames: Iterator[_Decoded]) -> Iterator[_Decoded]:
    """Drop frames whose time has passed, as `ffmpeg` does, and mend a lone time far ahead."""
    reached = -math.inf
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame is not None
        if following and -math.inf < reached < following.time < frame.time:
            frame = frame._replace(time=(reached + following.time) / 2)
        if frame.time > reached:
            reached = frame.time
            yield frame
