"""Masks in time and in frequency. What they cover becomes 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamdata.batch.arrays import Array, beside, copied_into
from streamdata.batch.axes import ENTRY
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.rows import RowStep
from streamdata.dtypes import to_numpy
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Count, Span, in_seconds
from streamdata.stages.base import ChanceStage
from streamdata.stages.views import for_each_view

_Masks = Sequence[tuple[int, int]]  # where each starts and stops


def _draw(
    batch: Batch, counts: np.ndarray, longest: np.ndarray, room: np.ndarray
) -> list[list[tuple[int, int]]]:
    """For each chunk, `counts` masks of 0 to `longest` steps, each somewhere within `room`."""
    chances = batch.uniform(2 * int(counts.max()))
    sizes = (chances[::2] * (np.minimum(longest, room) + 1)).astype(np.int64)
    starts = (chances[1::2] * (room - sizes + 1)).astype(np.int64)
    each = zip(starts.T.tolist(), (starts + sizes).T.tolist(), counts.tolist(), strict=True)
    return [list(zip(first[:count], last[:count], strict=True)) for first, last, count in each]


@dataclass(frozen=True)
class TimeMask(ChanceStage):
    """Sets random stretches of any clocked field to 0.

    Both arguments are seconds, such as `"0.4s"`, or model frames.

    Args:
        longest: A mask's length is drawn evenly from nothing up to this.
        every: A chunk gets one mask for each such length of it that has begun.
    """

    longest: Span = "0.4s"
    every: Span = "1s"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not in_seconds(self.every, np.ones(1)).all():
            raise ConfigError("TimeMask, argument every: it must be more than 0.")

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        chunks = batch.chunks
        if (clock := field.rate) is not None:
            steps = for_each_view(
                field, lambda: [partial(_mask_rows, masks) for masks in self._masks(batch, clock)]
            )
            return field.with_step(steps, in_place=True)
        if not isinstance(times := batch.get(f"{key}_times"), BatchField):
            raise ConfigError(f"{key!r} has no clock. Name a Frames, Audio or Timed field.")
        rate, timed = np.full(len(chunks), 1000.0), list[RowStep | None]()
        for at, masks in enumerate(self._masks(batch, rate)):
            start = chunks.start[at] / chunks.clock_rate[at]
            ticks = (to_numpy(times.chunk(at)) - start) * rate[at]
            covered = np.zeros(len(ticks), bool)
            for first, stop in masks:
                covered |= (ticks >= first) & (ticks < stop)
            timed.append(partial(_mask_chosen, np.flatnonzero(covered)))
        return field.with_step(timed, in_place=True)

    def _masks(self, batch: Batch, rate: np.ndarray) -> list[list[tuple[int, int]]]:
        """By all frames of a chunk, whether or not cropping will keep them."""
        chunks = batch.chunks
        seconds = batch.length / chunks.frame_rate
        counts = np.ceil(seconds / in_seconds(self.every, chunks.frame_rate) - 1e-9)
        longest = np.floor(in_seconds(self.longest, chunks.frame_rate) * rate + 1e-9)
        return _draw(batch, counts.astype(np.int64), longest, chunks.rows_in(batch.length, rate))


def _mask_rows(masks: _Masks, rows: Array, out: Array, start: int) -> Array:
    for first, stop in masks:
        if first < start + len(rows) and stop > max(first, start):
            rows = copied_into(out, rows)
            rows[max(first - start, 0) : stop - start] = 0
    return rows


def _mask_chosen(chosen: np.ndarray, rows: Array, out: Array, start: int) -> Array:
    out = copied_into(out, rows)
    out[beside(out, chosen[(chosen >= start) & (chosen < start + len(out))] - start)] = 0
    return out


@dataclass(frozen=True)
class FrequencyMask(ChanceStage):
    """Sets random bands on the last axis, such as mel bins, to 0 for a whole chunk.

    Args:
        longest: A band's width is drawn evenly from no bins up to this many.
        count: The bands in each chunk.
    """

    longest: Count = 27
    count: Count = 2

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if field.spec.is_sound or not field.shape or ENTRY in field.axes:
            raise ConfigError(f"{key!r} has no bins. Put LogMel before it, and name its result.")
        bins = np.array([field.rows.shape_of(at)[-1] for at in range(len(field.lengths))])
        counts, longest = np.full(len(bins), self.count), np.full(len(bins), self.longest)
        steps = for_each_view(
            field, lambda: [partial(_mask_bins, one) for one in _draw(batch, counts, longest, bins)]
        )
        return field.with_step(steps, in_place=True)


def _mask_bins(masks: _Masks, rows: Array, out: Array, _: int) -> Array:
    out = copied_into(out, rows)
    for first, stop in masks:
        out[..., first:stop] = 0
    return out
