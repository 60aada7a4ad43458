"""Adding other sound to a chunk's: noise from another pack, or another sample's voice."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc
from pydantic import FiniteFloat

from streamdata.batch.arrays import Array, all_beside, copied_into, leading, library_of
from streamdata.batch.batch import Batch, Needed
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import RowStep
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.format import Audio, index
from streamdata.format.where import matching
from streamdata.levels import FULL_SCALE
from streamdata.stages.arguments import (
    AnyCase,
    Level,
    Range,
    Share,
    draw_level,
    listed,
    share_in_effect,
)
from streamdata.stages.base import ChanceStage, FieldStage, Needs
from streamdata.stages.candidates import Candidates
from streamdata.stages.channels import require_sound
from streamdata.stages.selection import Selection
from streamdata.stages.sound import Levels, level, looped, resampled, stored_rates

_POWER_FLOOR = 1e-4

DrawBy = Annotated[Literal["file", "length"], AnyCase]


class Lender:
    """Lends stretches of the sound in a selection's field `name`."""

    def __init__(self, selection: Selection, name: str) -> None:
        self.selection, self._name = selection, name
        self.rows, self.rates = selection.rows(name), stored_rates(selection, name)

    def request(
        self, chunks: Chunks, samples: np.ndarray, place: np.ndarray, wanted: np.ndarray
    ) -> RowRequest:
        """For the `wanted` chunks, as much of a sample as they last, at a `place` from 0 to 1."""
        rows, seconds = self.rows[samples], chunks.whole / chunks.frame_rate
        size = np.minimum(np.ceil(seconds * self.rates[samples] - 1e-6), rows).astype(np.int64)
        first = (chunks.anew(place) * (rows - size + 1)).astype(np.int64)
        return RowRequest(self._name, samples, first, first + size * wanted, pack=self.selection)

    def sound(self, lent: Needed, at: int, own: BatchField) -> np.ndarray:
        """Chunk `at`'s stretch, as floats at the rate of its `own` sound."""
        assert own.rate is not None
        pcm, rate = lent.field.chunk(at), self.rates.item(lent.request.samples[at])
        sound = pcm.astype(np.float32)
        sound *= 1 / FULL_SCALE
        if sound.shape[1:] not in (own.shape, ()):
            sound = sound.mean(1)
        return sound if rate == own.rate[at] else resampled(sound, rate, own.rate[at])


class SoundPack(Lender):
    """Another pack, from whose sounds one is drawn for each chunk."""

    def __init__(self, own: Selection, pack: Any, where: str | None, draw_by: str) -> None:
        selection = own.open(pack, _the_sound)
        super().__init__(selection, *selection.schema)
        weights = self.rows / self.rates if draw_by == "length" else self.rows > 0
        if not weights.any():
            raise ConfigError("its pack holds no sound. Give another.")
        self._ends = np.cumsum(weights * matching(selection.index, where) if where else weights)
        if not self._ends[-1]:
            raise ConfigError(f"no sound of its pack passes where={where!r}. Change or remove it.")

    def drawn(self, chances: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._ends, chances * self._ends[-1], side="right")


def power_of(sound: np.ndarray) -> float:
    flat = sound.reshape(-1)
    return float(np.einsum("i,i", flat, flat)) / len(flat)  # No BLAS, no threads.


def powers_of(tensor: Array, gaps: Array) -> Array:
    """`power_of` each chunk on a device, without the `gaps`. It broadcasts against `tensor`."""
    total = tensor.masked_fill(gaps, 0).float().square().flatten(1).sum(1)
    return leading(total / (~gaps).expand_as(tensor).flatten(1).sum(1).clamp(min=1), tensor)


class _Mix(NamedTuple):
    """Another sound for one chunk, which is repeated to cover it."""

    sound: np.ndarray
    snr_db: float | None  # With None, it takes the place of the chunk's own.


def _mixed(
    field: BatchField, mixes: dict[int, _Mix], floor: float = 0, clips: bool = False
) -> BatchField:
    """`floor` is added to both powers."""
    if isinstance(field.rows, TensorRows):
        return field.holding(_mixed_on_device(field, field.rows, mixes, floor, clips))
    steps: list[RowStep | None] = [None] * len(field.lengths)
    for at, (sound, snr_db) in mixes.items():
        if snr_db is None:
            steps[at] = partial(_scaled, sound, 1.0)
        elif power := power_of(sound) + floor:
            ratio = (power_of(field.chunk(at)) + floor) / power / 10 ** (snr_db / 10)
            steps[at] = partial(_add, sound, math.sqrt(ratio), clips)
    return field.with_step(steps)


def _mixed_on_device(
    field: BatchField, rows: TensorRows, mixes: dict[int, _Mix], floor: float, clips: bool
) -> Array:
    if not mixes:
        return rows.tensor
    tensor, (count, width) = rows.tensor, rows.tensor.shape[:2]
    others, shares = np.zeros(tensor.shape, np.float32), np.zeros(count)
    replaced = np.zeros(count, bool)
    for at, (sound, snr_db) in mixes.items():
        others[at] = leading(looped(sound, -rows.origin, width), others[at])
        replaced[at] = snr_db is None
        if snr_db is not None and (power := power_of(sound) + floor):
            shares[at] = 1 / power / 10 ** (snr_db / 10)
    others, shares, replaced = (
        leading(one, tensor) for one in all_beside(tensor, others, shares, replaced)
    )
    powers = powers_of(tensor, rows.outside(0, field.lengths)) + floor
    summed = tensor + others * (powers * shares).sqrt()
    summed = (summed.clamp_(-1, 1) if clips else summed).where(shares > 0, tensor)
    return others.where(replaced, summed).to(tensor.dtype)


def _scaled(other: Array, gain: float, _: Array, out: Array, start: int) -> Array:
    other = looped(other, start, len(out))
    out = copied_into(out, other if other.ndim == out.ndim else other[:, None])
    out *= gain
    return out


def _add(other: Array, gain: float, clips: bool, rows: Array, out: Array, start: int) -> Array:
    out = _scaled(other, gain, rows, out, start)
    out += rows
    return np.clip(out, -1.0, 1.0, out=out) if clips else out


@dataclass(frozen=True)
class MixingStage(FieldStage):
    reads_on_host = True  # soxr brings the other sound to the chunk's rate.

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(listed(self.field)) > 1:
            name = type(self).__name__
            raise ConfigError(f"{name} takes one field. Give each field a stage of its own.")

    @property
    def uses_whole_chunk(self) -> bool:
        return True


@dataclass(frozen=True)
class AddNoise(MixingStage):
    """Adds a random stretch of another pack's sound. Nothing is clipped.

    The stretch is planned and fetched ahead, brought to the chunk's rate, and repeated if its
    sample is too short.

    Args:
        noise: A pack with an `Audio` field, or its path or URL. With None, the stage is off.
        snr_db: The power of the chunk over that of the noise: a number, a range `{low, high}`,
            or a list of choices in which None means clean.
        prob: The chance that a chunk gets noise.
        where: A filter on that pack's index, as in the config.
        draw_by: By `length`, longer samples lend more often. By `file`, all lend alike.
    """

    noise: Any = dataclasses.field(default=None, repr=False)  # A URL may hold credentials.
    snr_db: Level = Range(0.0, 20.0)  # noqa: RUF009  A tuple can't change.
    prob: Share = 1.0
    where: str | None = None
    draw_by: DrawBy = "length"

    @property
    def is_off(self) -> bool:
        return self.noise is None

    def prepare(self, selection: Selection) -> SoundPack:
        return SoundPack(selection, self.noise, self.where, self.draw_by)

    def needs(self, chunks: Chunks) -> Needs:
        pack, (whether, which, place) = self.prepared, chunks.uniform(3)
        wanted = (whether < self.prob * share_in_effect(self.snr_db)) & self.applies_to(chunks)
        return {"noise": pack.request(chunks, pack.drawn(which), place, wanted)}

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        lent, field = batch.needed()["noise"], field.evaluated(batch.allocate)
        mixes, levels = {}, draw_level(self.snr_db, batch.uniform())
        for at in np.flatnonzero(lent.field.lengths * field.lengths).tolist():
            if len(noise := self.prepared.sound(lent, at, field)):
                mixes[at] = _Mix(looped(noise, 0, field.lengths.item(at)), levels[at])
        return _mixed(field, mixes)

    def describe(self, batch: Batch) -> list[str]:
        levels, used = (
            draw_level(self.snr_db, batch.uniform()),
            batch.needed()["noise"].field.lengths,
        )
        return [f"{db:+.1f} dB" if one else "clean" for db, one in zip(levels, used, strict=True)]


def _the_sound(pack: Any) -> list[str]:
    names = pack.schema.of_kind(Audio)
    if len(names) != 1 and "audio" not in names:
        raise ConfigError(
            f"{pack.url} has {len(names)} Audio fields. Give a pack with one, or with one that is "
            "called 'audio'."
        )
    return ["audio"] if "audio" in names else names


class _Donors(NamedTuple):
    lender: Lender
    levels: Levels | None
    candidates: Candidates


@dataclass(frozen=True)
class MixDonor(ChanceStage, MixingStage):
    """Adds the sound of a *donor*, or puts it in the chunk's place. This is `augment` for sound.

    A donor is drawn as a [partner](partners.md) with `other: group` is. Its sound is repeated if it
    is too short. If all samples are of one group, nothing changes.

    Args:
        substitute_prob: The chance that a donor replaces the sound.
        mix_prob: Otherwise, the chance that a donor is added. The sum is clipped.
        snr_db: The least and the greatest level of the chunk's own sound over the donor's.
        silences: The keys that become 0 where a donor replaces the sound.
        loudness: Bring each donor to the level that `Loudness` gives.
    """

    substitute_prob: Share = 0.0
    mix_prob: Share = 0.5
    snr_db: tuple[FiniteFloat, FiniteFloat] = (-5.0, 5.0)
    silences: tuple[str, ...] = ("labels", "targets")
    loudness: bool = False

    @property
    def _share(self) -> float:
        """Of the chunks that get a donor."""
        return self.substitute_prob + (1 - self.substitute_prob) * self.mix_prob

    def prepare(self, selection: Selection) -> _Donors:
        lender = Lender(selection, name := listed(self.field)[0])
        coded = pc.dictionary_encode(index.whole(selection.index["group"]), null_encoding="encode")
        levels = Levels(selection, name) if self.loudness else None
        return _Donors(lender, levels, Candidates(lender.rows > 0, other=coded.indices.to_numpy()))

    def needs(self, chunks: Chunks) -> Needs:
        (lender, _, candidates), own = self.prepared, chunks.samples
        whether, which, place = chunks.uniform(3)
        (donors,) = candidates.drawn(own, which[None])
        wanted = (whether < self._share) & (donors >= 0) & (lender.rows[own] > 0)
        wanted &= self.applies_to(chunks)
        return {"donor": lender.request(chunks, np.where(wanted, donors, own), place, wanted)}

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        lent, (substituted, snr_db) = batch.needed()["donor"], self._draw(batch)
        mixes = {}
        for at in np.flatnonzero(lent.field.lengths * field.lengths).tolist():
            if not len(donor := self.prepared.lender.sound(lent, at, field)):
                continue
            if levels := self.prepared.levels:
                mean, gain = levels.terms(lent.request.samples[at])
                level(mean, gain, donor, donor, 0)
            donor = looped(donor, 0, field.lengths.item(at))
            mixes[at] = _Mix(donor, None if substituted[at] else snr_db[at])
        silent = substituted & (lent.field.lengths > 0)  # Another's voice makes the face silent.
        for other in batch.keys() & self.silences if silent.any() else ():
            batch[other] = batch.field(other).with_batch_step(_zeros, silent, only=silent)
        return _mixed(field, mixes, _POWER_FLOOR, clips=True)

    def _draw(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """For chunks with a donor: whether it replaces their sound, and else at what level."""
        (how, place), (low, high) = batch.uniform(2), self.snr_db
        return how * self._share < self.substitute_prob, low + place * (high - low)

    def describe(self, batch: Batch) -> list[str]:
        lent, words = batch.needed()["donor"], []
        for at, (substituted, snr_db) in enumerate(zip(*self._draw(batch), strict=True)):
            donor = batch.chunks.timeline.sample_id(lent.request.samples[at])
            mixed = (
                f"replaced by {donor}" if substituted else f"mixed with {donor} at {snr_db:+.1f} dB"
            )
            words.append(mixed if lent.field.lengths[at] else "none")
        return words


def _zeros(silent: Array, rows: Array, _: Array, __: int) -> Array:
    xp = library_of(rows)
    return xp.where(silent, xp.zeros_like(rows), rows)
