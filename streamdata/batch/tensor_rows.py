"""A field's rows on a device. There a step runs at once, since no cache rewards waiting."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdata.batch.arrays import Array, beside, library_of
from streamdata.batch.rows import Rows, Shapes, Steps, Target, reshape
from streamdata.dtypes import dtype_of, to_numpy


class TensorRows(Rows):
    """`tensor` is `[B, rows, ...]`, and every chunk starts at its row `origin`."""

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
        largest = np.max(shape, axis=0).tolist() if isinstance(shape, list) else shape
        torch_dtype = getattr(library_of(self.tensor), dtype.name)
        tensor = self.tensor.new_empty((*self.tensor.shape[:2], *largest), dtype=torch_dtype)
        result = TensorRows(tensor, self.origin, shape)
        work: list[Any] = [(steps, self.tensor.flatten(0, 1), tensor.flatten(0, 1))]
        if self.shapes or result.shapes or not callable(steps):
            each = [steps] * len(tensor) if callable(steps) else steps
            work = [(step, self._chunk(at), result._chunk(at)) for at, step in enumerate(each)]
        for step, rows, target in work:
            if not (rows.numel() and target.numel()):
                continue
            changed = (step or reshape)(rows, target.contiguous(), -self.origin)
            if changed is not target:
                target[...] = changed
        return result

    def padded(self, gaps: np.ndarray, pad: float) -> Array:
        """`[B, T, ...]` with `pad` in all padding, and where the mask `gaps`, `[B, T]`, is true."""
        rows = self.tensor[:, self.origin : self.origin + gaps.shape[1]]
        out = rows.new_empty((*gaps.shape[:2], *self.shape))
        out[:, : rows.shape[1]] = rows
        masks = [gaps]
        for axis, sizes in enumerate(np.transpose(self.shapes or [])):
            beyond = np.arange(self.shape[axis]) >= sizes[:, None]
            masks.append(beyond.reshape(len(sizes), *[1] * (axis + 1), -1))
        for mask in masks:
            if mask.any():
                mask = mask.reshape(*mask.shape, *[1] * (out.ndim - mask.ndim))
                out.masked_fill_(beside(out, mask), pad)
        return out
