"""`(x - mean) / std`, by given statistics or by each chunk's own."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, FiniteFloat

from streamdata.batch.arrays import Array, constant, library_of, on_device
from streamdata.batch.axes import CHANNEL, ENTRY, VIEW
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.tensor_rows import TensorRows
from streamdata.dtypes import dtype_of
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
            terms = device_terms(
                self._shaped[0], self._shaped[1], dtype_of(rows.dtype), self._dtype
            )
            coarse, rest, factor = (constant(out, one) for one in terms)
            return scaled_on_device(coarse, rest, factor, rows, out, 0)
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


def device_terms(
    mean: np.ndarray, factor: np.ndarray, source: np.dtype, result: np.dtype
) -> list[np.ndarray]:
    """The mean in two parts, so that no digit is lost without float64; and the factor."""
    floats = np.float64 if np.float64 in (source, result) else np.float32
    coarse = (
        mean.clip(-(2.0**62), 2.0**62).astype(np.int64) if _is_wide(source) else mean.astype(floats)
    )
    return [np.asarray(coarse), np.asarray(mean - coarse, floats), np.asarray(factor, floats)]


def _is_wide(dtype: np.dtype) -> bool:
    """Whether it has whole numbers that float32 lacks."""
    return dtype.kind in "iu" and dtype.itemsize >= 4


def scaled_on_device(
    coarse: Array, rest: Array, factor: Array, rows: Array, _: Array, __: int
) -> Array:
    return (rows.to(coarse.dtype) - coarse).to(rest.dtype).sub_(rest).mul_(factor)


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
            return field.with_batch_step(known[form], dtype=dtype)
        mean, std = (_given(name, getattr(self, name), key, field) for name in ("mean", "std"))
        if mean is not None and std is not None:
            step = Standardizer(mean, std, dtype)
            return field.with_batch_step(
                step if field.rows.shapes else known.setdefault(form, step), dtype=dtype
            )
        if _is_one_row(field, one_frame):
            raise ConfigError(
                f"{key!r} has a single row in each chunk, which its own statistics would turn to "
                "zeros. Give mean and std, or use Normalize for the statistics of the corpus."
            )
        if isinstance(field.rows, TensorRows):
            return field.holding(_by_own_moments(field, field.rows, mean, std))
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


def _by_own_moments(
    field: BatchField, rows: TensorRows, mean: np.ndarray | None, std: np.ndarray | None
) -> Array:
    """All chunks on a device. The mean is taken off in two parts, as in `device_terms`."""
    tensor, torch = rows.tensor, library_of(rows.tensor)
    floats = torch.float64 if field.dtype == np.float64 else torch.float32
    axes, gaps = [axis + 1 for axis in _pooled_axes(field)], field.without_data(rows)
    gaps = gaps | ~tensor.isfinite() if tensor.is_floating_point() else gaps.expand_as(tensor)
    count = (~gaps).sum(axes, keepdim=True).clamp_(min=1)

    def average(values: Array) -> Array:
        return values.masked_fill(gaps, 0).sum(axes, keepdim=True) / count

    centre = average(tensor.to(floats))
    centred = tensor.long() - centre.long() if _is_wide(field.dtype) else tensor - centre
    centred = centred.to(floats)
    centred -= average(centred)
    if std is None:
        own = average(centred.square()).sqrt_()
        factor = own.reciprocal().masked_fill_(own <= 1e-12 * centre.abs(), 1)
    else:
        factor = constant(centred, np.asarray(1 / std))
    if mean is None:
        return centred.mul_(factor)
    coarse, rest, _ = device_terms(mean, mean, field.dtype, np.dtype(np.float32))
    return scaled_on_device(
        constant(centred, coarse), constant(centred, rest), factor, tensor, None, 0
    )


def _mean(rows: Array, axes: tuple[int, ...]) -> np.ndarray:
    """That of `_moments`, in one pass where all values are finite."""
    if rows.size:
        with np.errstate(all="ignore"):
            mean = rows.mean(axes, np.float64, keepdims=True)[0]
        if np.isfinite(mean).all():
            return mean
    return _moments(rows, axes)[0]


def _moments(rows: Array, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of the finite values, in blocks."""
    shape = [1 if axis in axes else size for axis, size in enumerate(rows.shape)]
    if math.prod(shape) == 1 and (quick := _moments_in_one_pass(rows)):
        return np.full(shape[1:], quick[0]), np.full(shape[1:], quick[1])
    count, mean, squares = np.zeros((3, *shape))
    step = max(_BLOCK_VALUES // max(math.prod(rows.shape[1:]), 1), 1)
    for start in range(0, len(rows) if math.prod(rows.shape) else 0, step):
        block = rows[start : start + step].astype(np.float64)
        size: Any = math.prod(block.shape[axis] for axis in axes)
        gaps = None
        if not np.isfinite(total := block.sum(axis=axes, keepdims=True)).all():
            gaps = ~np.isfinite(block)
            block[gaps] = 0
            total, size = block.sum(axis=axes, keepdims=True), size - gaps.sum(axes, keepdims=True)
        block -= (centre := total / (size + (size == 0)))
        if gaps is not None:
            block[gaps] = 0
        rest = block.sum(axis=axes, keepdims=True) / np.maximum(size, 1)  # from rounding
        block *= block
        squares += block.sum(axis=axes, keepdims=True) - size * rest**2
        # Chan's rule joins the moments of two sets.
        shift, share = centre - mean + rest, size / np.maximum(count + size, 1)
        squares += shift**2 * count * share
        mean += shift * share
        count += size
    std = np.sqrt(np.maximum(squares, 0) / np.maximum(count, 1))
    return mean[0], np.where(std > 1e-12 * np.abs(mean), std, 1)[0]


def _moments_in_one_pass(values: Array) -> tuple[float, float] | None:
    """Ten times as fast. None where it would lose digits, or a value is not finite."""
    if values.dtype not in (np.uint8, np.float32) or not values.size:
        return None
    import cv2

    mean, std = (float(moment.item()) for moment in cv2.meanStdDev(values.reshape(1, -1)))
    return (mean, std) if abs(mean) < _NEAR_ZERO * std < math.inf else None
