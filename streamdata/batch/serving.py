"""The end of a batch: each field is cropped by its clock, padded, and at last copied."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch.arrays import Array, beside, counting, leading, on_device
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField
from streamdata.batch.rows import Slots
from streamdata.errors import ConfigError

Arrays = dict[str, Any]  # a finished batch, as arrays and lists


def crop(batch: Batch) -> None:
    """Cut every field with a clock to the length of its batch. No row is copied."""
    chunks = batch.chunks
    if not np.count_nonzero(cropped := batch.length > chunks.length):
        return
    for key, field in list(batch.items()):
        if not isinstance(field, BatchField) or field.spec.clock == "none":
            continue
        if field.spec.clock == "unknown":
            _refuse_if_uneven(key, field, chunks.sample_id(cropped.argmax()))
            continue
        kept = np.minimum(field.lengths, chunks.length)
        if field.spec.clock != "frames":
            assert field.rate is not None
            fitting = np.minimum(field.lengths, chunks.rows_in(chunks.frames, field.rate))
            kept = np.where(cropped, fitting, field.lengths)
        before, after = field.reach()
        batch[key] = field._replace(lengths=kept, margins=(before, after + field.lengths - kept))
        _cap(batch, f"{key}_lengths", kept)  # A transform may have set these itself.
    _cap(batch, "length", chunks.length)
    batch.length = chunks.length


def _cap(batch: Batch, key: str, most: np.ndarray) -> None:
    if isinstance(lengths := batch.get(key), np.ndarray) and lengths.shape == most.shape:
        batch[key] = np.minimum(lengths, most)


def _refuse_if_uneven(key: str, field: BatchField, sample_id: str) -> None:
    """An array that has one size in all chunks can't be keeping time with them."""
    shapes = np.array([field.rows.shape_of(at) for at in range(len(field.lengths))], np.int64)
    uneven = np.ptp(np.insert(shapes, field.time_axis - 1, field.lengths, axis=1), axis=0)
    if uneven.any():
        raise ConfigError(
            f"{key!r} of sample {sample_id!r} is not on the clock of the frames, so cropping could "
            f"put it out of step with them. Declare it in the config: time_axes={{{key!r}: "
            f"{uneven.astype(bool).argmax()}}} if that axis spans the chunk, or "
            f"time_axes={{{key!r}: None}} to leave it whole."
        )


def room_of(field: BatchField, chunks: Chunks, frames: np.ndarray) -> np.ndarray:
    """The rows that each chunk asks for in a batch of `frames` frames."""
    if field.spec.clock == "frames":
        return frames
    if field.spec.clock in ("none", "unknown") or field.rate is None:
        return field.lengths
    room = chunks.room_for(frames, field.rate)
    if field.spec.clock == "chunk":  # Only a long chunk tells the rate well.
        room = room * (chunks.whole == greatest(chunks.whole)) * bool(chunks.timeline.pad_to)
    return np.maximum(field.lengths, room)


def serve(
    batch: Batch,
    sizes: Sequence[int],
    single_frames: bool,
    masks: Sequence[str],
    timers: Mapping[str, str],
    repeats: Mapping[str, str],
) -> list[Arrays]:
    """The batch as arrays. If it joins several, with these numbers of chunks, each of them.

    The `masks` are cleared in the chunks that score nothing: fillers and damaged ones. The keys in
    `repeats` are padded with their own rows.
    """
    chunks, edges = batch.chunks, [0, *itertools.accumulate(sizes)]
    parts = [slice(*pair) for pair in itertools.pairwise(edges)]
    batches: list[Arrays] = [{} for _ in sizes]
    plain = {key: value for key, value in batch.items() if not isinstance(value, BatchField)}
    shared: dict[int, tuple[Any, ...]] = {}  # Fields with the same room get the same slots.
    for key, field in batch.items():
        if key in plain:
            continue
        room = room_of(field, chunks, chunks.frames)
        if len(sizes) == 1:
            arrays = [field.padded(greatest(room), batch.allocate)]
        else:
            if id(room) not in shared:
                widths = np.maximum.reduceat(room, edges[:-1])
                slots = Slots.of(widths.repeat(sizes))
                shared[id(room)] = room, slots, slots.places[edges[:-1]].tolist(), widths.tolist()
            _, slots, firsts, widths = shared[id(room)]
            flat, shape = field.flat(slots, batch.allocate), field.shape
            each = zip(firsts, sizes, widths, strict=True)
            arrays = [flat[at : at + n * width].reshape(n, width, *shape) for at, n, width in each]
        if key in repeats:
            for array, part in zip(arrays, parts, strict=True):
                repeat_rows(array, field.time_axis, field.lengths[part], repeats[key])
        if single_frames and field.spec.clock == "frames":
            arrays = [array[(slice(None),) * field.time_axis + (0,)] for array in arrays]
        for one, array in zip(batches, arrays, strict=True):
            one[key] = array
        plain |= described_by(key, field)
        batch.stopwatch.lap(timers.get(key, "seconds_meta"))
    for one, part in zip(batches, parts, strict=True):
        one |= plain if len(sizes) == 1 else {key: value[part] for key, value in plain.items()}
    if np.count_nonzero(unscored := batch.damaged | chunks.filler):
        for (one, part), key in itertools.product(zip(batches, parts, strict=True), masks):
            if key in one:
                clear(one[key], unscored[part])
    return batches


def clear(array: Array, chosen: np.ndarray) -> None:
    """`array[chosen] = False`, which on a device would wait for the mask."""
    if on_device(array):
        array.masked_fill_(leading(beside(array, chosen), array), False)
    else:
        array[chosen] = False


def repeat_rows(array: Any, axis: int, lengths: np.ndarray, how: str) -> None:
    """Fill the padding with each chunk's last row, for `edge`; or for `wrap`, with all of them."""
    width = array.shape[axis]
    if on_device(array):
        rows, places = array.movedim(axis, 1), counting(array, width)
        ends = beside(array, np.where(lengths > 0, lengths, width))[:, None]
        places = places.minimum(ends - 1) if how == "edge" else places % ends
        rows.copy_(rows.gather(1, leading(places, rows).expand_as(rows)))
        return
    for at in np.flatnonzero((lengths > 0) & (lengths < width)).tolist():
        rows, done = array[at].swapaxes(0, axis - 1), lengths.item(at)
        if how == "edge":
            rows[done:] = rows[done - 1]
        while how == "wrap" and done < width:
            rows[done : 2 * done] = rows[: min(done, width - done)]
            done *= 2


def described_by(key: str, field: BatchField) -> Arrays:
    """The keys that a field brings along. They come from its rows, so they are always true."""
    keys: Arrays = {f"{key}_lengths": field.lengths.copy()} if field.spec.says_lengths else {}
    if field.spec.free_axes:
        shapes = map(field.rows.shape_of, range(len(field.lengths)))
        keys[f"{key}_sizes"] = np.array(list(shapes), np.int64)
    return keys
