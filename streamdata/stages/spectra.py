"""Spectra of sound, with a row for each hop."""

import functools
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat

from streamdata import rng
from streamdata.batch.arrays import Array, all_beside, beside, constant, counting, library_of
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField, FieldSpec, rows_of
from streamdata.batch.requests import Margin
from streamdata.batch.serving import repeat_rows
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages import filter_banks
from streamdata.stages.arguments import AnyCase, Count, Positive, Span, in_seconds, listed
from streamdata.stages.base import FieldStage
from streamdata.stages.channels import require_sound
from streamdata.stages.filter_banks import STYLES, FilterBank, Scale, Style, Taper
from streamdata.stages.selection import Selection
from streamdata.stages.sound import frames_with_sound, looped

# Half a window and half a hop before; a window and more than a hop after.
_MARGIN = Margin(before=0.02, after=0.04)
_WHISPER_RATE, _LOWEST_RATE = 16_000, 1000
_LOWEST_RATE_FOR_SAMPLES = 8000  # A margin is in seconds, whatever the rate turns out to be.
_NOISE_SAMPLES = 1 << 19
_SPEC = FieldSpec(("bin",), "rate", says_lengths=True)
_CEPSTRA, _LIFTER = 13, 22


class _Stretches(NamedTuple):
    """What is made of each chunk's sound. Places count from its first sample."""

    starts: Array  # of its sound
    stops: Array
    ends: Array  # Silence follows up to here.
    origins: Array  # where its first hop begins
    counts: Array  # of its rows
    whole_hops: Array


@dataclass(frozen=True)
class _Spectrum(FieldStage):
    """Row i of a chunk is a row of its whole sample, so the rows of its chunks join up."""

    @property
    @abstractmethod
    def columns(self) -> int: ...

    @abstractmethod
    def bank(self, rate: int) -> FilterBank:
        """Raises a `ValueError` that says why, if the rate won't do."""

    @abstractmethod
    def finish(self, energies: Array, peak: Array, out: Array) -> None:
        """Write the rows. It may change `energies`.

        If it uses the whole chunk, `peak` is the greatest of those in each chunk's whole hops.
        """

    def margins(self) -> Mapping[str, Margin]:
        return dict.fromkeys(listed(self.field), _MARGIN)

    @property
    def noise_level(self) -> float:
        return 0

    def chances(self, batch: Batch) -> np.ndarray:
        """One for each chunk's dither."""
        return np.zeros(len(batch.chunks))

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        chunks, (banks, row_rate) = batch.chunks, self._banks(key, field, batch)
        assert field.rate is not None
        hops = np.array([bank.hop for bank in banks])
        # Where the chunk's first hop begins, counted from its first sample.
        shifts = chunks.row_at(chunks.start, row_rate) * hops
        shifts -= chunks.row_at(chunks.start, field.rate)
        lengths = chunks.rows_in(frames_with_sound(field, batch), row_rate)
        (before, after), sizes = field.reach(), field.lengths
        stretches = _Stretches(
            -before, sizes + after, sizes + after, shifts, lengths, sizes // hops
        )
        out = self._spectra(field, batch, banks, stretches, int(lengths.max()))
        return BatchField(rows_of(out), _SPEC, lengths, row_rate)

    def _spectra(
        self, field: BatchField, batch: Batch, banks: list[FilterBank], each: _Stretches, width: int
    ) -> Array:
        """`[B, width, columns]`, of which each chunk has its `counts`."""
        noise_starts = (self.chances(batch) * _NOISE_SAMPLES).astype(np.int64)
        if isinstance(field.rows, TensorRows):
            return self._on_device(field.rows, banks, each, width, noise_starts)
        out = batch.allocate((len(banks), width, self.columns), np.float32)
        for at, (start, stop, end, origin, count, hops) in enumerate(np.transpose(each).tolist()):
            if not count:
                continue
            sound = field.rows.read(at, start, stop)
            if self.noise_level:
                noise = looped(_noise(), noise_starts[at] + start, len(sound)) * self.noise_level
                sound = np.add(noise, sound, out=noise)
            sound = np.pad(sound, (0, end - stop)) if end > stop else sound
            energies = _energies(banks[at], sound, origin - start, count)
            peak = float(energies[: max(hops, 1)].max()) if self.uses_whole_chunk else 0.0
            self.finish(energies, peak, out[at, :count])
        return out

    def _on_device(
        self,
        rows: TensorRows,
        banks: list[FilterBank],
        each: _Stretches,
        width: int,
        noise_starts: np.ndarray,
    ) -> Array:
        """All chunks of one rate at once."""
        sound = rows.window(-rows.origin, max(rows.tensor.shape[1], 1)).tensor.float()
        out = sound.new_empty((len(banks), width, self.columns))
        if not width:
            return out
        if self.noise_level:
            places = (beside(sound, noise_starts[:, None]) + rows.places()) % _NOISE_SAMPLES
            sound = sound + constant(sound, _noise(), _noise)[places] * self.noise_level
        sound = sound.masked_fill(rows.outside(each.starts, each.stops), 0)
        for bank in dict.fromkeys(banks):
            chosen = np.flatnonzero([one is bank for one in banks])
            chosen, own = all_beside(sound, chosen, np.array(each)[:, chosen, None])
            own = _Stretches(*own)
            energies = _energies_on_device(bank, sound[chosen], rows.origin, own, width)
            peak, made = 0.0, sound.new_empty((len(chosen), width, self.columns))
            if self.uses_whole_chunk:
                late = counting(sound, width) >= own.whole_hops.minimum(own.counts).clamp(min=1)
                peak = energies.masked_fill(late[..., None], 0).amax((1, 2), keepdim=True)
            self.finish(energies, peak, made)
            out.index_copy_(0, chosen, made)
        return out

    def _banks(
        self, key: str, field: BatchField, batch: Batch
    ) -> tuple[list[FilterBank], np.ndarray]:
        """For each chunk: its filter bank, and its rows a second."""
        require_sound(key, field)
        if field.shape:
            raise ConfigError(f"{key!r} has several channels. Put Mono({key!r}) before it.")
        assert field.rate is not None
        rates = np.where(field.lengths > 0, field.rate, _WHISPER_RATE).astype(np.int64)
        banks = []
        for at, rate in enumerate(rates.tolist()):
            try:
                if rate < _LOWEST_RATE:
                    raise ValueError(f"it needs at least {_LOWEST_RATE} Hz")
                banks.append(self.bank(rate))
            except ValueError as error:
                raise ConfigError(
                    f"{key!r} of sample {batch.chunks.sample_id(at)!r} is at {rate} Hz, but "
                    f"{error}. Change its arguments, or the rate, as with sample_rate="
                    f"{{{key!r}: {_WHISPER_RATE}}} in the config."
                ) from None
        return banks, rates / [bank.hop for bank in banks]


def _energies(bank: FilterBank, sound: np.ndarray, origin: int, count: int) -> np.ndarray:
    """Of `count` hops, the first of which begins at `origin`."""
    sound, start = np.asarray(sound, np.float32), origin - bank.lead
    stop = start + (count - 1) * bank.hop + len(bank.window)
    if not bank.removes_dc:
        signal = _stretch(bank, _emphasised(bank, sound), start, stop)
        return bank.energies(signal, signal, count)
    raw = _stretch(bank, sound, start, stop)  # Kaldi treats each frame by itself.
    return bank.energies(_emphasised(bank, raw), raw, count)


def _energies_on_device(
    bank: FilterBank, sound: Array, origin: int, each: _Stretches, count: int
) -> Array:
    """As `_energies`. Chunks start at `origin` of `sound`, which is zero outside each's own."""
    size, skipped = (count - 1) * bank.hop + len(bank.window), int(bank.extension == "reflect")
    places = each.origins - bank.lead + counting(sound, size)
    early, late = (each.starts - places).clamp_(min=0), (places - each.ends + 1).clamp_(min=0)
    reach = (each.ends - each.starts - skipped).clamp(0, len(bank.window))
    silent = early + late > reach * (bank.extension != "constant")
    places += (2 * early - 1 + skipped).clamp_(min=0) - (2 * late - 1 + skipped).clamp_(min=0)
    silent |= places >= each.stops
    places = (places + origin).clamp_(0, sound.shape[1] - 1)
    if not bank.removes_dc:
        signal = _emphasised(bank, sound).gather(1, places).masked_fill_(silent, 0)
        return bank.energies(signal, signal, count)
    raw = sound.gather(1, places).masked_fill_(silent, 0)
    return bank.energies(_emphasised(bank, raw), raw, count)


def _emphasised(bank: FilterBank, sound: Array) -> Array:
    if not bank.preemphasis:
        return sound
    xp = library_of(sound)
    signal = xp.empty_like(sound)
    xp.multiply(sound[..., :-1], -bank.preemphasis, out=signal[..., 1:])
    signal[..., :1] = 0
    signal += sound
    return signal


@functools.cache
def _noise() -> np.ndarray:
    """Normal, by Box and Muller. A stretch of it costs far less than new draws would."""
    radii, angles = rng.uniform(np.arange(_NOISE_SAMPLES, dtype=np.uint64), "dither", 2)[:2]
    return (np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * angles)).astype(np.float32)


def _stretch(bank: FilterBank, sound: Array, start: int, stop: int) -> Array:
    """`sound[start:stop]`, extended beyond its ends."""
    before, after = max(-start, 0), max(stop - len(sound), 0)
    held = sound[max(start, 0) : stop]
    if not (before or after):
        return np.ascontiguousarray(held)
    out = np.empty(stop - start, sound.dtype)
    end = before + len(held)
    out[:before], out[before:end], out[end:] = 0, held, 0
    if bank.extension != "constant" and len(held):
        skipped = int(bank.extension == "reflect")  # The end itself is not repeated.
        reach = min(len(sound) - skipped, len(bank.window))
        left, right = min(before, reach), min(len(out) - end, reach)
        out[before - left : before] = sound[np.arange(left, 0, -1) - 1 + skipped]
        out[end : end + right] = sound[len(sound) - 1 - skipped - np.arange(right)]
    return out


@dataclass(frozen=True)
class LogMel(_Spectrum):
    """Log-mel spectra `[B, rows, bins]`, with `<key>_lengths`. Row i belongs to hop i.

    The sound is extended to fill the last rows. Rows that the style's library gives too equal
    its own. Each argument from `window` on takes the style's value, unless it is given.

    Args:
        bins: The number of mel filters.
        style: `whisper` is Whisper's feature extractor, for 16 kHz; it scales each chunk by its
            loudest bin. `kaldi` is Kaldi's `compute-fbank-feats` with its defaults and no dither,
            on samples in int16 units. `lhotse` is Lhotse's default `Fbank`. `vocos` is the natural
            logarithm of torchaudio's `MelSpectrogram`, as Vocos sets it for 100 bins at 24 kHz.
        pad_to: Pad each chunk's sound with silence to this length first, as Whisper needs with
            `"30s"`. Every chunk then has as many rows, and `<key>_lengths` counts its own.
        window: In samples, or in seconds such as `"0.025s"`.
        hop: Likewise.
        fft_size: By default the window's; for `kaldi` and `lhotse`, the next power of two.
        taper: `hann`, `hamming`, `povey`, `blackman` or `rectangular`.
        band: The filters' lowest and highest frequency. A highest of 0 or less counts from half
            the rate.
        scale: `slaney` has filters of equal area. `htk` and `kaldi` have peaks of 1, and sides that
            are straight in hertz and in mels.
        power: 2 for powers, 1 for magnitudes.
        floor: The least value whose logarithm is taken.
        dither: The deviation of normal noise that is added first, in the style's units.
    """

    bins: Annotated[int, Field(ge=1, le=512)] = 80
    style: Annotated[Literal["whisper", "kaldi", "lhotse", "vocos"], AnyCase] = "whisper"
    pad_to: Span | None = None
    _: KW_ONLY
    window: Span | None = None
    hop: Span | None = None
    fft_size: Annotated[Count, Field(le=1 << 16)] | None = None
    taper: Annotated[Taper, AnyCase] | None = None
    band: tuple[FiniteFloat, FiniteFloat] | None = None
    scale: Annotated[Scale, AnyCase] | None = None
    power: Positive | None = None
    floor: Positive | None = None
    dither: Annotated[FiniteFloat, Field(ge=0)] | None = None

    @functools.cached_property
    def _style(self) -> Style:
        given = {name: getattr(self, name, None) for name in Style._fields}
        return STYLES[self.style]._replace(**{k: v for k, v in given.items() if v is not None})

    @property
    def columns(self) -> int:
        return self.bins

    @property
    def uses_whole_chunk(self) -> bool:
        return self.style == "whisper"

    def margins(self) -> Mapping[str, Margin]:
        window, hop = (
            one / _LOWEST_RATE_FOR_SAMPLES if isinstance(one, int) else float(one[:-1])
            for one in self._style[:2]
        )
        before, after = (window + hop) / 2, round(window + 1.5 * hop, 6)
        margin = Margin(max(before, _MARGIN.before), max(after, _MARGIN.after))
        return {} if self.pad_to else dict.fromkeys(listed(self.field), margin)

    def prepare(self, selection: Selection) -> None:
        if self.pad_to and selection.timeline.row_frames:
            raise ConfigError("concatenate pads whole rows, not each sample. Set pad_to to None.")
        if self.pad_to and selection.crops:
            raise ConfigError("pad_to would put its rows out of step. Set collate to 'pad'.")
        if isinstance(self.pad_to, str) and selection.longest_seconds > float(self.pad_to[:-1]):
            raise ConfigError(self._too_long(f"a chunk has {selection.longest_seconds:g} s"))

    def _too_long(self, what: str) -> str:
        return (
            f"{what}, which is more than pad_to. Leave long samples out with `where`, or name "
            "shorter stretches and their labels in `spans`."
        )

    def bank(self, rate: int) -> FilterBank:
        if self.style == "whisper" and rate != _WHISPER_RATE:
            raise ValueError(f"the style whisper needs {_WHISPER_RATE} Hz")
        if rate < _LOWEST_RATE_FOR_SAMPLES and int in map(type, self._style[:2]):
            raise ValueError(f"below {_LOWEST_RATE_FOR_SAMPLES} Hz, window and hop must be seconds")
        return filter_banks.mel(self._style, rate, self.bins)

    def chances(self, batch: Batch) -> np.ndarray:
        return batch.chunks.anew(batch.uniform()) if self.dither else super().chances(batch)

    @property
    def noise_level(self) -> float:
        return (self.dither or 0) / self._style.full_scale

    def finish(self, energies: Array, peak: Array, out: Array) -> None:
        xp, floor = library_of(energies), self._style.floor
        if self.style != "whisper":
            xp.log(xp.clip(energies, floor, None, out=energies), out=out)
            return
        # Whisper keeps 80 dB below the loudest bin, among the rows that it gives itself.
        floor = max(peak * 1e-8, floor) if isinstance(peak, float) else (peak * 1e-8).clip(floor)
        xp.log10(xp.clip(energies, floor, None, out=energies), out=out)
        out *= 0.25
        out += 1

    def apply(self, batch: Batch) -> None:
        if not self.pad_to:
            super().apply(batch)
            return
        for target, source in self.sources().items():
            padded, lengths = self._padded(source, batch.field(source), batch)
            batch.put(target, padded, replace=target == source)
            batch.put(f"{target}_lengths", lengths, replace=target == source)

    def _padded(self, key: str, field: BatchField, batch: Batch) -> tuple[BatchField, np.ndarray]:
        """Each chunk is a clip of its own here, so it needs no margins."""
        assert self.pad_to
        banks, row_rate = self._banks(key, field, batch)
        widths = np.rint(in_seconds(self.pad_to, batch.chunks.frame_rate) * row_rate).astype(int)
        sizes, zeros, width = field.lengths, 0 * field.lengths, int(widths.max())
        hops, windows = np.array([(bank.hop, len(bank.window)) for bank in banks]).T
        for at in np.flatnonzero(sizes > widths * hops)[:1]:
            sample_id = batch.chunks.sample_id(at)
            raise ConfigError(self._too_long(f"sample {sample_id!r} has {sizes[at]} samples"))
        # Rows that hold only silence are all alike, so one stands for the rest.
        counts = np.minimum(-(-(sizes + windows) // hops) + 2, widths)
        stretches = _Stretches(zeros, sizes, counts * hops, zeros, counts, counts)
        out = self._spectra(field, batch, banks, stretches, width)
        repeat_rows(out, 1, counts, "edge")
        own = batch.chunks.rows_in(frames_with_sound(field, batch), row_rate)
        padded = BatchField(rows_of(out), FieldSpec(_SPEC.axes, "none"), widths, row_rate)
        return padded, np.minimum(own, widths)


@dataclass(frozen=True)
class Mfcc(_Spectrum):
    """13 cepstra `[B, rows, 13]`, with `<key>_lengths`. Row i belongs to hop i.

    They are what `python_speech_features.mfcc` gives for the int16 samples, with its defaults.
    Silence fills the last rows.
    """

    @property
    def columns(self) -> int:
        return _CEPSTRA

    def bank(self, rate: int) -> FilterBank:
        return filter_banks.speech_features(rate)

    def finish(self, energies: Array, peak: Array, out: Array) -> None:
        xp = library_of(energies)
        energies = xp.where(energies == 0, xp.full_like(energies, np.finfo(float).eps), energies)
        out[...] = xp.einsum("...j,kj->...k", xp.log(energies), constant(out, _to_cepstra()))


@functools.cache
def _to_cepstra() -> np.ndarray:
    """`[13, 27]`: a liftered cosine transform. The first cepstrum is the whole energy instead."""
    order, place = np.arange(_CEPSTRA)[:, None], np.arange(26)
    lifter = 1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER)
    matrix = np.zeros((_CEPSTRA, 27), np.float32)
    matrix[1:, :26] = (np.sqrt(2 / 26) * np.cos(np.pi * order * (place + 0.5) / 26) * lifter)[1:]
    matrix[0, 26] = 1
    return matrix
