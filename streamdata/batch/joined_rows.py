"""The end of a batch under `concatenate`: each chunk is copied to its seat in a row.

All stages have run by now, on each chunk by itself.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdata.array_tools import greatest, ranks_within
from streamdata.batch.arrays import Array, all_beside, counting
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.rows import Allocate, Slots
from streamdata.batch.seats import seats
from streamdata.batch.serving import Arrays, clear, described_by, repeat_rows
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.format import Array as Unclocked
from streamdata.format import Schema

_BESIDE_TIMED = ("valid", "times", "intervals", "scored")
_ROUNDING = 2  # By so many rows a chunk may outlast its seat: one for its start, one for its end.


class _Places(NamedTuple):
    """Where each chunk's rows of one field begin in their row, and how many there are."""

    offsets: np.ndarray
    lengths: np.ndarray
    width: int


class JoinedRows:
    """A batch's fields with their places. Making it raises if they can't be joined."""

    def __init__(self, batch: Batch, schema: Schema) -> None:
        self._batch, timeline = batch, batch.chunks.timeline
        self._seats = seats(batch.length, timeline.row_frames, timeline.gap)
        self._frames = _Places(
            self._seats.offsets, batch.length, timeline.padded(timeline.row_frames)
        )
        self._fields = {key: one for key, one in batch.items() if isinstance(one, BatchField)}
        self._whole = [  # Arrays of one size get an axis for a row's samples.
            key
            for key, kind in schema.items()
            if isinstance(kind, Unclocked) and kind.shape[0] and key in self._fields
            if self._fields[key].spec.clock == "none"
        ]
        self._places = {key: self._places_of(key, field) for key, field in self._fields.items()}
        for key in batch.keys() & {
            "segment",
            "position",
            *map("{}_segment".format, self._listed()),
        }:
            raise ConfigError(
                f"concatenate adds the key {key!r}, which the batch has already. Leave that one "
                "out with `exclude`, or give it another name."
            )
        if any(map(self._is_clock, self._fields)):
            _common(batch.chunks.frame_rate, "Timed rows", "Set fps")

    def serve(
        self, masks: Sequence[str], timers: Mapping[str, str], repeats: Mapping[str, str]
    ) -> Arrays:
        """The batch as arrays, as from `serving.serve`."""
        batch, rows, arrays = self._batch, self._seats.rows, Arrays()
        unscored = batch.damaged | batch.chunks.filler
        plain = {key: value for key, value in batch.items() if key not in self._fields}
        for key in plain.keys() & masks:
            plain[key] = plain[key] & ~unscored
        for key, field in self._fields.items():
            offsets, lengths, _ = places = self._places[key]
            field = self._on_row_clock(key) if self._is_clock(key) else field
            arrays[key] = array = self._joined(field, places)
            ends = np.maximum.reduceat((offsets + lengths) * (lengths > 0), self._seats.firsts)
            if key in self._whole:
                arrays[key] = array.reshape(len(array), -1, greatest(lengths), *field.shape)
            elif key in repeats:
                repeat_rows(array, field.time_axis, ends, repeats[key])
            if key in masks and unscored.any():
                clear(array, self._spread(unscored.repeat(lengths), places, 0) > 0)
            plain |= described_by(key, field)
            if plain.pop(f"{key}_lengths", None) is not None:
                arrays[f"{key}_lengths"] = ends
            for name in plain.keys() & {"sr", f"{key}_sr"} if field.spec.is_sound else ():
                arrays[name] = np.maximum.reduceat(plain.pop(name), self._seats.firsts)
            batch.stopwatch.lap(timers.get(key, "seconds_meta"))
        arrays["segment"] = self._segments(self._frames)
        arrays["position"] = self._spread(ranks_within(batch.length), self._frames, 0)
        arrays |= {f"{key}_segment": self._segments(self._places[key]) for key in self._listed()}
        edges = [*self._seats.firsts.tolist(), len(rows)]
        for key, value in plain.items():
            values = value.tolist() if getattr(value, "ndim", 0) == 1 else list(value)
            arrays[key] = [values[first:stop] for first, stop in itertools.pairwise(edges)]
        return arrays

    def _listed(self) -> list[str]:
        """The fields that lie end to end, without those that only describe a `Timed` one."""
        return [
            key
            for key, field in self._fields.items()
            if field.spec.clock in ("none", "unknown")
            and not (key in self._whole or self._beside(key) in _BESIDE_TIMED)
        ]

    def _beside(self, key: str) -> str:
        name, _, ending = key.rpartition("_")
        return ending if name in self._fields else ""

    def _is_clock(self, key: str) -> bool:
        name, _, ending = key.rpartition("_")
        return ending in ("times", "intervals") and f"{name}_valid" in self._fields

    def _on_row_clock(self, key: str) -> BatchField:
        chunks, times = self._batch.chunks, self._fields[key]
        valid = self._fields[f"{key.rpartition('_')[0]}_valid"]
        if times.valid is None and np.array_equal(times.lengths, valid.lengths):
            times = times._replace(valid=valid.rows)  # It has been an item, which has no mask.
        shifts = self._seats.offsets / chunks.frame_rate - chunks.start / chunks.clock_rate
        return times.with_batch_step(_shifted, shifts)

    def _places_of(self, key: str, field: BatchField) -> _Places:
        lengths, (rows, segments, _) = field.lengths, self._seats
        if field.spec.clock == "frames":
            return self._frames._replace(lengths=lengths)
        if key in self._whole:
            size = greatest(lengths)
            return _Places(segments * size, lengths, (greatest(segments) + 1) * size)
        if field.spec.clock in ("none", "unknown") or field.rate is None:
            before = lengths.cumsum() - lengths
            offsets = before - before[self._seats.firsts][rows]
            return _Places(offsets, lengths, greatest(offsets + lengths))
        return self._in_step(key, field.lengths, self._rows_per_frame(key, field))

    def _rows_per_frame(self, key: str, field: BatchField) -> float:
        ratios = field.rate / self._batch.chunks.frame_rate
        if field.spec.clock == "chunk":  # Only a long chunk tells the rate well.
            return ratios.item(self._batch.length.argmax())
        present = field.lengths > 0
        ratios = ratios[present] if present.any() else ratios[:1]
        return _common(ratios, f"rows of {key!r}", "Set fps and sample_rate")

    def _in_step(self, key: str, lengths: np.ndarray, ratio: float) -> _Places:
        starts, frames, width = self._frames
        offsets, width = np.rint(starts * ratio).astype(np.int64), round(width * ratio)
        ends_row = np.append(self._seats.segments[1:] == 0, True)
        room = np.where(ends_row, width, np.roll(offsets, -1)) - offsets
        if (too_long := lengths > np.ceil(frames * ratio) + _ROUNDING).any():
            raise ConfigError(
                f"{key!r} lasts longer than its sample "
                f"{self._batch.chunks.sample_id(too_long.argmax())!r}, so concatenate can't keep "
                "it in step. Remove what pads it, such as a stage's pad_to: rows are padded anyway."
            )
        return _Places(offsets, np.minimum(lengths, room), width)

    def _joined(self, field: BatchField, places: _Places) -> Array:
        count, allocate = self._seats.row_count, self._batch.allocate
        slots = Slots(self._seats.rows * places.width + places.offsets, count * places.width)
        field = field._replace(lengths=places.lengths)
        if isinstance(field.rows, TensorRows):
            rows = _flat_on_device(field, slots).reshape(count, places.width, *field.shape)
            return rows.movedim(1, field.time_axis).contiguous()
        rows = field.flat(slots, allocate).reshape(count, places.width, *field.shape)
        return rows if field.time_axis == 1 else _with_time_on(field.time_axis, rows, allocate)

    def _segments(self, places: _Places) -> np.ndarray:
        return self._spread(self._seats.segments.repeat(places.lengths), places, -1)

    def _spread(self, values: np.ndarray, places: _Places, pad: int) -> np.ndarray:
        """`[rows, width]`, from a value for each row of each chunk."""
        offsets, lengths, width = places
        out = np.full((self._seats.row_count, width), pad, np.int64)
        out.ravel()[
            (self._seats.rows * width + offsets).repeat(lengths) + ranks_within(lengths)
        ] = values
        return out


def _common(rates: np.ndarray, what: str, fix: str) -> float:
    if not np.allclose(rates, rates[0], rtol=1e-9, atol=0):
        raise ConfigError(
            f"concatenate can't keep {what} in step, since the samples' rates differ. {fix}, or "
            "put equal rates together with batch_by."
        )
    return rates.item(0)


def _shifted(shift: Array, times: Array, _: Array, __: int) -> Array:
    return times + shift


def _with_time_on(axis: int, rows: np.ndarray, allocate: Allocate) -> np.ndarray:
    moved = np.moveaxis(rows, 1, axis)
    out = allocate(moved.shape, moved.dtype)
    out[...] = moved
    return out


def _flat_on_device(field: BatchField, slots: Slots) -> Any:
    """As `BatchField.flat`."""
    width = greatest(field.lengths)
    padded = field.described(time_axis=1).padded(width, np.empty)
    out = padded.new_full((slots.total + 1, *field.shape), field.spec.pad_value)
    firsts, lengths = all_beside(padded, slots.places[:, None], field.lengths[:, None])
    steps = counting(padded, width)
    places = (firsts + steps).masked_fill_(steps >= lengths, slots.total)  # Padding goes last.
    return out.index_copy_(0, places.flatten(), padded.flatten(0, 1))[:-1]
