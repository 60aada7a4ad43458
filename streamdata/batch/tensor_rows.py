"""A field's rows on a device. There a step runs at once, since no cache rewards waiting."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamdata.batch.arrays import Array, all_beside, counting, leading, library_of
from streamdata.batch.rows import Rows, Shapes, Steps, Target, reshape
from streamdata.dtypes import dtype_of, to_numpy


class TensorRows(Rows):
    """`tensor` is `[B, rows, ...]`, and every chunk starts at its row `origin`.

    Its padding may hold anything. It is never changed in place, as other fields may share it.
    """

    def __init__(self, tensor: Array, origin: int = 0, shapes: Shapes | None = None) -> None:
        dtype = dtype_of(tensor.dtype)
        super().__init__(shapes or tuple(tensor.shape[2:]), dtype)
        self.tensor, self.origin = tensor, origin

    def _chunk(self, at: int) -> Array:
        return self.tensor[at, :, *map(slice, self.shape_of(at))]

    def read(self, at: int, start: int, stop: int) -> Array:
        return self._chunk(at)[self.origin + start : self.origin + stop]

    def copy_into(self, targets: Sequence[Target]) -> None:
        for target in targets:
            rows = self.read(target.at, target.start, target.start + len(target.out))
            target.put(0, to_numpy(rows))

    def mapped(self, steps: Steps, shape: Shapes, dtype: np.dtype, in_place: bool) -> Rows:
        """This takes calls for each chunk, unless they have one step and one shape."""
        result = self._empty(shape, dtype)
        work: list[Any] = [(steps, self.tensor.flatten(0, 1), result.tensor.flatten(0, 1))]
        if self.shapes or result.shapes or not callable(steps):
            each = [steps] * len(self.tensor) if callable(steps) else steps
            work = [(step, self._chunk(at), result._chunk(at)) for at, step in enumerate(each)]
        for step, rows, target in work:
            if not (rows.numel() and target.numel()):
                continue
            changed = (step or reshape)(rows, target.contiguous(), -self.origin)
            if changed is not target:
                target[...] = changed
        return result

    def mapped_at_once(
        self, step: Callable[..., Array], values: Sequence[Array], shape: Shapes, dtype: np.dtype
    ) -> Rows:
        """See `BatchField.with_batch_step`."""
        out, rows = self._empty(shape, dtype).tensor, self.tensor
        if self.shapes:
            rows = rows.masked_fill(self.outside(), 0)
        values = [
            one.reshape(len(one), *[1] * (rows.ndim - one.ndim), *one.shape[1:])
            for one in all_beside(out, *values)
        ]
        return TensorRows(step(*values, rows, out, -self.origin).to(out.dtype), self.origin, shape)

    def _empty(self, shape: Shapes, dtype: np.dtype) -> "TensorRows":
        largest = np.max(shape, axis=0).tolist() if isinstance(shape, list) else shape
        torch_dtype = getattr(library_of(self.tensor), dtype.name)
        tensor = self.tensor.new_empty((*self.tensor.shape[:2], *largest), dtype=torch_dtype)
        return TensorRows(tensor, self.origin, shape)

    def holding(self, tensor: Array) -> "TensorRows":
        """Other values in the same places."""
        return TensorRows(tensor, self.origin, self.shapes)

    def places(self) -> Array:
        """`[rows]`: where each row of `tensor` lies in its chunk."""
        return counting(self.tensor, self.tensor.shape[1], -self.origin)

    def window(self, start: int, count: int) -> "TensorRows":
        """Just `count` rows from `start` on. Those that it lacks are padding."""
        first, rows = self.origin + start, self.tensor
        if first < 0 or first + count > rows.shape[1]:
            before, after = max(-first, 0), max(first + count - rows.shape[1], 0)
            widths = (0, 0) * len(self.shape) + (before, after)
            rows, first = library_of(rows).nn.functional.pad(rows, widths), first + before
        return TensorRows(rows[:, first : first + count], -start, self.shapes)

    def outside(self, starts: Any = None, stops: Any = None, gaps: Any = False) -> Array:
        """A mask that broadcasts against `tensor`.

        It is true beyond each chunk's own shape, outside its rows `starts..stops` if those are
        given, and where `gaps`, which is `[B, rows, ...]`, is true.
        """
        tensor, count = self.tensor, len(self.tensor)
        sizes = np.array(self.shapes or [self.shape], np.int64).T
        uneven = [axis for axis, own in enumerate(sizes) if (own < self.shape[axis]).any()]
        ends = [] if stops is None else [np.broadcast_to(one, count) for one in (starts, stops)]
        mask, bounds, sizes = all_beside(tensor, np.array(gaps), np.array(ends), sizes)
        mask = leading(mask, tensor)
        if ends:
            places, bounds = self.places(), bounds[..., None]
            mask = mask | leading((places < bounds[0]) | (places >= bounds[1]), tensor)
        for axis in uneven:
            beyond = counting(tensor, self.shape[axis]) >= sizes[axis, :, None]
            mask = mask | leading(beyond.reshape(count, *[1] * (axis + 1), -1), tensor)
        return mask
