"""Sound from a media file or a `.npy`, addressed by time, with what is amiss in it."""

import collections
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import soxr

from streamdata.codecs.sound.groups import mixed
from streamdata.errors import Concern, SampleError
from streamdata.format.values import RATES
from streamdata.levels import FULL_SCALE, MUCH_CLIPPED, as_float, check_scale
from streamdata.media import MediaFile, SoundReader
from streamdata.media.sound import MAX_VALUES, Piece
from streamdata.sources.readers.arrays import read_npy
from streamdata.sources.readers.media_files import is_npy, open_media
from streamdata.sources.readers.paths import SourcePath

_KEPT_SECONDS = 120  # Tracks are read roughly in order of time, and going back means starting anew.
_MAX_CHANNELS = 32
_BURIED = 0.3  # of the loudest channel's level. Speech in one of two channels keeps 0.5.


class SoundExcerpt(NamedTuple):
    """float32 sound in -1..1 or a `CodedFile`, and what is amiss in it, as (kind, particulars)."""

    samples: Any
    faults: list[tuple[str, str]]

    def concerns(self, sample_id: str) -> list[Concern]:
        return [Concern(kind, f"{sample_id!r}, {details}") for kind, details in self.faults]


class Listener:
    """Hears sound a piece at a time, and says what is amiss in it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.energy = self.loudest_energy = self.peak = 0.0
        self._values = self._clipped = 0

    def hear(self, channels: np.ndarray, served: np.ndarray) -> None:
        energy, loudest = _energies(channels, served)
        self.energy, self.loudest_energy = self.energy + energy, self.loudest_energy + loudest
        self.hear_served(served)

    def hear_served(self, served: np.ndarray) -> None:
        peak = max(served.max(initial=0), -served.min(initial=0))
        if not math.isfinite(peak):
            raise SampleError(f"{self._name} has NaN or infinite values. Replace them.")
        self.peak, self._values = max(self.peak, peak), self._values + served.size
        self._clipped += int(np.count_nonzero(abs(served) > 1)) if peak > 1 else 0

    def faults(self, seconds: float, found: float) -> list[tuple[str, str]]:
        """Of so many `seconds`, the file had `found`."""
        faults, padded = [], seconds - found
        # A tenth of the track, or a second. Sound that is one frame short is normal.
        if padded > min(max(seconds / 10, 0.11), 1.0):
            details = f"where {self._name} lacks {padded:.2f} of {seconds:.2f} s"
            faults.append(("much of the sound is missing, and silence fills in", details))
        level = math.sqrt(self.energy / self.loudest_energy) if self.loudest_energy > 0 else 1.0
        if level < _BURIED:
            details = f"where it keeps {level:.0%} of the loudest channel of {self._name}"
            faults.append(("the mean of the channels cancels or buries the sound", details))
        elif 0 < self.peak * FULL_SCALE < 1:
            details = f"where {self._name} reaches only {self.peak:.1e} of full scale"
            faults.append(("the sound is too faint for 16 bits, and becomes silence", details))
        if self._clipped > MUCH_CLIPPED * self._values:
            details = f"in {self._clipped:,} of {self._values:,} values from {self._name}"
            faults.append(("the sound is beyond full scale, and is clipped", details))
        return faults


def _energies(channels: np.ndarray, served: np.ndarray) -> tuple[float, float]:
    """Of the channels' mean and of the loudest, which tell how much the mean lost."""
    if len(channels) == 1 or served.ndim > 1:
        return 0.0, 0.0
    loudest = np.einsum("cn,cn->c", channels, channels).max()
    return float(np.einsum("n,n", served, served)), float(loudest)


class _Mixed(NamedTuple):
    """A piece as it is served, and its `_energies`."""

    position: int
    rows: np.ndarray
    energy: float
    loudest_energy: float

    @property
    def stop(self) -> int:
        return self.position + len(self.rows)

    @classmethod
    def of(cls, piece: Piece, shape: tuple[int, ...]) -> "_Mixed":
        channels = np.ascontiguousarray(piece.samples)
        if shape and len(channels) != shape[0]:  # A broadcast may change its channels midway.
            channels = channels.mean(axis=0, keepdims=True)
        rows = mixed(channels, shape)
        return cls(piece.position, rows, *_energies(channels, rows))


class Sound:
    """The mean of `channels`, or of all; or each of them, in rows of this `shape`.

    16-bit sound that is neither mixed nor resampled comes through exactly.
    """

    def __init__(
        self,
        reader: "SoundReader | _ArrayReader",
        name: str,
        channels: Sequence[int] | None = None,
        shape: tuple[int, ...] = (),
    ) -> None:
        self._reader, self._name, self._channels = reader, name, channels
        self.rate, self.channels, self._shape = reader.rate, reader.channels, shape
        self.start = reader.start  # of the first sample, on the file's clock
        self.duration = reader.duration  # according to the header
        self.has_video = reader.has_video
        self._pieces: Iterator[Piece] | None = None
        self._kept: collections.deque[_Mixed] = collections.deque()
        self._kept_from = 0  # Nothing from this sample on has been skipped or let go.

    @property
    def end(self) -> float:
        """When the sound ends on the file's clock. Infinity until reading has got there."""
        return self._reader.end

    def ends_by(self, start: float, time: float) -> bool:
        """Whether `end` is known and no later than `time`. What it reads from `start` is kept."""
        first = (math.floor(start) - 1) * self.rate  # as far back as a resampler looks
        self._parts(first, math.ceil(min(time * self.rate, first + MAX_VALUES)) + 1)
        return self.end <= time and self.end < math.inf

    def check_end(self) -> None:
        """Once `end` is known: raise a SampleError if the sound ends because the file is cut."""
        self._reader.check_end()

    def whole(self, rate: int) -> SoundExcerpt:
        """All from the first sample to the last."""
        first = round(self.start * self.rate)
        parts = self._parts(first, first + MAX_VALUES)
        if self.end == math.inf or (parts and parts[-1].stop > first + MAX_VALUES):
            raise SampleError(f"{self._name} has over {MAX_VALUES:,} samples of sound. Split it.")
        self._reader.check_end()
        stop = parts[-1].stop if parts else first
        samples = _resample(self._joined(parts, first, stop), self.rate, rate)
        return self._excerpt(samples, parts, first, stop)

    def span(self, start: float, count: int, rate: int) -> SoundExcerpt:
        """`count` samples from `start` seconds on the file's clock. Silence fills what it lacks."""
        at = round(start * rate)
        first, stop = round(at * self.rate / rate), round((at + count) * self.rate / rate)
        if rate == self.rate:
            parts = self._parts(first, stop)
            samples = self._joined(parts, first, stop)
        else:
            # Both rates have a sample on every whole second, and the filter needs a margin.
            begin, end = math.floor(at / rate - 0.05), math.ceil((at + count) / rate + 0.05)
            parts = self._parts(begin * self.rate, end * self.rate)
            native = self._joined(parts, begin * self.rate, end * self.rate)
            samples = _resample(native, self.rate, rate)[at - begin * rate :][:count]
        if stop / self.rate > self.end:
            self._reader.check_end()
        return self._excerpt(samples, parts, first, stop)

    def _parts(self, first: int, stop: int) -> list[_Mixed]:
        """The pieces that hold any of these samples."""
        kept, margin = self._kept, _KEPT_SECONDS * self.rate
        can_seek = self._reader.can_seek
        is_worth_a_seek = can_seek and bool(kept) and first > kept[-1].stop + margin
        if self._pieces is None or first < self._kept_from or is_worth_a_seek:
            self._kept_from = first if can_seek else first - margin
            self._pieces = self._reader.pieces(self._kept_from)
            kept.clear()
        self._kept_from = max(self._kept_from, first - margin)
        while True:
            while len(kept) > 1 and kept[0].stop <= self._kept_from:
                kept.popleft()
            if (kept and kept[-1].stop >= stop) or (piece := next(self._pieces, None)) is None:
                return [part for part in kept if part.stop > first and part.position < stop]
            kept.append(_Mixed.of(self._chosen_channels(piece), self._shape))

    def _chosen_channels(self, piece: Piece) -> Piece:
        if self._channels is None:
            return piece
        if max(self._channels) >= len(piece.samples):
            self._pieces = None  # The next request starts anew, and so fails alike.
            raise SampleError(
                f"{self._name} has {len(piece.samples)} channels, so none numbered "
                f"{max(self._channels)}. Correct the manifest."
            )
        return piece._replace(samples=piece.samples[list(self._channels)])

    def _excerpt(
        self, samples: np.ndarray, parts: list[_Mixed], first: int, stop: int
    ) -> SoundExcerpt:
        """Judge `samples`, which stand for `first..stop` of the file's own."""
        parts = [part for part in parts if part.stop > first and part.position < stop]
        found = sum(min(part.stop, stop) - max(part.position, first) for part in parts)
        listener = Listener(self._name)
        listener.energy = sum(part.energy for part in parts)
        listener.loudest_energy = sum(part.loudest_energy for part in parts)
        listener.hear_served(samples)
        faults = listener.faults((stop - first) / self.rate, found / self.rate)
        return SoundExcerpt(samples.clip(-1, 1) if listener.peak > 1 else samples, faults)

    def _joined(self, parts: list[_Mixed], first: int, stop: int) -> np.ndarray:
        sound = np.zeros((stop - first, *self._shape), np.float32)
        for position, rows, *_ in parts:
            begin, end = max(position, first), min(position + len(rows), stop)
            sound[begin - first : end - first] = rows[begin - position : end - position]
        return sound


def sound_of(
    file: MediaFile, channels: Sequence[int] | None = None, shape: tuple[int, ...] = ()
) -> Sound:
    reader = SoundReader(file)
    if reader.rate > 8 * RATES[-1]:
        raise file.damaged("audio", f"its sample rate is {reader.rate:,} Hz")
    return Sound(reader, file.name, channels, shape)


@contextlib.contextmanager
def open_sound(place: SourcePath, *, npy_rate: int = 0) -> Iterator[Sound]:
    with open_media(place) as file:
        yield array_sound(place, npy_rate) if is_npy(file) else sound_of(file)


def array_sound(place: SourcePath, rate: int) -> Sound:
    return Sound(_ArrayReader(place, rate), str(place))


def _resample(sound: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return sound if rate == new_rate else soxr.resample(sound, rate, new_rate)


class _ArrayReader:
    """A `.npy`, read as a SoundReader reads a media file."""

    start, can_seek, has_video = 0.0, True, False

    def __init__(self, place: SourcePath, rate: int) -> None:
        if not rate:
            raise SampleError(f"{place} holds no sample rate. Save it as WAV.")
        array = read_npy(place)
        planes = array[None] if array.ndim == 1 else array
        if planes.ndim != 2 or not 0 < min(planes.shape) <= _MAX_CHANNELS or array.dtype == bool:
            raise SampleError(
                f"{place} is {array.dtype} of shape {array.shape}. Sound is [N], [C, N] or [N, C]."
            )
        if array.dtype.kind == "f":
            check_scale(array, str(place))
        elif array.itemsize == 8:
            raise SampleError(
                f"{place} is {array.dtype}, whose scale is unknown. Save it as int16."
            )
        self._planes = planes if len(planes) <= planes.shape[1] else planes.T
        self.rate, self.channels = rate, len(self._planes)
        self.duration = self.end = self._planes.shape[1] / rate

    def pieces(self, first: int) -> Iterator[Piece]:
        for position in range(max(first, 0), self._planes.shape[1], self.rate):
            yield Piece(position, as_float(self._planes[:, position : position + self.rate]))

    def check_end(self) -> None:
        """A truncated array was refused when it was read."""
