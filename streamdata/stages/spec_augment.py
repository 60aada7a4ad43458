"""SpecAugment: masks in time and in frequency, and a warp of time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from streamdata.batch.arrays import (
    Array,
    all_beside,
    beside,
    copied_into,
    counting,
    leading,
    library_of,
)
from streamdata.batch.axes import ENTRY
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.rows import RowStep
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Count, Share, Span, in_seconds
from streamdata.stages.base import ChanceStage
from streamdata.stages.sound import replaced_by
from streamdata.stages.views import for_each_view, views_of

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

    def _fills(self, field: BatchField, batch: Batch) -> tuple[BatchField, Any]:
        """The field to go on from, and what each chunk's masks hold."""
        if self.fill != "mean":
            return field, [self.fill] * len(field.lengths)
        if isinstance(rows := field.rows, TensorRows):
            gaps = field.without_data(rows) | ~rows.tensor.isfinite()
            return field, rows.tensor.float().masked_fill(gaps, np.nan).flatten(1).nanmean(
                1
            ).nan_to_num()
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
    if np.isfinite(mean := values.mean(dtype=np.promote_types(values.dtype, np.float32))):
        return float(mean)
    return _mean(values[np.isfinite(values)].astype(np.longdouble))


def _masked_on_device(
    field: BatchField, places: Array, axis: int, drawn: Callable[[], Sequence[Any]], fills: Any
) -> BatchField:
    """`places`, `[B, n]`, lie along `axis` of the tensor. `drawn` gives one view's masks."""
    assert isinstance(field.rows, TensorRows)
    tensor, torch = field.rows.tensor, library_of(places)
    views = [drawn() for _ in range(views_of(field) or 1)]
    most = max(len(masks) for each in views for masks in each)
    ends = np.zeros(
        (2, len(views), len(tensor), max(most, 1)), float if places.is_floating_point() else int
    )
    for view, each in enumerate(views):
        for at, masks in enumerate(each):
            ends[:, view, at, : len(masks)] = np.transpose(masks)
    if places.is_floating_point() and places.itemsize < 8:
        places, ends = places.float(), _rounded_up(ends)
    starts, stops = beside(places, np.sort(ends))
    places = places.expand(len(views), len(tensor), -1).contiguous()
    # A place is covered if more masks have begun there than have ended.
    covered = torch.searchsorted(starts, places, right=True) > torch.searchsorted(
        stops, places, right=True
    )
    covered = leading(covered, tensor[None]).movedim(2, axis + 1)
    covered = covered.transpose(0, 3)[0] if views_of(field) else covered[0]
    if isinstance(fills, list):
        return field.holding(tensor.masked_fill(covered, fills[0]))
    return field.holding(leading(fills, tensor).to(tensor.dtype).where(covered, tensor))


def _rounded_up(times: np.ndarray) -> np.ndarray:
    """As float32, such that any float32 is below them just if it was before."""
    near = times.astype(np.float32)
    return np.where(near < times, np.nextafter(near, np.float32(np.inf)), near)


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
            if isinstance(field.rows, TensorRows):
                masks_of = partial(self._masks, batch, clock)
                return _masked_on_device(field, field.rows.places(), 1, masks_of, fills)

            def drawn() -> list[RowStep]:
                each = zip(self._masks(batch, clock), fills, strict=True)
                return [partial(_mask_rows, masks, fill) for masks, fill in each]

            return field.with_step(for_each_view(field, drawn), in_place=True)
        if not isinstance(times := batch.get(f"{key}_times"), BatchField):
            raise ConfigError(f"{key!r} has no clock. Name a Frames, Audio or Timed field.")
        rate, timed = np.full(len(chunks), 1000.0), list[RowStep | None]()
        each, starts = self._masks(batch, rate), chunks.start / chunks.clock_rate
        if isinstance(field.rows, TensorRows) and isinstance(times.rows, TensorRows):
            seconds = [
                np.divide(own, rate[0]) + start for own, start in zip(each, starts, strict=True)
            ]
            places = times.rows.window(-field.rows.origin, field.rows.tensor.shape[1]).tensor
            return _masked_on_device(field, places, 1, lambda: seconds, fills)
        for at, masks in enumerate(each):
            ticks = (times.chunk(at) - starts[at]) * rate[at]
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
    out[chosen[(chosen >= start) & (chosen < start + len(out))] - start] = fill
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
        if isinstance(field.rows, TensorRows):
            places, masks_of = (
                counting(field.rows.tensor, field.shape[-1]),
                partial(_draw, batch, counts, longest, bins),
            )
            return _masked_on_device(field, places, len(field.shape) + 1, masks_of, fills)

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
        chosen = np.flatnonzero((room > 0) & (new != old) & self.applies_to(batch.chunks))
        if isinstance(field.rows, TensorRows):
            ends = old[chosen, None], new[chosen, None], field.lengths[chosen, None]
            return field.holding(_warped_on_device(field.rows, chosen, *ends))
        field = field.evaluated(batch.allocate)
        steps: list[RowStep | None] = [None] * len(old)
        for at in chosen.tolist():
            steps[at] = partial(replaced_by, _warped(field.chunk(at), int(old[at]), int(new[at])))
        return field.with_step(steps, in_place=True)


def _warped(rows: np.ndarray, old: int, new: int) -> np.ndarray:
    import cv2

    rows = np.asarray(rows, np.float64 if rows.itemsize == 8 else np.float32)
    out = np.empty_like(rows)
    for source, target in [(rows[:old], out[:new]), (rows[old:], out[new:])]:
        cv2.resize(source, target.shape[::-1], target, interpolation=cv2.INTER_CUBIC)
    return out


def _warped_on_device(
    rows: TensorRows, chosen: np.ndarray, old: np.ndarray, new: np.ndarray, lengths: np.ndarray
) -> Array:
    """Each new row of the chosen chunks is a weighted sum of four old ones."""
    tensor = rows.tensor
    places = np.arange(tensor.shape[1]) - rows.origin
    late, outside = places >= new, (places < 0) | (places >= lengths)
    first, count = late * old, np.where(late, lengths - old, old)
    middles = (places - late * new + 0.5) * count / np.where(late, lengths - new, new).clip(1) - 0.5
    taps = np.floor(middles) + np.arange(-1, 3)[:, None, None]
    far = np.abs(taps - middles)  # Keys's cubic, with a = -0.75
    weights = np.where(far < 1, (1.25 * far - 2.25) * far**2 + 1, 0.75 * (1 - far) * (far - 2) ** 2)
    taps = rows.origin + first + taps.astype(np.int64).clip(0, count - 1)
    chosen, taps, weights, outside = all_beside(tensor, chosen, taps, weights, outside)
    warped = (tensor[chosen[:, None], taps] * weights[..., None]).sum(0).to(tensor.dtype)
    return tensor.index_copy(0, chosen, tensor[chosen].where(outside[..., None], warped))
