"""SpecAugment: masks in time and in frequency, and a warp of time."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from streamdata.batch.arrays import Array, beside, copied_into, library_of, on_device
from streamdata.batch.axes import ENTRY
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.rows import RowStep
from streamdata.dtypes import to_numpy
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Count, Share, Span, in_seconds
from streamdata.stages.base import ChanceStage
from streamdata.stages.sound import replaced_by
from streamdata.stages.views import for_each_view

_Masks = Sequence[tuple[int, int]]  # where each starts and stops


def _draw(
    batch: Batch, counts: np.ndarray, longest: np.ndarray, room: np.ndarray, in_time: bool = False
) -> list[list[tuple[int, int]]]:
    """For each chunk, `counts` masks of 0 to `longest` steps, each somewhere within `room`."""
    chances = batch.uniform(2 * int(counts.max()))
    chances = batch.chunks.anew(chances) if in_time else chances
    sizes = (chances[::2] * (np.minimum(longest, room) + 1)).astype(np.int64)
    starts = (chances[1::2] * (room - sizes + 1)).astype(np.int64)
    each = zip(starts.T.tolist(), (starts + sizes).T.tolist(), counts.tolist(), strict=True)
    return [list(zip(first[:count], last[:count], strict=True)) for first, last, count in each]


@dataclass(frozen=True)
class _Mask(ChanceStage):
    _: KW_ONLY
    share: Annotated[Share, Field(gt=0)] | None = None
    fill: FiniteFloat | Literal["mean"] = 0

    @property
    def uses_whole_chunk(self) -> bool:
        return self.fill == "mean"

    def _fills(self, field: BatchField, batch: Batch) -> tuple[BatchField, list[float]]:
        """The field to go on from, and what each chunk's masks hold."""
        if self.fill != "mean":
            return field, [self.fill] * len(field.lengths)
        field = field.evaluated(batch.allocate)
        return field, [_mean(field.values(at)) for at in range(len(field.lengths))]

    def _within_share(
        self, counts: np.ndarray | float, longest: np.ndarray, room: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The fewest masks that can cover `share` of the room, and the length at which they do."""
        assert self.share
        total = self.share * room
        fewest = np.minimum(counts, np.ceil(total / np.maximum(longest, 1)))
        return fewest.astype(np.int64), np.minimum(longest, total // np.maximum(fewest, 1))


def _mean(values: Array) -> float:
    if not math.prod(values.shape):
        return 0
    if on_device(values):
        return float(values.float().nanmean().nan_to_num())
    if np.isfinite(mean := values.mean(dtype=np.promote_types(values.dtype, np.float32))):
        return float(mean)
    return _mean(values[np.isfinite(values)].astype(np.longdouble))


@dataclass(frozen=True)
class TimeMask(_Mask):
    """Fills random stretches of any clocked field.

    `longest` and `every` are seconds, such as `"0.4s"`, or model frames.

    Args:
        longest: A mask's length is drawn evenly from nothing up to this.
        every: A chunk gets one mask for each such length of it that has begun.
        count: Or it gets this many.
        share: Or its masks cover at most this share of it: it gets as few as can do that, up to
            `count`, and they are shortened to fit.
        fill: A number, or `"mean"` for that of all the chunk's values.
        prob: The chance that a chunk gets any masks.
    """

    longest: Span = "0.4s"
    every: Span = "1s"
    count: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not in_seconds(self.every, np.ones(1)).all():
            raise ConfigError("TimeMask, argument every: it must be more than 0.")

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        chunks, (field, fills) = batch.chunks, self._fills(field, batch)
        if (clock := field.rate) is not None:

            def drawn() -> list[RowStep]:
                each = zip(self._masks(batch, clock), fills, strict=True)
                return [partial(_mask_rows, masks, fill) for masks, fill in each]

            return field.with_step(for_each_view(field, drawn), in_place=True)
        if not isinstance(times := batch.get(f"{key}_times"), BatchField):
            raise ConfigError(f"{key!r} has no clock. Name a Frames, Audio or Timed field.")
        rate, timed = np.full(len(chunks), 1000.0), list[RowStep | None]()
        for at, masks in enumerate(self._masks(batch, rate)):
            start = chunks.start[at] / chunks.clock_rate[at]
            ticks = (to_numpy(times.chunk(at)) - start) * rate[at]
            covered = np.zeros(len(ticks), bool)
            for first, stop in masks:
                covered |= (ticks >= first) & (ticks < stop)
            timed.append(partial(_mask_chosen, np.flatnonzero(covered), fills[at]))
        return field.with_step(timed, in_place=True)

    def _masks(self, batch: Batch, rate: np.ndarray) -> list[list[tuple[int, int]]]:
        """By all frames of a chunk, whether or not cropping will keep them."""
        chunks = batch.chunks
        seconds = chunks.whole / chunks.frame_rate
        counts = np.ceil(seconds / in_seconds(self.every, chunks.frame_rate) - 1e-9)
        longest = np.floor(in_seconds(self.longest, chunks.frame_rate) * rate + 1e-9)
        room = chunks.rows_in(chunks.whole, rate)
        if self.share:
            counts, longest = self._within_share(self.count or np.inf, longest, room)
        elif self.count:
            counts = np.full(len(room), self.count)
        return _draw(batch, counts.astype(np.int64), longest, room, in_time=True)


def _mask_rows(masks: _Masks, fill: float, rows: Array, out: Array, start: int) -> Array:
    for first, stop in masks:
        if first < start + len(rows) and stop > max(first, start):
            rows = copied_into(out, rows)
            rows[max(first - start, 0) : stop - start] = fill
    return rows


def _mask_chosen(chosen: np.ndarray, fill: float, rows: Array, out: Array, start: int) -> Array:
    out = copied_into(out, rows)
    out[beside(out, chosen[(chosen >= start) & (chosen < start + len(out))] - start)] = fill
    return out


@dataclass(frozen=True)
class FrequencyMask(_Mask):
    """Fills random bands on the last axis, such as mel bins, for a whole chunk.

    Args:
        longest: A band's width is drawn evenly from no bins up to this many.
        count: The bands in each chunk.
        share: As in `TimeMask`, but of the bins.
        fill: As in `TimeMask`.
        prob: The chance that a chunk gets any bands.
    """

    longest: Count = 27
    count: Count = 2

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if field.spec.is_sound or not field.shape or ENTRY in field.axes:
            raise ConfigError(f"{key!r} has no bins. Put LogMel before it, and name its result.")
        bins = np.array([field.rows.shape_of(at)[-1] for at in range(len(field.lengths))])
        counts, longest = np.full(len(bins), self.count), np.full(len(bins), self.longest)
        if self.share:
            counts, longest = self._within_share(counts, longest, bins)
        field, fills = self._fills(field, batch)

        def drawn() -> list[RowStep]:
            each = zip(_draw(batch, counts, longest, bins), fills, strict=True)
            return [partial(_mask_bins, masks, fill) for masks, fill in each]

        return field.with_step(for_each_view(field, drawn), in_place=True)


def _mask_bins(masks: _Masks, fill: float, rows: Array, out: Array, _: int) -> Array:
    out = copied_into(out, rows)
    for first, stop in masks:
        out[..., first:stop] = fill
    return out


@dataclass(frozen=True)
class TimeWarp(ChanceStage):
    """Moves a random row of a spectrum, and stretches the rows on either side to fit.

    It interpolates bicubically, as Lhotse does. Other fields don't follow, so it doesn't suit
    labels for each frame.

    Args:
        farthest: The row moves by up to this, in seconds or model frames. A chunk that is not
            more than twice as long is left as it is.
        prob: The chance that a chunk is warped.
    """

    farthest: Span = "0.8s"

    @property
    def uses_whole_chunk(self) -> bool:
        return True

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        is_spectrum = len(field.shape) == 1 and field.dtype.kind == "f" and not field.spec.is_sound
        if field.rate is None or not is_spectrum:
            raise ConfigError(f"{key!r} has no bins. Put LogMel before it, and name its result.")
        reach = np.floor(in_seconds(self.farthest, batch.chunks.frame_rate) * field.rate + 1e-9)
        (place, shift), room = batch.chunks.anew(batch.uniform(2)), field.lengths - 2 * reach - 1
        old = (reach + 1 + place * room).astype(np.int64)
        new = old + (np.floor(shift * (2 * reach + 1)) - reach).astype(np.int64)
        field = field.evaluated(batch.allocate)
        steps: list[RowStep | None] = [None] * len(old)
        for at in np.flatnonzero(
            (room > 0) & (new != old) & self.applies_to(batch.chunks)
        ).tolist():
            steps[at] = partial(replaced_by, _warped(field.chunk(at), int(old[at]), int(new[at])))
        return field.with_step(steps, in_place=True)


def _warped(rows: Array, old: int, new: int) -> Array:
    xp = library_of(rows)
    rows = xp.asarray(rows, dtype=xp.float64 if rows.itemsize == 8 else xp.float32)
    out = xp.empty_like(rows)
    for source, target in [(rows[:old], out[:new]), (rows[old:], out[new:])]:
        if on_device(rows):
            resize = xp.nn.functional.interpolate
            target[...] = resize(source[None, None], target.shape, mode="bicubic")[0, 0]
        else:
            import cv2

            cv2.resize(source, target.shape[::-1], target, interpolation=cv2.INTER_CUBIC)
    return out
