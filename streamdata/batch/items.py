"""A batch as a dict of arrays for each chunk, and such items as a batch again.

Users change items, in `transforms` or around a `Dataset`. So this is the one place where an array
comes without its description. A key keeps its clock while it keeps its size, and a new array with
a row for each frame follows the frames. Any other clock must be declared in `time_axes`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from streamdata.batch.axes import axes_after, usual_axes
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField, FieldSpec
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.rows import Shape, Slots
from streamdata.batch.serving import described_by, room_of
from streamdata.dtypes import kind_of, to_numpy
from streamdata.errors import ConfigError

Item = dict[str, Any]


class ItemField(NamedTuple):
    """What an item's array was when it left its field."""

    spec: FieldSpec
    rate: float | None
    length: int
    size: int  # along its time axis, with any padding
    shape: Shape  # of a row
    is_frame: bool  # A single frame has no time axis.


# For each key of an item that was a field, a list, or decoded files.
Origins = dict[str, ItemField | Literal["list", "file"]]


def split(batch: Batch, masks: Sequence[str], single_frames: bool) -> list[tuple[Item, Origins]]:
    """Each chunk by itself, without the padding that its batch mates would cause."""
    values: dict[str, Any] = dict(batch)
    origins: dict[str, Sequence[Any]] = {}
    for key, value in batch.items():
        if isinstance(value, BatchField):
            values[key], origins[key] = _split_field(value, batch, single_frames)
            values |= described_by(key, value)
        elif key in batch.files or isinstance(value, list):
            origins[key] = ["file" if key in batch.files else "list"] * len(value)
    items = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    for at in np.flatnonzero(batch.damaged | batch.chunks.filler):
        items[at] |= {key: np.zeros_like(items[at][key]) for key in values.keys() & masks}
    return [(item, {key: of[at] for key, of in origins.items()}) for at, item in enumerate(items)]


def _split_field(
    field: BatchField, batch: Batch, single_frames: bool
) -> tuple[list[Any], list[ItemField]]:
    room, is_frame = room_of(field, batch.chunks, batch.length), single_frames
    is_frame &= field.spec.clock == "frames"
    slots = Slots.of(room)
    flat, arrays, origins = field.flat(slots, batch.allocate), [], []
    rates = [None] * len(room) if field.rate is None else field.rate.tolist()
    each = zip(slots.places.tolist(), room.tolist(), field.lengths.tolist(), rates, strict=True)
    for at, (place, size, length, rate) in enumerate(each):
        shape = field.rows.shape_of(at)
        rows = flat[place : place + size, *map(slice, shape)]
        if field.time_axis > 1 and not is_frame:
            rows = np.moveaxis(rows, 0, field.time_axis - 1)
        rows = np.ascontiguousarray(rows)
        arrays.append(rows[0] if is_frame else rows)
        origins.append(ItemField(field.spec, rate, length, size, shape, is_frame))
    return arrays, origins


def join(
    batch: Batch,
    items: Sequence[tuple[Item, Origins]],
    time_axes: Mapping[str, int | None],
    single_frames: bool,
) -> None:
    """Replace the keys of `batch` by those of the items."""
    batch.clear()
    before: dict[str, list[ItemField]] = {}
    for key in dict.fromkeys(key for item, _ in items for key in item):
        values = [_value(item, key, batch, at) for at, (item, _) in enumerate(items)]
        origins: list[Any] = [of.get(key) for _, of in items]
        if all(isinstance(one, ItemField) for one in origins):
            before[key] = origins
        if origins[0] == "file":
            batch.files.add(key)
            batch[key] = stacked_if_alike(values)
        elif origins[0] == "list" and not isinstance(values[0], np.ndarray | np.generic):
            batch[key] = values
        elif key in before and origins[0].is_frame and _are_numbers(values):
            batch[key] = _as_before(listed_field([np.asarray(v)[None] for v in values]), origins)
        elif not (_are_numbers(values) and all(value.ndim for value in values)):
            batch[key] = stacked_if_alike(values)
        elif len({value.ndim for value in values}) > 1:
            raise ConfigError(f"The chunks of a batch give {key!r} different numbers of axes.")
        elif key in time_axes:
            batch[key] = _declared(key, values, time_axes[key], batch)
        else:
            batch[key] = _field(values, before.get(key), batch, single_frames)
    for key, field in list(batch.items()):
        if isinstance(field, BatchField) and key in batch:
            batch[key] = _with_true_keys(key, field, before.get(key), batch)


def _value(item: Item, key: str, batch: Batch, at: int) -> Any:
    if key not in item:
        sample_id = batch.chunks.sample_id(at)
        raise ConfigError(f"Sample {sample_id!r} lacks {key!r}, which others in its batch have.")
    return to_numpy(item[key]) if hasattr(item[key], "numpy") else item[key]


def _are_numbers(values: list[Any]) -> bool:
    return all(
        isinstance(v, np.ndarray | np.generic) and kind_of(v.dtype) in "biufc" for v in values
    )


def listed_field(arrays: Sequence[np.ndarray], axis: int = 0) -> BatchField:
    """The arrays as a field without a clock, which is padded on every axis."""
    rows = MemoryRows.of_arrays([np.moveaxis(a, axis, 0) for a in arrays] if axis else arrays)
    return BatchField(rows, FieldSpec(usual_axes(rows.shape), "none", axis + 1), rows.counts)


def _declared(key: str, arrays: list[np.ndarray], axis: int | None, batch: Batch) -> BatchField:
    if axis is None:
        return listed_field(arrays)
    if not -arrays[0].ndim <= axis < arrays[0].ndim:
        raise ConfigError(
            f"time_axes gives {key!r} the axis {axis}, but a chunk's array has shape "
            f"{arrays[0].shape}. Count its axes from 0, without the batch's."
        )
    field = listed_field(arrays, axis % arrays[0].ndim)
    rate = field.lengths / batch.length * batch.chunks.frame_rate
    return field._replace(rate=rate).described(clock="chunk", says_lengths=True)


def _field(
    arrays: list[np.ndarray], before: list[ItemField] | None, batch: Batch, single_frames: bool
) -> BatchField:
    axis = before[0].spec.time_axis - 1 if before else 0
    if before and (axis >= arrays[0].ndim or len({one.spec.clock for one in before}) > 1):
        before, axis = None, 0
    field = listed_field(arrays, axis)
    if before and field.lengths.tolist() == [one.size for one in before]:
        return _as_before(field, before)
    if single_frames or (before and before[0].spec.clock == "none"):
        return _as_before(field, before)._replace(rate=None) if before else field
    if [len(array) for array in arrays] == batch.length.tolist():
        field = listed_field(arrays)
        return batch.per_frame(field.rows, field.lengths, field.axes)
    if before and all(field.rows.shape_of(at) == one.shape for at, one in enumerate(before)):
        spec = before[0].spec._replace(clock="unknown", says_lengths=True)
        return field._replace(spec=spec)  # It was stretched, thinned out, cut or padded.
    return listed_field(arrays).described(clock="unknown")


def _as_before(field: BatchField, before: list[ItemField]) -> BatchField:
    first, shape, lengths = before[0], field.rows.shape_of(0), field.lengths
    spec = first.spec._replace(
        axes=axes_after(first.spec.axes, first.shape, shape),
        time_axis=field.time_axis,
        is_sound=first.spec.is_sound and shape == first.shape,
    )
    if spec.clock == "rate" and lengths.tolist() == [one.size for one in before]:
        lengths = np.array([one.length for one in before])  # The rest is padding.
    for at, one in enumerate(before):  # A field that a sample lacks stays so, unless it was filled.
        if not one.length and (field.chunk(at) == spec.pad_value).all():
            lengths = np.where(np.arange(len(lengths)) == at, 0, lengths)
    rate = None if first.rate is None else np.array([one.rate for one in before])
    return BatchField(field.rows, spec, lengths, rate)


def _with_true_keys(
    key: str, field: BatchField, before: list[ItemField] | None, batch: Batch
) -> BatchField:
    """Take over `<key>_sizes` and `<key>_lengths` again, unless the user dropped or set them."""
    had, said = before[0].spec if before else FieldSpec((), "none"), batch.get(f"{key}_lengths")
    free = had.free_axes if had.free_axes and batch.pop(f"{key}_sizes", None) is not None else ()
    if free and not field.rows.shapes:  # They agree only in this batch.
        field.rows.shapes = [field.shape] * len(field.lengths)
    if said is None:
        says_lengths = field.spec.says_lengths and not had.says_lengths
        return field.described(free_axes=free, says_lengths=says_lengths)
    is_ours = had.says_lengths and isinstance(said, np.ndarray)
    is_ours = is_ours and said.tolist() == [one.length for one in before or ()]
    if is_ours and not _only_padded(field, said):
        del batch[f"{key}_lengths"]
    return field.described(free_axes=free, says_lengths=f"{key}_lengths" not in batch)


def _only_padded(field: BatchField, lengths: np.ndarray) -> bool:
    """Whether a user has only added zeros after so many rows."""
    if (field.lengths < lengths).any() or (field.lengths == lengths).all():
        return False
    return not any(field.chunk(at)[length:].any() for at, length in enumerate(lengths.tolist()))


def stacked_if_alike(values: list[Any]) -> Any:
    """One array, if the values are numbers or arrays of one shape and dtype; else the list."""
    if all(isinstance(value, np.ndarray | np.generic | int | float) for value in values):
        arrays = list(map(np.asarray, values))
        if len({(a.shape, a.dtype) for a in arrays}) == 1 and kind_of(arrays[0].dtype) in "biuf":
            return np.stack(arrays)
    return values
