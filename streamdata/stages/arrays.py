"""Stages for rows of plain numbers, such as states, actions and spectra."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from streamdata.array_tools import greatest, least
from streamdata.batch.arrays import Array, beside, constant, library_of, on_device
from streamdata.batch.axes import ENTRY
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField, rows_of
from streamdata.batch.rows import Allocate, Rows, Shape, Slots, Target, block_rows
from streamdata.batch.tensor_rows import TensorRows
from streamdata.dtypes import kind_of
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Count
from streamdata.stages.base import ChanceStage, FieldStage
from streamdata.stages.selection import Selection

Mask = Annotated[
    tuple[bool, ...],
    Field(min_length=1),
    BeforeValidator(lambda v: v.tolist() if hasattr(v, "tolist") else v),
]


def full_mask(mask: Sequence[bool] | None, key: str, shape: tuple[int, ...]) -> np.ndarray:
    """A flag for each value on the last axis of a row. Those beyond the end of `mask` are false."""
    size = shape[-1] if shape else 1
    if mask is not None and len(mask) > size:
        raise ConfigError(
            f"mask has {len(mask)} entries, but a row of {key!r} has shape {shape}. Give at most "
            "one for each value on its last axis."
        )
    return np.ones(size, bool) if mask is None else np.pad(mask, (0, size - len(mask)))


@dataclass(frozen=True)
class Subtract(ChanceStage):
    """`field - other`, as in actions that are relative to the state.

    Under `offsets`, the item's own frame of `other` is taken from every row. Otherwise both have a
    row for each frame.

    Args:
        other: A key of the batch.
        mask: Which values of the last axis to change. Those beyond its end stay as they are.
    """

    is_light = True

    other: str
    mask: Mask | None = None

    def prepare(self, selection: Selection) -> tuple[bool, int]:
        """Whether chunks are single frames; and the row of `other` that is then their own."""
        offsets = selection.timeline.config.offsets.get(self.other, (0,))
        if not (own := [at for at, offset in enumerate(offsets) if offset in (0, "0.0s")]):
            raise ConfigError(f"offsets leave out the item's own frame of {self.other!r}. Add 0.")
        return selection.single_frames, own[0]

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        (single_frames, own), other = self.prepared, batch.field(self.other)
        if not (single_frames or field.spec.clock == other.spec.clock == "frames"):
            raise ConfigError(f"{key!r} and {self.other!r} need a row for each frame. Name others.")
        if kind_of(field.dtype) not in "fi":
            raise ConfigError(f"{key!r} is {field.dtype}, which has no sign. Put Cast first.")
        width = max(greatest(field.lengths), 1)
        if np.any(field.reach()):
            raise ConfigError(f"another stage looks at the frames around {key!r}. Remove it.")
        if single_frames:
            taken = other.around(0, 0, max(greatest(other.lengths), own + 1))[:, own : own + 1]
        else:
            taken = other.around(0, 0, width)
        if (field.rows.shapes or other.rows.shapes) and len(field.shape) == len(other.shape) == 1:
            return self._by_width(field, self._each_chosen(key, field, other), taken)
        chosen = self._chosen(key, field, other)
        if single_frames and not on_device(taken):
            amounts = _amounts(taken, chosen, field.shape, field.dtype)
            return field._replace(rows=_LessOwnFrame(field.rows, amounts))
        rows = field.around(0, 0, width, batch.allocate)
        rows -= _amounts(taken, chosen, field.shape, rows.dtype)
        return field._replace(rows=rows_of(rows), margins=None)

    def _by_width(self, field: BatchField, each: list[np.ndarray], taken: Array) -> BatchField:
        if isinstance(field.rows, TensorRows):
            mask = np.array([np.isin(np.arange(field.shape[0]), chosen) for chosen in each])
            rows = field.around(0, 0, max(greatest(field.lengths), 1))
            common = np.arange(min(taken.shape[2], field.shape[0]))
            amounts = _amounts(taken, common, field.shape, rows.dtype)
            rows -= amounts.masked_fill_(beside(rows, ~mask[:, None]), 0)
            return field._replace(rows=rows_of(rows, field.rows.shapes), margins=None)
        steps, single_frames = [], self.prepared[0]
        for at, chosen in enumerate(each):
            (amounts,) = _amounts(taken[at : at + 1], chosen, field.rows.shape_of(at), field.dtype)
            steps.append(partial(_less if single_frames else _less_by_row, amounts))
        return field.with_step(steps, in_place=True)

    def _each_chosen(self, key: str, field: BatchField, other: BatchField) -> list[np.ndarray]:
        """For vectors whose widths differ by sample. Each takes as much of `mask` as it has."""
        each = []
        for at in range(len(field.lengths)):
            (size,), (has,) = field.rows.shape_of(at), other.rows.shape_of(at)
            chosen = np.flatnonzero(np.ones(size) if self.mask is None else self.mask[:size])
            if size and (size != has if self.mask is None else (chosen >= has).any()):
                raise ConfigError(
                    f"a row of {key!r} has {size} values, but one of {self.other!r} has {has}. "
                    "They need one shape, or a mask over the values that both have."
                )
            each.append(chosen)
        return each

    def _chosen(self, key: str, field: BatchField, other: BatchField) -> np.ndarray:
        chosen = np.flatnonzero(full_mask(self.mask, key, field.shape))
        fits = field.shape == other.shape or (
            self.mask is not None
            and len(field.shape) == len(other.shape)
            and field.shape[:-1] == other.shape[:-1]
            and (chosen < other.shape[-1]).all()
        )
        if not fits or field.rows.shapes or other.rows.shapes:
            raise ConfigError(
                f"a row of {key!r} has shape {field.shape}, but one of {self.other!r} has "
                f"{other.shape}. They need one shape, or a mask over the values that both have."
            )
        return chosen


def _amounts(taken: Array, chosen: np.ndarray, shape: Shape, dtype: Any) -> Array:
    """`[B, n, *shape]`: the `chosen` values of `taken` amid zeros."""
    xp, lead = library_of(taken), tuple(taken.shape[:2])
    amounts = xp.zeros((*lead, *(shape or (1,))), dtype=dtype, device=taken.device)
    chosen, taken = constant(taken, chosen), taken if shape else taken[..., None]
    amounts[..., chosen] = xp.asarray(taken[..., chosen], dtype=dtype)
    return amounts.reshape(*lead, *shape)


class _LessOwnFrame(Rows):
    """Other rows, less `amounts`, which has a row for each chunk. It is done as they are copied."""

    def __init__(self, source: Rows, amounts: np.ndarray) -> None:
        super().__init__(source.shape, source.dtype)
        self._source, self._amounts = source, amounts

    @cached_property
    def _by_chunk(self) -> Rows:
        steps = [partial(_less, amount) for amount in self._amounts]
        return self._source.mapped(steps, self.shape, self.dtype, True)

    def copy_into(self, targets: Sequence[Target]) -> None:
        self._by_chunk.copy_into(targets)

    def gather(
        self, starts: Any, counts: np.ndarray, slots: Slots, allocate: Allocate, pad: Any = 0
    ) -> np.ndarray:
        width = least(counts)
        if not width or width * len(counts) != slots.total:
            return super().gather(starts, counts, slots, allocate, pad)
        rows = self._source.gather(starts, counts, slots, allocate, pad)
        each, step = (
            rows.reshape(len(counts), width, *self.shape),
            block_rows(4 * width * self.row_bytes),
        )
        for at in range(0, len(each), step):  # Broadcasting is slow on a short last axis.
            each[at : at + step] -= self._amounts[at : at + step].repeat(width, axis=1)
        return rows


def _less(amount: np.ndarray, rows: Array, out: Array, _: int) -> Array:
    return np.subtract(rows, amount, out=out)


def _less_by_row(amounts: np.ndarray, rows: Array, out: Array, start: int) -> Array:
    return _less(amounts[start : start + len(rows)], rows, out, start)


@dataclass(frozen=True)
class Pad(FieldStage):
    """Adds zeros at the end of each row's last axis, so that all robots have one width.

    Args:
        size: The new size of that axis. A longer one is refused.
    """

    is_light = True

    size: Count

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if not field.shape or field.time_axis > len(field.shape):
            raise ConfigError(f"the last axis of {key!r} is time, which `pad_to` pads. Use that.")
        if field.shape[-1] > self.size:
            raise ConfigError(
                f"{key!r} has {field.shape[-1]} values on its last axis, more than size "
                f"{self.size}. Raise size."
            )
        shapes = [(*shape[:-1], self.size) for shape in field.rows.shapes or [field.shape]]
        shape: Any = shapes if field.rows.shapes else shapes[0]
        return field.with_batch_step(_padded, shape=shape, axes=field.axes)


def _padded(rows: Array, out: Array, _: int) -> Array:
    head = out[..., : rows.shape[-1]]
    if on_device(rows) or not (rows.flags.c_contiguous and rows.size):
        out[...] = 0
        head[...] = rows
    else:  # NumPy is slow on a short last axis, but not on single items of that size.
        out.view(np.uint8).fill(0)
        item = f"V{rows.shape[-1] * rows.itemsize}"
        head.view(item)[...] = rows.view(item)
    return out


@dataclass(frozen=True)
class Transpose(FieldStage):
    """Serves time as the last axis: `[B, T, F]` becomes `[B, F, T]`."""

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if ENTRY in field.axes:
            raise ConfigError(f"{key!r} holds a list for each frame. Name another kind of field.")
        return field.described(time_axis=len(field.shape) + 1)
