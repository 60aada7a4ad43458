"""Resampling and loudness."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamdata.batch.arrays import Array, copied_into
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.requests import Margin
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.format import Audio
from streamdata.format.fields import LEVELS
from streamdata.stages.arguments import Count, listed
from streamdata.stages.base import ChanceStage, FieldStage
from streamdata.stages.channels import require_sound
from streamdata.stages.selection import Selection

_TARGET_RMS, _MAX_GAIN, _MAX_PEAK = 10 ** (-25 / 20), 10.0, 0.99
FILTER_REACH = 256  # samples at the lower rate; more than half of soxr's filter


def stored_rates(selection: Selection, name: str) -> np.ndarray:
    """Of each sample's sound. Where there is none, it is 1."""
    if rate := selection.field(name, Audio).rate:
        return np.broadcast_to(rate, len(selection.index))
    return selection.reader.kept.numbers(column := f"{name}_rate", selection.index[column], 1)


def frames_with_sound(field: BatchField, batch: Batch) -> np.ndarray:
    """The model frames that each chunk's sound reaches into. A stage may have made it longer."""
    chunks = batch.chunks
    assert field.rate is not None
    frames = np.ceil((field.lengths - 0.5) / np.maximum(field.rate, 1) * chunks.frame_rate).clip(0)
    is_longer = field.lengths > chunks.rows_in(batch.length, field.rate)
    return np.where(is_longer, frames, np.minimum(frames, batch.length))


def looped(sound: Array, start: int, count: int) -> Array:
    """Rows of a sound that repeats for ever, so that it also covers a chunk's margins."""
    if 0 <= start <= len(sound) - count:
        return sound[start : start + count]
    first = start % len(sound)
    repeats = np.concatenate([sound] * -(-(first + count) // len(sound)))
    return repeats[first : first + count]


def replaced_by(new: Array, rows: Array, out: Array, start: int) -> Array:
    """The step that puts `new` in the place of a chunk's first rows."""
    first, stop = max(start, 0), min(start + len(out), len(new))
    if stop - first < len(out):
        out = copied_into(out, rows)
    if first < stop:
        out[first - start : stop - start] = new[first:stop]
    return out


def resampled(sound: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    import soxr

    return soxr.resample(sound, rate, new_rate) if len(sound) else sound


@dataclass(frozen=True)
class Resample(FieldStage):
    """Brings sound to another rate, with soxr. This is `sample_rate`.

    A sample's chunks join up without a seam.

    Args:
        rate: In hertz.
    """

    rate: Count

    def prepare(self, selection: Selection) -> Margin:
        rates = {self.rate}
        for name in selection.schema.of_kind(Audio):
            rates |= set(stored_rates(selection, name)[selection.examples_with(name)].tolist())
        reach = FILTER_REACH / min(rates) if len(rates) > 1 else 0
        return Margin(reach, reach)

    def margins(self) -> Mapping[str, Margin]:
        return dict.fromkeys(listed(self.field), self.prepared)

    @property
    def uses_whole_chunk(self) -> bool:
        """soxr works in blocks, so the last bits of a result depend on where its input ends."""
        return self.prepared is not None and any(self.prepared)

    def new_rates(self, chunks: Chunks) -> np.ndarray | int:
        return self.rate

    def apply(self, batch: Batch) -> None:
        super().apply(batch)
        for key in listed(self.field) if self.into is None else ():
            if (rate_key := f"{key}_sr" if f"{key}_sr" in batch else "sr") in batch:
                batch[rate_key] = batch[key].rate * (batch[key].lengths > 0)

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        if isinstance(field.rows, TensorRows):
            raise ConfigError("it runs only on the CPU. Put it before ToDevice.")
        assert field.rate is not None
        chunks, rate = batch.chunks, self.new_rates(batch.chunks) * (field.rate > 0)
        if not np.count_nonzero((field.rate != rate) & (field.lengths > 0)):
            return field._replace(rate=rate)
        (before, after), first = field.reach(), chunks.row_at(chunks.start, field.rate)
        arrays, origins = [], []
        each = (
            field.rate,
            rate,
            first - before,
            before,
            field.lengths + after,
            chunks.row_at(chunks.start, rate),
        )
        for at, (old_rate, new_rate, begin, lead, stop, new_first) in enumerate(
            np.array(each, int).T.tolist()
        ):
            sound = field.rows.read(at, -lead, stop)
            if old_rate != new_rate and len(sound):
                # From where both clocks tick together, so a chunk equals its part of the whole.
                early = begin % (old_rate // math.gcd(old_rate, new_rate))
                silence = np.zeros((early, *sound.shape[1:]), sound.dtype)
                sound = resampled(np.concatenate([silence, sound]), old_rate, new_rate)
                lead = new_first - (begin - early) * new_rate // old_rate
            arrays.append(sound)
            origins.append(max(lead, 0))
        rows = MemoryRows.of_arrays(arrays, np.array(origins))
        left, frames = np.maximum(rows.counts - origins, 0), frames_with_sound(field, batch)
        # Beside frames, sound is as long as they are. By itself it just ends.
        alone = np.minimum(chunks.rows_in(np.maximum(frames, batch.length), rate), left)
        lengths = np.where(chunks.framed, chunks.rows_in(frames, rate), alone)
        margins = np.array(origins), np.maximum(left - lengths, 0)
        return BatchField(rows, field.spec, lengths, rate, margins=margins)


class Levels:
    """What brings each whole sample's sound to one loudness, from the index."""

    def __init__(self, selection: Selection, name: str) -> None:
        selection.field(name, Audio)
        names = [f"{name}_{one}" for one in LEVELS]
        columns = [selection.index[column] for column in names]
        if columns[0].null_count > selection.index[f"{name}_samples"].null_count:
            raise ConfigError(
                f"this needs the levels of {name!r}, which lies in place and was not decoded. Pack "
                "it again with --in-place --scan, or leave out `normalize: loudness`."
            )
        self._mean, self._rms, self._peak = map(selection.reader.kept.numbers, names, columns)

    def terms(self, sample: int) -> tuple[float, float]:
        """The mean and the gain that `level` takes."""
        mean, rms, peak = self._mean.item(sample), self._rms.item(sample), self._peak.item(sample)
        gain = 1 if min(rms, peak) <= 1e-8 else min(_TARGET_RMS / rms, _MAX_GAIN, _MAX_PEAK / peak)
        return mean, gain


def level(mean: Array, gain: Array, rows: Array, out: Array, _: int) -> Array:
    out = copied_into(out, rows)
    out -= mean
    out *= gain
    return out


@dataclass(frozen=True)
class Loudness(ChanceStage):
    """Takes off the stored sample's mean, and brings its RMS level to -25 dB.

    The gain is at most +20 dB, and never takes the peak above 0.99. Silence is left as it is. This
    is `normalize: loudness`.
    """

    is_light = True

    def prepare(self, selection: Selection) -> dict[str, Levels]:
        return {name: Levels(selection, name) for name in listed(self.field)}

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        terms = np.array(list(map(self.prepared[key].terms, batch.chunks.samples.tolist())), float)
        return field.with_batch_step(level, *terms.T, in_place=True)
