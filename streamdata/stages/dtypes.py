"""The dtypes that a batch is served in."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamdata.batch.arrays import Array, library_of, on_device
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.tensor_rows import TensorRows
from streamdata.dtypes import BFLOAT16, dtype_of, kind_of, to_numpy
from streamdata.errors import ConfigError
from streamdata.stages.arguments import Dtype
from streamdata.stages.base import FieldStage, Stage

# torch can do almost nothing with these unsigned types.
_WIDER: dict[np.dtype, np.dtype] = {
    np.dtype(np.uint16): np.dtype(np.int32),
    np.dtype(np.uint32): np.dtype(np.int64),
}


def check_fits(key: str, values: Array, dtype: np.dtype) -> None:
    """Refuse values that a cast would wrap round, or turn into infinity."""
    if not (0 not in values.shape and _may_not_fit(values.dtype, dtype)):
        return
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    if on_device(values):
        _assert_fits(key, values, dtype, int(limits.min), int(limits.max))
        return
    if dtype.kind == "f":
        values = values[np.isfinite(values)]
        if not len(values):
            return
    for value in (values.min().item(), values.max().item()):
        if not int(limits.min) - 1 < value < int(limits.max) + 1:
            raise ConfigError(f"{key!r} holds {value:g}, which {dtype} can't. Choose a wider type.")


def _assert_fits(key: str, values: Array, dtype: np.dtype, least: int, most: int) -> None:
    """The device checks them by itself, so that nothing waits for it."""
    torch = library_of(values)
    if values.is_floating_point():
        values = values.nan_to_num(0, 0, 0) if dtype.kind == "f" else values
        low, high = (
            end.to(torch.promote_types(end.dtype, torch.float32)) for end in values.aminmax()
        )
        fits = (low.trunc() >= float(least)) & (high < float(most + 1))
    else:
        low, high = (values if values.dtype.is_signed else values.long()).aminmax()
        fits = (low.long() >= least) & (high.long() <= min(most, 2**63 - 1))
    try:
        torch._assert_async(
            fits, f"{key!r} holds a value which {dtype} can't. Choose a wider type."
        )
    except RuntimeError:  # Only the CPU says so at once. Name the value.
        check_fits(key, to_numpy(values), dtype)
        raise


def _may_not_fit(source: Any, dtype: np.dtype) -> bool:
    if dtype.kind in "bV" or (dtype.kind == "f" and dtype.itemsize >= 4):  # V is bfloat16.
        return False
    name = str(source).removeprefix("torch.")
    return not np.can_cast("float32" if name == BFLOAT16 else name, dtype)


def cast(key: str, value: Any, dtype: np.dtype) -> Any:
    """A field, or an array with a value for each chunk."""
    if not hasattr(value, "dtype"):
        raise ConfigError(f"{key!r} holds text, files or a column with gaps, so it has no dtype.")
    if value.dtype == dtype:
        return value
    if not isinstance(value, BatchField):
        check_fits(key, value, dtype)
        return (
            value.to(getattr(library_of(value), dtype.name))
            if on_device(value)
            else value.astype(dtype)
        )
    if kind_of(dtype) != "f" and value.spec.is_sound:
        raise ConfigError(f"it asks for {dtype}, but {key!r} needs a float type.")
    if not _may_not_fit(value.dtype, dtype):
        return value.with_batch_step(_convert, dtype=dtype)
    if isinstance(rows := value.rows, TensorRows):
        check_fits(key, rows.tensor.masked_fill(value.without_data(rows), 0), dtype)
        return value.with_batch_step(_convert, dtype=dtype)
    if value.valid is None:
        return value.with_step(partial(_convert_checked, key, dtype, None), dtype=dtype)
    # Rows that are not valid may hold anything.
    masks = ~value.gaps(int(value.lengths.max()))
    return value.with_step(
        [partial(_convert_checked, key, dtype, one) for one in masks], dtype=dtype
    )


def _convert(rows: Array, out: Array, _: int) -> Array:
    with np.errstate(all="ignore"):
        out[...] = rows
    return out


def _convert_checked(
    key: str, dtype: np.dtype, valid: np.ndarray | None, rows: Array, out: Array, start: int
) -> Array:
    data = rows
    if valid is not None:
        valid = valid[max(start, 0) : start + len(rows)]
        data = rows[max(-start, 0) :][: len(valid)][valid]
    check_fits(key, data, dtype)
    return _convert(rows, out, start)


@dataclass(frozen=True)
class Cast(FieldStage):
    """Changes the type of a field or a column. This is `dtypes`.

    A value that the new type can't hold is an error. Floats lose their fraction to an integer type.

    Args:
        dtype: A NumPy or torch dtype, or its name.
    """

    is_light = True

    dtype: Dtype

    def apply(self, batch: Batch) -> None:
        for target, source in self.sources().items():
            batch.put(target, self.change(source, batch[source], batch), replace=target == source)

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        return cast(key, field, dtype_of(self.dtype))


@dataclass(frozen=True)
class DefaultDtypes(Stage):
    """Narrows the keys in `narrowed` from float64, and widens what torch can't use.

    It leaves the keys in `chosen`, whose type the user has given.
    """

    is_light = True

    narrowed: Collection[str]
    chosen: Collection[str]

    def apply(self, batch: Batch) -> None:
        for key, value in batch.items():
            if (dtype := getattr(value, "dtype", None)) is None or key in self.chosen:
                continue
            if key in self.narrowed and dtype == np.float64:
                batch[key] = cast(key, value, np.dtype(np.float32))
            elif dtype in _WIDER:
                batch[key] = cast(key, value, _WIDER[dtype])
