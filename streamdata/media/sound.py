"""A file's sound, placed by its own timestamps."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import av
import numpy as np
import soxr

from streamdata.errors import SampleError
from streamdata.levels import as_float, check_scale
from streamdata.media.files import Demuxer, MediaFile
from streamdata.media.truncation import breaks_off, truncated

MAX_VALUES = 1 << 30

JITTER_SECONDS = 0.02  # Timestamps that are off by less are merely rounded.
PROOF_SECONDS = 0.5  # Timestamps that come back into line this soon were wrong, and no jump.
RESTART_SECONDS = 1.0  # A longer step back is a clock that starts anew, and no overlap.
_PIECE_SAMPLES = 1 << 16
_SEEKABLE = ("wav", "w64", "aiff", "flac")  # To the sample, and with no state in the decoder.
_BARE = ("aac", "loas", "mp3", "ac3", "eac3")  # FFmpeg makes up their timestamps.
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


class Piece(NamedTuple):
    """Sound without a break."""

    position: int  # of the first sample, counted from 0 s on the file's clock
    samples: np.ndarray  # float32 [channels, n], in -1..1

    @property
    def stop(self) -> int:
        return self.position + self.samples.shape[1]


class _Timed(NamedTuple):
    time: float
    frame: av.AudioFrame


class SoundReader:
    """A file's sound as float32, at the `rate` with which it begins.

    `start` is the time of its first sample on the file's clock. `duration` is what the header
    says, or infinity. `end` is when the sound really ends, once reading has got there.
    """

    def __init__(self, file: MediaFile) -> None:
        self._file = file
        self._demuxer = demuxer = file.demuxer("audio")
        self._ends_badly = False
        frames = self._decode(demuxer)
        first = next(frames, None)
        stream = demuxer.stream
        if first is None and self._ends_badly:
            raise file.damaged("audio", "no sound can be decoded")
        header = first.frame if first else stream.codec_context
        self.rate: int = header.sample_rate
        self.channels: int = header.layout.nb_channels
        if self.rate <= 0 or self.channels <= 0:
            raise file.damaged("audio", "it has no sample rate or no channels")
        self.start = first.time if first else 0.0
        self.duration: float = stream.duration * demuxer.tick if stream.duration else math.inf
        self.end = math.inf
        self.has_video = "video" in demuxer.kinds
        self.can_seek = demuxer.format in _SEEKABLE and (
            stream.codec_context.name.startswith(("pcm_", "flac"))
        )
        self._is_raw_float = stream.codec_context.name.startswith("pcm_f")
        self._unread: Iterator[_Timed] | None = itertools.chain([first] if first else [], frames)

    def whole(self, *, limit: int = MAX_VALUES) -> np.ndarray:
        """All from `start` on as `[channels, n]`, with silence in its dropouts.

        Raises a SampleError if the file is truncated, or has more than `limit` values.
        """
        pieces, first = [], round(self.start * self.rate)
        for piece in self.pieces(channels=self.channels):
            if (piece.stop - first) * self.channels > limit:
                raise SampleError(
                    f"{self._file.name} has more than the limit of {limit:,} audio samples."
                )
            pieces.append(piece)
        stop = pieces[-1].stop if pieces else first
        self.check_end()
        if len(pieces) == 1 and pieces[0].position == first:
            return pieces[0].samples
        sound = np.zeros((self.channels, stop - first), np.float32)
        for piece in pieces:
            sound[:, piece.position - first : piece.stop - first] = piece.samples
        return sound

    def pieces(self, first: float = -math.inf, *, channels: int | None = None) -> Iterator[Piece]:
        """The sound in order and without overlaps, from about sample `first` or earlier.

        Each piece has the channels that were stored, unless `channels` is given. A call ends the
        iterator of the call before. Unless `can_seek`, it decodes from the file's beginning.
        """
        reached = -math.inf
        frames = self._noting_the_end(_placed(self._frames_from(first / self.rate)))
        runs = _runs(frames, first / self.rate - 1)
        for piece in self._at_one_rate(runs):
            position, samples = piece
            if position < reached:
                position, samples = int(reached), samples[:, int(reached) - position :]
            if samples.size:
                if channels and len(samples) != channels:
                    samples = np.repeat(samples.mean(axis=0, keepdims=True), channels, axis=0)
                reached = position + samples.shape[1]
                yield Piece(position, samples)

    def check_end(self) -> None:
        """Once `end` is known: raise a SampleError if the sound ends because the file is cut."""
        demuxer, seconds = self._demuxer, self.end - self.start
        if demuxer.format == "flac":  # Its header may be that of a longer original.
            is_cut = self._ends_badly and seconds + 0.5 / self.rate < self.duration < math.inf
        else:
            is_cut = breaks_off(self._file, demuxer, self.end)
        if is_cut:
            raise truncated(self._file, "sound", seconds)

    def _noting_the_end(self, frames: Iterator[_Timed]) -> Iterator[_Timed]:
        last = None
        for last in frames:
            yield last
        self.end = last.time + _seconds(last.frame) if last else self.start

    def _frames_from(self, time: float) -> Iterator[_Timed]:
        unread, self._unread = self._unread, None
        if self.can_seek and time > self.start + 1:
            demuxer = self._reopen()
            try:
                demuxer.container.seek(int(time / demuxer.tick), stream=demuxer.stream)
            except av.FFmpegError:
                pass  # Such as past the end. Reading from the beginning finds what there is.
            else:
                frames = self._decode(demuxer)
                if (landed := next(frames, None)) and landed.time <= time:
                    return itertools.chain([landed], frames)
            unread = None
        return unread or self._decode(self._reopen())

    def _reopen(self) -> Demuxer:
        self._demuxer.close()
        self._demuxer = self._file.demuxer("audio")
        return self._demuxer

    def _decode(self, demuxer: Demuxer) -> Iterator[_Timed]:
        """Each frame with its timestamp. A bad packet leaves a gap."""
        expected, rates = 0.0, set()
        for packet in itertools.chain(demuxer.packets(), [None]):
            frames = demuxer.decode(packet)
            if packet is not None:
                self._ends_badly = frames is None
            for frame in frames or []:
                rates.add(frame.sample_rate)
                is_made_up = len(rates) > 1 and demuxer.format in _BARE
                time = expected if frame.pts is None or is_made_up else frame.pts * demuxer.tick
                expected = time + _seconds(frame)
                yield _Timed(time, frame)

    def _at_one_rate(self, runs: Iterator[list[_Timed]]) -> Iterator[Piece]:
        for (rate, channels), alike in itertools.groupby(runs, lambda run: _form(run[0].frame)[:2]):
            if rate == self.rate:
                for run in alike:
                    yield Piece(round(run[0].time * rate), self._samples(run))
                continue
            # One resampler for each stretch without a break, so that its pieces join up.
            resampler, position, end = None, 0, -math.inf
            for run, following in itertools.pairwise(itertools.chain(alike, [[]])):
                if resampler is None:
                    resampler = soxr.ResampleStream(rate, self.rate, channels)
                    position = round(run[0].time * self.rate)
                end = run[-1].time + _seconds(run[-1].frame)
                is_last = not following or abs(following[0].time - end) > 1e-6
                stored = np.ascontiguousarray(self._samples(run).T)
                samples = resampler.resample_chunk(stored, last=is_last).T
                yield Piece(position, samples)
                position += samples.shape[1]
                if is_last:
                    resampler = None

    def _samples(self, run: list[_Timed]) -> np.ndarray:
        samples = as_float(samples_of([timed.frame for timed in run]))
        if self._is_raw_float:
            check_scale(samples, self._file.name)
        return samples


def samples_of(frames: Sequence[av.AudioFrame]) -> np.ndarray:
    """Frames of one form as `[channels, n]`, in their own type. Joining their bytes is fastest."""
    sample_format, channels = frames[0].format, frames[0].layout.nb_channels
    dtype = np.dtype(_DTYPES[sample_format.packed.name])
    width = dtype.itemsize * (1 if sample_format.is_planar else channels)
    by_frame = [
        [memoryview(plane)[: frame.samples * width] for plane in frame.planes] for frame in frames
    ]
    data = b"".join(itertools.chain.from_iterable(zip(*by_frame, strict=True)))
    flat = np.frombuffer(data, dtype)
    return flat.reshape(channels, -1) if sample_format.is_planar else flat.reshape(-1, channels).T


def _seconds(frame: av.AudioFrame) -> float:
    return frame.samples / frame.sample_rate


def _form(frame: av.AudioFrame) -> tuple[int, int, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.format.name


def _placed(frames: Iterator[_Timed]) -> Iterator[_Timed]:
    """Each frame follows on from the last, unless the timestamps have jumped for good."""
    ahead: collections.deque[_Timed] = collections.deque()
    shift = 0.0  # what restarts of the clock have added
    anchor, count, rate = None, 0, 1  # Counting samples from an anchor keeps rounding out.

    def is_jump(time: float) -> bool:
        """Whether the frames to come all stay off the line that goes on from `time`."""
        for index in itertools.count():
            if index == len(ahead):
                ahead.extend(itertools.islice(frames, 1))
            if index == len(ahead) or (index > 1 and time > due + PROOF_SECONDS):
                break
            if abs(ahead[index].time + shift - time) <= JITTER_SECONDS:
                return False
            time += _seconds(ahead[index].frame)
        return True

    while timed := ahead.popleft() if ahead else next(frames, None):
        stamp, frame = timed.time + shift, timed.frame
        due = stamp if anchor is None else anchor + count / rate
        if anchor is None or frame.sample_rate != rate:
            anchor, count, rate = due, 0, frame.sample_rate
        if abs(stamp - due) > JITTER_SECONDS and is_jump(due + _seconds(frame)):
            if stamp < due - RESTART_SECONDS:
                shift += due - stamp
            else:
                anchor, count, due = stamp, 0, stamp
        yield _Timed(due, frame)
        count += frame.samples


def _runs(frames: Iterator[_Timed], wanted: float) -> Iterator[list[_Timed]]:
    """Frames of one form that follow on from each other, without those before `wanted`."""
    run: list[_Timed] = []
    form, end, count = None, 0.0, 0
    for timed in frames:
        frame = timed.frame
        follows_on = abs(timed.time - end) < 1e-6
        end = timed.time + _seconds(frame)
        if end < wanted:
            continue
        previous_form, form = form, _form(frame)
        if run and (form != previous_form or not follows_on or count >= _PIECE_SAMPLES):
            yield run
            run, count = [], 0
        run.append(timed)
        count += frame.samples
    if run:
        yield run
