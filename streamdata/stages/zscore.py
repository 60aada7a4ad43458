"""`(x - mean) / std`, by given statistics or by each chunk's own."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, FiniteFloat

from streamdata.batch.arrays import Array, beside, library_of, on_device
from streamdata.batch.axes import CHANNEL, ENTRY, VIEW
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.dtypes import to_numpy
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Positive
from streamdata.stages.base import ChanceStage
from streamdata.stages.selection import Selection

# While the mean is within this many standard deviations of zero, float32 arithmetic is good to a
# millionth of one.
_NEAR_ZERO = 8
_LONG_ROW = 4096  # values; NumPy is twice as fast on rows this long as on short ones
_BLOCK_VALUES = 1 << 16

_Listed = BeforeValidator(lambda v: v.tolist() if hasattr(v, "tolist") else v)


class Standardizer:
    """A step that gives `(rows - mean) / std` as `dtype`. No digit is lost before that last cast.

    `mean` and `std` broadcast against a row.
    """

    def __init__(self, mean: np.ndarray, std: np.ndarray, dtype: np.dtype) -> None:
        if mean.shape != std.shape:
            mean, std = np.broadcast_arrays(mean, std)
        self._dtype, self._shaped = dtype, np.array([mean, 1 / std], np.float64)
        self.shape = mean.shape
        self._float32_will_do = dtype == np.float32 and (np.abs(mean) <= _NEAR_ZERO * std).all()
        exact = self._shaped
        # Statistics of the last axes are repeated, so that many rows can be taken as one.
        self._tiled = mean.size > 1 and 1 not in mean.shape[np.greater(mean.shape, 1).argmax() :]
        if self._tiled:
            exact = np.tile(exact.reshape(2, -1), -(-_LONG_ROW // mean.size))
        with np.errstate(over="ignore"):
            self._terms: dict[type, np.ndarray] = {
                np.float64: exact,
                np.float32: exact.astype(np.float32),
            }

    def __call__(self, rows: Array, out: Array, _: int) -> Array:
        if on_device(rows):
            return self._on_device(rows, out)
        quick = self._float32_will_do and np.can_cast(rows.dtype, np.float32)
        mean, factor = self._terms[np.float32 if quick else np.float64]
        if out.dtype != mean.dtype:
            out = np.empty(rows.shape, mean.dtype)
        with np.errstate(all="ignore"):  # Rows that are not valid may hold anything.
            if rows.dtype != out.dtype:  # A plain cast is much quicker than mixed arithmetic.
                out[...] = rows
                rows = out
            if self._tiled:
                _standardize_flat(rows.reshape(-1), out.reshape(-1), mean, factor)
            else:
                np.subtract(rows, mean, out=out)
                out *= factor
        return out if out.dtype == self._dtype else out.astype(self._dtype)

    def _on_device(self, rows: Array, out: Array) -> Array:
        """Some devices lack float64, so the mean is taken off in two parts instead."""
        (mean, factor), wide = self._shaped, rows.itemsize > 4
        coarse = mean if wide else mean.astype(np.float32)
        terms = np.array([coarse, mean - coarse, factor], coarse.dtype)
        coarse, rest, factor = beside(rows, terms)
        out[...] = (rows.to(coarse.dtype) - coarse - rest) * factor
        return out


def _standardize_flat(
    values: np.ndarray, results: np.ndarray, mean: np.ndarray, factor: np.ndarray
) -> None:
    rest = len(values) % len(mean)
    head = np.subtract(values[:rest], mean[:rest], out=results[:rest])
    head *= factor[:rest]
    long_rows = results[rest:].reshape(-1, len(mean))
    np.subtract(values[rest:].reshape(long_rows.shape), mean, out=long_rows)
    long_rows *= factor


@dataclass(frozen=True)
class Standardize(ChanceStage):
    """`(x - mean) / std` as float32, or as float64 if the field is. Padding keeps its value.

    What is not given comes from the chunk's own valid rows: for each view and channel of pictures,
    for each channel of sound, and for each value of any other row. Values that never change
    become 0.

    Args:
        mean: One number, or one for each channel or each value on the last axis. uint8 pictures
            run from 0 to 255.
        std: Likewise.
    """

    is_light = True

    mean: Annotated[FiniteFloat | tuple[FiniteFloat, ...] | None, _Listed] = None
    std: Annotated[Positive | tuple[Positive, ...] | None, _Listed] = None

    @property
    def uses_whole_chunk(self) -> bool:
        return self.mean is None or self.std is None

    def prepare(self, selection: Selection) -> tuple[bool, dict[Any, Standardizer]]:
        """Whether chunks have one frame at most; and room for the steps of given statistics."""
        return selection.longest == 1, {}

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if ENTRY in field.axes:
            raise ConfigError(f"{key!r} holds a list for each frame. Name another kind of field.")
        dtype = np.dtype(np.float64 if field.dtype == np.float64 else np.float32)
        (one_frame, known), form = self.prepared, (field.axes, field.shape[-3:], dtype)
        if form in known:
            return field.with_step(known[form], dtype=dtype)
        mean, std = (_given(name, getattr(self, name), key, field) for name in ("mean", "std"))
        if mean is not None and std is not None:
            step = Standardizer(mean, std, dtype)
            return field.with_step(
                step if field.rows.shapes else known.setdefault(form, step), dtype=dtype
            )
        if _is_one_row(field, one_frame):
            raise ConfigError(
                f"{key!r} has a single row in each chunk, which its own statistics would turn to "
                "zeros. Give mean and std, or use Normalize for the statistics of the corpus."
            )
        field, axes, steps = field.evaluated(batch.allocate), _pooled_axes(field), []
        for at in range(len(field.lengths)):
            rows = field.values(at)
            own_mean, own_std = _moments(rows, axes) if std is None else (_mean(rows, axes), std)
            centre, scale = own_mean if mean is None else mean, own_std if std is None else std
            steps.append(Standardizer(centre, scale, dtype))
        return field.with_step(steps, dtype=dtype)


def _is_one_row(field: BatchField, one_frame: bool) -> bool:
    """Whether the config leaves statistics only one value, whatever the data."""
    if field.spec.has_pictures:
        return False
    if field.spec.clock == "frames":
        return one_frame
    has_fixed_length = field.rate is None and field.valid is None and not field.spec.says_lengths
    return has_fixed_length and field.lengths.max() == 1


def _given(name: str, value: Any, key: str, field: BatchField) -> np.ndarray | None:
    """An argument in a shape that broadcasts against a row."""
    if not isinstance(value, tuple):
        return None if value is None else np.array(value)
    shape = field.shape or (1,)
    axis = field.axes.index(CHANNEL) if CHANNEL in field.axes else len(shape) - 1
    if len(value) not in (1, shape[axis]):
        raise ConfigError(
            f"{name} has {len(value)} numbers, but a row of {key!r} has shape {field.shape}. Give "
            "one number, or one for each channel."
        )
    return np.reshape(value, () if len(value) == 1 else (-1, *[1] * (len(shape) - 1 - axis)))


def _pooled_axes(field: BatchField) -> tuple[int, ...]:
    """The axes of a chunk that its statistics run over. Axis 0 is time."""
    names = field.axes if field.spec.has_pictures else ()
    return (0, *(axis for axis, name in enumerate(names, 1) if name not in (CHANNEL, VIEW)))


def _mean(rows: Array, axes: tuple[int, ...]) -> np.ndarray:
    """That of `_moments`, in one pass where all values are finite."""
    if not on_device(rows) and rows.size:
        with np.errstate(all="ignore"):
            mean = rows.mean(axes, np.float64, keepdims=True)[0]
        if np.isfinite(mean).all():
            return mean
    return _moments(rows, axes)[0]


def _moments(rows: Array, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of the finite values, in blocks."""
    xp = library_of(rows)
    shape = [1 if axis in axes else size for axis, size in enumerate(rows.shape)]
    if math.prod(shape) == 1 and (quick := _moments_in_one_pass(rows)):
        return np.full(shape[1:], quick[0]), np.full(shape[1:], quick[1])
    count, mean, squares = np.zeros((3, *shape))
    step = max(_BLOCK_VALUES // max(math.prod(rows.shape[1:]), 1), 1)
    step = max(len(rows), 1) if on_device(rows) else step
    dtype = xp.float32 if on_device(rows) and rows.itemsize <= 4 else xp.float64
    for start in range(0, len(rows) if math.prod(rows.shape) else 0, step):
        block = xp.asarray(rows[start : start + step], dtype=dtype, copy=True)
        size: Any = math.prod(block.shape[axis] for axis in axes)
        gaps = None
        if not xp.isfinite(total := block.sum(axis=axes, keepdims=True)).all():
            gaps = ~xp.isfinite(block)
            block[gaps] = 0
            total, size = block.sum(axis=axes, keepdims=True), size - gaps.sum(axes, keepdims=True)
        block -= (centre := total / (size + (size == 0)))
        if gaps is not None:
            block[gaps] = 0
        size = to_numpy(size)
        rest = to_numpy(block.sum(axis=axes, keepdims=True)) / np.maximum(size, 1)  # from rounding
        block *= block
        squares += to_numpy(block.sum(axis=axes, keepdims=True)) - size * rest**2
        # Chan's rule joins the moments of two sets.
        shift, share = to_numpy(centre) - mean + rest, size / np.maximum(count + size, 1)
        squares += shift**2 * count * share
        mean += shift * share
        count += size
    std = np.sqrt(np.maximum(squares, 0) / np.maximum(count, 1))
    return mean[0], np.where(std > 1e-12 * np.abs(mean), std, 1)[0]


def _moments_in_one_pass(values: Array) -> tuple[float, float] | None:
    """Ten times as fast. None where it would lose digits, or a value is not finite."""
    if on_device(values) or values.dtype not in (np.uint8, np.float32) or not values.size:
        return None
    import cv2

    mean, std = (float(moment.item()) for moment in cv2.meanStdDev(values.reshape(1, -1)))
    return (mean, std) if abs(mean) < _NEAR_ZERO * std < math.inf else None
