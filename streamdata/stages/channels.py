"""Stages for the channels and the level of sound."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np

from streamdata.batch.arrays import Array, beside, copied_into, leading
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages.arguments import (
    Keys,
    Level,
    Positive,
    Range,
    Share,
    check_arguments,
    draw_level,
    listed,
    share_in_effect,
)
from streamdata.stages.base import ChanceStage, FieldStage, Stage
from streamdata.stages.views import for_each_view, views_of

_SILENCE = 1e-8


def require_sound(key: str, field: BatchField) -> None:
    if not field.spec.is_sound:
        raise ConfigError(f"it needs sound, but {key!r} holds none here. Name an Audio field.")


def _mean(rows: Array, out: Array, _: int) -> Array:
    out[...] = rows[:, 0]
    for channel in range(1, rows.shape[1]):  # NumPy's own mean is slow along so short an axis.
        out += rows[:, channel]
    out /= rows.shape[1]
    return out


@dataclass(frozen=True)
class Mono(FieldStage):
    """The mean of the channels: `[B, C, N]` becomes `[B, N]`. Mono sound stays as it is."""

    is_light = True

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        return field.with_step(_mean, shape=()) if field.shape else field


@dataclass(frozen=True)
class Gain(FieldStage):
    """Makes each chunk louder or quieter. Nothing is clipped.

    Args:
        db: A number, a range `{low, high}`, or a list of choices in which None means no change.
        prob: The chance that a chunk is changed.
    """

    db: Level = Range(-6.0, 6.0)  # noqa: RUF009  A tuple can't change.
    prob: Share = 1.0

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        factors = np.array([10 ** (db / 20) for db in self._draw(batch)])
        return field.with_batch_step(_amplify, factors, only=factors != 1, in_place=True)

    def describe(self, batch: Batch) -> list[str]:
        return [f"{db:+.1f} dB" for db in self._draw(batch)]

    def _draw(self, batch: Batch) -> list[float]:
        whether, level = batch.uniform(2)
        chosen = whether < self.prob * share_in_effect(self.db)
        return (draw_level(self.db, level) * chosen).tolist()


@dataclass(frozen=True)
class PeakNormalize(ChanceStage):
    """Scales each chunk so that its loudest sample, in any channel, is `peak`. Silence stays.

    Args:
        peak: 1 is full scale.
        prob: The chance that a chunk is changed.
    """

    peak: Positive = 1.0

    @property
    def uses_whole_chunk(self) -> bool:
        return True

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_sound(key, field)
        if not field.lengths.any():
            return field
        if isinstance(rows := field.rows, TensorRows):
            peaks = rows.tensor.abs().masked_fill_(field.without_data(rows), 0).flatten(1).amax(1)
            factors = (self.peak / peaks).masked_fill_(~(peaks > _SILENCE), 1)
            return field.with_batch_step(_amplify, factors)
        field, factors = field.evaluated(batch.allocate), np.ones(len(field.lengths))
        for at in np.flatnonzero(self.applies_to(batch.chunks) * field.lengths).tolist():
            sound = field.chunk(at)
            if (peak := max(float(sound.max()), -float(sound.min()))) > _SILENCE:
                factors[at] = self.peak / peak
        return field.with_batch_step(_amplify, factors, only=factors != 1, in_place=True)


def _amplify(factor: Array, rows: Array, out: Array, _: int) -> Array:
    out = copied_into(out, rows)
    out *= factor
    return out


@dataclass(frozen=True)
class SwapChannels(Stage):
    """Reverses the order of the channels of sound, together with the speakers of its labels.

    Args:
        fields: The sound, and any fields whose rows begin with an axis of as many speakers.
        prob: The chance that a chunk is swapped.
        into: New keys for the results, one for each field.
    """

    is_light = True

    fields: Keys
    prob: Share = 0.5
    _: KW_ONLY
    into: Keys | None = None

    def __post_init__(self) -> None:
        check_arguments(self)
        if self.into is not None and len(set(listed(self.into))) != len(listed(self.fields)):
            raise ConfigError("SwapChannels: give `into` one new key for each field.")

    def sources(self) -> Mapping[str, str]:
        return dict(zip(listed(self.into or self.fields), listed(self.fields), strict=True))

    def apply(self, batch: Batch) -> None:
        fields = {key: batch.field(key) for key in listed(self.fields)}
        counts = {key: field.shape[bool(views_of(field)) :][:1] for key, field in fields.items()}
        if len(set(counts.values())) > 1 or () in counts.values():
            found = ", ".join(f"{key!r} has {n[0] if n else 'none'}" for key, n in counts.items())
            raise ConfigError(
                f"the fields need an axis with the same number of channels, but {found}. Name "
                "only sound with several channels, and labels of shape (channels, ...)."
            )
        swapped = self._draw(batch)
        for target, source in self.sources().items():
            batch.put(target, _swapped(batch[source], swapped), replace=target == source)

    def describe(self, batch: Batch) -> list[str]:
        return ["swapped" if swapped else "" for swapped in self._draw(batch)]

    def _draw(self, batch: Batch) -> list[bool]:
        return (batch.uniform() < self.prob).tolist()


def _swapped(field: BatchField, swapped: list[bool]) -> BatchField:
    """All views alike, as they share the labels."""
    if not isinstance(rows := field.rows, TensorRows):
        steps = [_reverse if one else None for one in swapped]
        return field.with_step(for_each_view(field, lambda: steps))
    axis, tensor = int(bool(views_of(field))), rows.tensor
    order = np.tile(np.arange(field.shape[axis]), (len(swapped), 1))
    for at in np.flatnonzero(swapped).tolist():
        count = rows.shape_of(at)[axis]
        order[at, :count] = np.arange(count)[::-1]
    places = leading(beside(tensor, order.reshape(len(order), *[1] * (axis + 1), -1)), tensor)
    return field.holding(tensor.gather(axis + 2, places.expand_as(tensor)))


def _reverse(rows: Array, out: Array, _: int) -> Array:
    for channel in range(rows.shape[1]):
        out[:, channel] = rows[:, -1 - channel]
    return out
