"""Mixing one sound of a batch into another."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch.arrays import Array, beside, copied_into, leading, library_of
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField, rows_of
from streamdata.batch.rows import RowStep
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Level, Share, draw_level, listed, share_in_effect
from streamdata.stages.channels import require_sound
from streamdata.stages.mixing import MixingStage, power_of, powers_of
from streamdata.stages.sound import resampled
from streamdata.stages.views import views_of


@dataclass(frozen=True)
class Add(MixingStage):
    """Adds the sound `other` of the batch, such as a [partner's](partners.md). Nothing is clipped.

    That is brought to the chunk's rate, and cut to its length. If it is shorter, it just ends.
    Several partners are all added, each at a level of its own.

    Args:
        other: A key of the batch. It stays as it is.
        snr_db: The power of the chunk over that of the other sound while it lasts: a number, a
            range `{low, high}`, or a list of choices in which None means that nothing is added. By
            default the other sound keeps its level.
        prob: The chance that it is added.
        added: A new key for just what was added, as a target for separation.
    """

    other: str
    snr_db: Level | None = None
    prob: Share = 1.0
    added: str | None = None

    def sources(self) -> Mapping[str, str]:
        return {**super().sources(), **({self.added: listed(self.field)[0]} if self.added else {})}

    def apply(self, batch: Batch) -> None:
        target, source = next(iter(self.sources().items()))
        batch.put(target, self.change(source, batch.field(source), batch), replace=target == source)

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        require_sound(self.other, other := batch.field(self.other))
        field, views = field.evaluated(batch.allocate), views_of(other)
        levels = self._levels(batch, views or 1)
        add = self._on_device if isinstance(field.rows, TensorRows) else self._by_chunk
        changed, added = add(field, other, levels)
        if self.added:
            spec = field.spec
            if views:
                spec = spec._replace(axes=(other.axes[0], *spec.axes), time_axis=spec.time_axis + 1)
            rows = rows_of(added if views else added[:, :, 0])
            batch.put(self.added, BatchField(rows, spec, field.lengths, field.rate), replace=False)
        return changed

    def _by_chunk(
        self, field: BatchField, other: BatchField, levels: np.ndarray
    ) -> tuple[BatchField, Array]:
        """The new field; and what was added, as `[B, rows, views, ...]`."""
        shape = len(field.lengths), greatest(field.lengths), len(levels), *field.shape
        added, steps = np.zeros(shape, field.dtype), list[RowStep | None]()
        for at, length in enumerate(field.lengths.tolist()):
            is_wanted = length and other.lengths[at] and (levels[:, at] < np.inf).any()
            for view, (first, sound) in enumerate(_sounds(other, field, at) if is_wanted else ()):
                if len(sound) and (power := power_of(sound)):
                    ratio = 1 if self.snr_db is None else power_of(field.chunk(at)) / power
                    gain = math.sqrt(ratio / 10 ** (levels[view, at] / 10))
                    added[at, first : first + len(sound), view] = sound * gain
            steps.append(partial(_plus, added[at, :length].sum(1)) if is_wanted else None)
        return field.with_step(steps), added

    def _on_device(
        self, field: BatchField, other: BatchField, levels: np.ndarray
    ) -> tuple[BatchField, Array]:
        """As `_by_chunk`."""
        own, rows, width = field.rows, other.rows, greatest(field.lengths)
        assert isinstance(own, TensorRows) and isinstance(rows, TensorRows)
        if np.any((field.rate != other.rate) & (field.lengths * other.lengths > 0)):
            raise ConfigError(
                f"{self.other!r} has another rate, and only the CPU can resample it. Give both one "
                "rate with `sample_rate`, or put this stage before ToDevice."
            )
        rows, views = rows.window(0, width), []
        gaps = other._replace(lengths=np.minimum(other.lengths, field.lengths)).without_data(rows)
        gaps, own_powers = (
            gaps.expand_as(rows.tensor),
            powers_of(own.tensor, own.outside(0, field.lengths)),
        )
        for view, shares in enumerate(beside(own.tensor, 10 ** (-levels / 10))):
            sound, its_gaps = (
                one[:, :, view] if views_of(other) else one for one in (rows.tensor, gaps)
            )
            if sound.shape[2:] not in (field.shape, ()):
                sound, its_gaps = sound.mean(2), its_gaps[:, :, 0]
            sound, its_gaps = leading(sound, own.tensor), leading(its_gaps, own.tensor)
            powers = powers_of(sound, its_gaps)
            ratios = leading(shares, sound) * (1 if self.snr_db is None else own_powers / powers)
            scaled = (sound * ratios.sqrt()).masked_fill_(its_gaps | (powers == 0), 0)
            views.append(scaled.expand(-1, -1, *field.shape))
        added = library_of(own.tensor).stack(views, 2).to(own.tensor.dtype)
        total = TensorRows(added.sum(2)).window(-own.origin, own.tensor.shape[1])
        return field.holding(own.tensor + total.tensor), added

    def _levels(self, batch: Batch, count: int) -> np.ndarray:
        """`[count, B]` in dB: infinite where nothing is added."""
        whether, chances = batch.uniform(2 * count).reshape(count, 2, -1).swapaxes(0, 1)
        level = (0.0,) if self.snr_db is None else self.snr_db
        is_added = whether < self.prob * share_in_effect(level)
        return np.where(is_added, draw_level(level, chances), np.inf)

    def describe(self, batch: Batch) -> list[str]:
        levels = self._levels(batch, views_of(batch.field(self.other)) or 1).T.tolist()
        words = "as it is" if self.snr_db is None else "{:+.1f} dB"
        return [", ".join(words.format(db) for db in own if db < math.inf) for own in levels]


def _sounds(other: BatchField, own: BatchField, at: int) -> list[tuple[int, Array]]:
    """Where each view of chunk `at` begins, and its sound at the rate of the chunk's `own`."""
    assert own.rate is not None and other.rate is not None
    rate, new_rate, length = other.rate.item(at), own.rate.item(at), own.lengths.item(at)
    count = min(other.lengths.item(at), math.ceil(length * rate / new_rate))
    rows, found = other.rows.read(at, 0, count), []
    valid = np.ones(count, bool) if other.valid is None else other.valid.read(at, 0, count)
    for view in range(views_of(other) or 1):
        sound = rows[:, view] if views_of(other) else rows
        held = valid[:, view] if valid.ndim > 1 else valid
        first = int(held.argmax())
        sound = sound[first : first + np.count_nonzero(held)]
        if sound.shape[1:] not in (own.shape, ()):
            sound = sound.mean(1)
        if rate != new_rate:
            sound, first = (resampled(sound, rate, new_rate), round(first * new_rate / rate))
        sound = sound[: max(length - first, 0)]
        found.append((first, sound if sound.ndim > len(own.shape) else sound[:, None]))
    return found


def _plus(added: Array, rows: Array, out: Array, start: int) -> Array:
    out, first = copied_into(out, rows), max(start, 0)
    if (stop := min(start + len(out), len(added))) > first:
        out[first - start : stop - start] += added[first:stop]
    return out
