"""A field in a batch: its rows, and the description by which it is cropped, padded and served."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from streamdata.array_tools import greatest
from streamdata.batch.arrays import Array, library_of
from streamdata.batch.axes import HEIGHT, VIEW, WIDTH, Axes, axes_after
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.rows import Allocate, MappedRows, Rows, Shape, Slots, Steps, fill_rows
from streamdata.batch.running import RUNNING_STAGE
from streamdata.batch.tensor_rows import TensorRows
from streamdata.dtypes import dtype_of, to_numpy, to_tensor
from streamdata.errors import ConfigError

# How rows keep time:
#   frames   one for each model frame
#   rate     at their own rate
#   chunk    spread over the chunk, however many they are
#   none     not at all, so they are never cropped
#   unknown  a user's function made them and did not say, so they can't be cropped
Clock = Literal["frames", "rate", "chunk", "none", "unknown"]


class FieldSpec(NamedTuple):
    """All that is known of a field without its chunks. It travels to a device and into items."""

    axes: Axes  # of a row
    clock: Clock
    time_axis: int = 1  # of the served array
    is_sound: bool = False
    pad_value: float = 0
    says_lengths: bool = False  # It is served with `<key>_lengths`.
    free_axes: Axes = ()  # If any differ in size by sample, it is served with `<key>_sizes`.

    @property
    def has_pictures(self) -> bool:
        return HEIGHT in self.axes and WIDTH in self.axes


class BatchField(NamedTuple):
    """The rows of every chunk of a batch. Arrays hold one value for each chunk."""

    rows: Rows
    spec: FieldSpec
    lengths: np.ndarray
    rate: np.ndarray | None = None  # rows a second, if they keep regular time
    # False on rows, or on entries of rows, that hold no data. They are served as padding.
    valid: Rows | None = None
    # The rows that can be read before and after each chunk, for the stages' margins.
    margins: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    @property
    def shape(self) -> Shape:
        """Of one row; of the largest, where samples differ."""
        return self.rows.shape

    @property
    def axes(self) -> Axes:
        """The names of a row's axes: `height`, `width`, `channel`, or else empty."""
        return self.spec.axes

    @property
    def time_axis(self) -> int:
        return self.spec.time_axis

    def described(self, **changes: Any) -> "BatchField":
        """The same rows, with these changes to their `FieldSpec`."""
        return BatchField(self.rows, self.spec._replace(**changes), *self[2:])

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """`margins`, or zeros."""
        return self.margins or (0 * self.lengths, 0 * self.lengths)

    # For stages

    def chunk(self, at: int) -> Array:
        """One chunk's rows, time first and without padding. They must not be changed."""
        return self.rows.read(at, 0, self.lengths.item(at))

    def values(self, at: int) -> Array:
        """One chunk's valid rows."""
        rows = self.chunk(at)
        if self.valid is None or self.valid.shape:
            return rows
        return rows[np.flatnonzero(self.valid.read(at, 0, len(rows)))]

    def with_step(
        self,
        steps: Steps,
        *,
        shape: Sequence[Any] | None = None,
        dtype: Any = None,
        axes: Sequence[str] | None = None,
        in_place: bool = False,
    ) -> "BatchField":
        """This field after a step that treats each row by itself. This is the fast way.

        `step(rows, out, start)` gets some rows of one chunk, time first, and `start`, the place of
        the first in the chunk. It returns the new rows, which it may write into `out`. It must not
        change `rows`. They are NumPy arrays, or on a device tensors. All steps of a field run
        together as the batch is written, on blocks that fit the CPU's cache.

        Args:
            steps: A list with a step for each chunk, in which None leaves it as it is. Or one step
                for all, which must not go by `start`.
            shape: That of a new row, if it differs; or a list with a shape for each chunk.
            dtype: That of the new rows, if it differs.
            axes: The names of a new row's axes, if they differ.
            in_place: The step can take `out` itself as its `rows`, which saves a copy.
        """
        if not callable(steps) and len(steps) != len(self.lengths):
            raise ConfigError("with_step needs one step, or a list with one for each chunk.")
        if stage := RUNNING_STAGE.get(None):
            run = stage.run
            steps = (
                partial(run, steps) if callable(steps) else [s and partial(run, s) for s in steps]
            )
        return self._mapped(partial(self.rows.mapped, steps, in_place=in_place), shape, dtype, axes)

    def with_batch_step(
        self,
        step: Callable[..., Array],
        *values: Array,
        only: np.ndarray | None = None,
        shape: Sequence[Any] | None = None,
        dtype: Any = None,
        axes: Sequence[str] | None = None,
        in_place: bool = False,
    ) -> "BatchField":
        """As `with_step`, but a device does it for all chunks in one call.

        Each of `values` has an entry for each chunk, which broadcasts against a row. On the CPU,
        `step(*values, rows, out, start)` gets one chunk's entries. On a device it gets all of
        them, shaped to broadcast against `rows`, which are `[B, T, ...]` with zeros beyond each
        chunk's own shape. So it must count axes from the end, and not go by `start`.

        The CPU skips the chunks where `only` is false. Their values must change nothing.
        """
        if isinstance(self.rows, TensorRows):
            return self._mapped(partial(self.rows.mapped_at_once, step, values), shape, dtype, axes)
        steps: Any = step
        if values:
            each = zip(*(one.tolist() if one.ndim == 1 else one for one in values), strict=True)
            steps = [
                partial(step, *own) if only is None or only[at] else None
                for at, own in enumerate(each)
            ]
        return self.with_step(steps, shape=shape, dtype=dtype, axes=axes, in_place=in_place)

    def _mapped(
        self, change: Callable[..., Rows], shape: Any, dtype: Any, axes: Sequence[str] | None
    ) -> "BatchField":
        shapes: Any = self.rows.shapes or self.shape
        if shape is not None:
            shapes = list(shape) if len(shape) and isinstance(shape[0], tuple) else tuple(shape)
        rows = change(shapes, self.dtype if dtype is None else dtype_of(dtype))
        spec = self.spec if shape is None and axes is None else self._spec_for(rows, axes)
        return BatchField(rows, spec, *self[2:])

    def _spec_for(self, rows: Rows, axes: Sequence[str] | None) -> FieldSpec:
        axes = axes_after(self.axes, self.shape, rows.shape) if axes is None else tuple(axes)
        if len(axes) != len(rows.shape):
            raise ConfigError(f"axes has {len(axes)} names, but a row has shape {rows.shape}.")
        same_axes = len(axes) == len(self.axes)
        return self.spec._replace(
            axes=axes,
            time_axis=self.time_axis if same_axes else 1 + (VIEW in axes),
            free_axes=self.spec.free_axes if rows.shapes else (),
        )

    def tensor(self) -> Any:
        """A copy of all chunks as one padded torch tensor, with time on `time_axis`."""
        padded = self.padded(greatest(self.lengths), np.empty)
        return to_tensor(padded) if isinstance(padded, np.ndarray) else padded

    def with_tensor(
        self,
        tensor: Any,
        *,
        lengths: Any = None,
        rate: Any = None,
        time_axis: int | None = None,
        axes: Sequence[str] | None = None,
    ) -> "BatchField":
        """This field with other values. What lies beyond each chunk's length is ignored.

        Later stages no longer see the rows around the chunk, as they do after `with_step`.

        Args:
            tensor: A tensor or array `[B, ...]`, with a padded time axis.
            lengths: Each chunk's rows, if they have changed. They are served as `<key>_lengths`.
            rate: With new lengths, the rows a second, by which the field is cropped.
            time_axis: Its place in `tensor`, if it has moved.
            axes: The names of the other axes, if they differ.
        """
        axis = self.time_axis if time_axis is None else time_axis
        if isinstance(self.rows, TensorRows):
            there = self.rows.tensor
            padded = library_of(there).as_tensor(tensor, device=there.device).movedim(axis, 1)
        else:
            padded = np.moveaxis(to_numpy(tensor), axis, 1)
        field = self._replace(margins=None)
        if lengths is not None:
            field = field._retimed(to_numpy(lengths).astype(np.int64), rate)
        chunks, width, longest = len(padded), padded.shape[1], greatest(field.lengths)
        if chunks != len(field.lengths) or width < longest or (lengths is None and width > longest):
            raise ConfigError(
                f"with_tensor got {width} rows on axis {axis} for {chunks} chunks, but the longest "
                f"of {len(field.lengths)} has {longest}. Give `lengths` and `rate`, or `time_axis`."
            )
        rows = rows_of(padded, self._own_shapes(tuple(padded.shape[2:])))
        spec = field._spec_for(rows, axes)
        is_sound = spec.is_sound and len(rows.shape) <= len(self.shape)
        return field._replace(rows=rows, spec=spec._replace(time_axis=axis, is_sound=is_sound))

    def _retimed(self, lengths: np.ndarray, rate: Any) -> "BatchField":
        if rate is None and self.rate is not None:
            raise ConfigError("with_tensor got new lengths. Also give the new `rate`.")
        rate = None if rate is None else np.broadcast_to(to_numpy(rate), lengths.shape)
        spec = self.spec._replace(clock="none" if rate is None else "rate", says_lengths=True)
        return BatchField(self.rows, spec, lengths, rate)

    def _own_shapes(self, shape: Shape) -> list[Shape] | None:
        """Each chunk's part of a padded tensor that was made from `tensor()`."""
        if not self.rows.shapes:
            return None
        if shape == self.shape:
            return self.rows.shapes
        own = np.array(self.rows.shapes)
        padded_axes = np.flatnonzero((own != self.shape).any(axis=0)).tolist()
        if any(axis >= len(shape) or shape[axis] != self.shape[axis] for axis in padded_axes):
            raise ConfigError(
                "with_tensor got another size on an axis that was padded to the largest sample, so "
                "a chunk's result would depend on its batch. Use with_step, or put Resize first."
            )
        shapes = np.tile(shape, (len(own), 1))
        shapes[:, padded_axes] = own[:, padded_axes]
        return list(map(tuple, shapes.tolist()))

    def evaluated(self, allocate: Allocate) -> "BatchField":
        """With its steps done now, for a stage that reads the rows before it adds its own step."""
        rows, (before, after) = self.rows, self.reach()
        if isinstance(rows, MemoryRows | TensorRows):
            return self
        counts = before + self.lengths + after
        shapes = [(count, *rows.shape_of(at)) for at, count in enumerate(counts.tolist())]
        slots = Slots.of(np.prod(shapes, axis=1))
        values = np.split(allocate((slots.total,), rows.dtype), slots.places[1:])
        arrays = list(map(np.reshape, values, shapes))
        rows.write(-before, counts, arrays, None)
        done = MemoryRows.of_arrays(arrays, before)
        done.shapes = rows.shapes
        return self._replace(rows=done)

    def around(self, before: int, after: int, width: int, allocate: Allocate = np.empty) -> Array:
        """`[B, before + width + after, ...]`: each chunk amid its sample. The outside is zero."""
        (ahead, behind), room = self.reach(), before + width + after
        lead, even = np.minimum(ahead, before), Slots.even(len(self.lengths), room)
        counts = lead + np.minimum(self.lengths + behind, width + after)
        if isinstance(self.rows, TensorRows):
            window = self.rows.window(-before, room)
            return window.tensor.masked_fill(window.outside(-lead, counts - lead), 0)
        slots = Slots(even.places + (before - lead), even.total)
        rows = self.rows.gather(-lead, counts, slots, allocate)
        return rows.reshape(len(lead), room, *self.shape)

    # On a device

    def without_data(self, rows: TensorRows) -> Array:
        """A mask for `rows.tensor`, which keeps this field's time: true but on its valid rows."""
        gaps: Any = False
        if self.valid is not None:
            gaps = self.gaps(max(greatest(self.lengths), rows.tensor.shape[1]))
            gaps = np.roll(gaps, rows.origin, axis=1)[:, : rows.tensor.shape[1]]
        return rows.outside(0, self.lengths, gaps)

    def holding(self, tensor: Array) -> "BatchField":
        """With other values in the place of `rows.tensor`."""
        assert isinstance(self.rows, TensorRows)
        return self._replace(rows=self.rows.holding(tensor))

    # For serving

    def flat(self, slots: Slots, allocate: Allocate) -> np.ndarray:
        """`[slots.total, ...]`: each chunk's rows in its slot, amid padding."""
        pad = self.spec.pad_value
        if self.valid is None or self.rows.gaps_hold == pad:
            return self.rows.gather(0, self.lengths, slots, allocate, pad)
        out = self.rows.gather(0, self.lengths, slots, allocate, pad if self.rows.shapes else None)
        fill_rows(out, ~self.valid.gather(0, self.lengths, slots, np.empty), pad)
        return out

    def padded(self, width: int, allocate: Allocate) -> Array:
        """The array as it is served, with room for `width` rows on its time axis."""
        chunks, axis = len(self.lengths), self.time_axis
        if isinstance(self.rows, TensorRows):
            rows = self.rows.window(0, width)
            out = rows.tensor.new_empty(rows.tensor.movedim(1, axis).shape)
            time_first = out.movedim(axis, 1).copy_(rows.tensor)
            if self.valid is not None or rows.shapes or (self.lengths < width).any():
                time_first.masked_fill_(self.without_data(rows), self.spec.pad_value)
            return out
        if axis == 1:
            return self.flat(Slots.even(chunks, width), allocate).reshape(
                chunks, width, *self.shape
            )
        out = allocate(
            (chunks, *self.shape[: axis - 1], width, *self.shape[axis - 1 :]), self.dtype
        )
        time_first = np.moveaxis(out, axis, 1)
        self.rows.write(0, self.lengths, list(time_first), self.spec.pad_value)
        if self.valid is not None and self.rows.gaps_hold != self.spec.pad_value:
            fill_rows(time_first, self.gaps(width), self.spec.pad_value)
        return out

    def gaps(self, width: int) -> np.ndarray:
        """`[B, width, ...]`: true where there is no data."""
        if self.valid is None:
            return np.arange(width) >= self.lengths[:, None]
        valid = self.valid.gather(0, self.lengths, Slots.even(len(self.lengths), width), np.empty)
        return ~valid.reshape(len(self.lengths), width, *self.valid.shape)


def rows_of(padded: Array, shapes: list[Shape] | None = None) -> Rows:
    """The rows in an array or tensor `[B, T, ...]`, of which each chunk may have a smaller box."""
    if not isinstance(padded, np.ndarray):
        return TensorRows(padded, 0, shapes)
    rows = MemoryRows.of_padded(padded)
    return MappedRows(rows, _box, shapes, rows.dtype, False) if shapes else rows


def _box(rows: np.ndarray, out: np.ndarray, _: int) -> np.ndarray:
    return rows[tuple(map(slice, out.shape))]
