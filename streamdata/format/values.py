"""Checks on the arrays that users hand in. Each message continues "field 'name' ..."."""

import warnings
from typing import Any

import numpy as np

from streamdata.dtypes import dtype_of, kind_of, to_numpy
from streamdata.errors import ConfigError, SampleError
from streamdata.levels import MAX_FLOAT_PEAK, MUCH_CLIPPED, LevelMeter, as_pcm

RATES = range(1000, 384_001)  # that sound may be brought to


def check_rates(fps: float | None, sample_rate: int | None) -> None:
    """Those that a user asks for."""
    if fps is not None and not 0.01 <= fps <= 1000:
        raise ConfigError(f"The frame rate is {fps:g}. Give 0.01 to 1000 a second.")
    if sample_rate is not None and sample_rate not in RATES:
        raise ConfigError(f"The sample rate is {sample_rate}. Give {RATES[0]} to {RATES[-1]} Hz.")


def is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and value is not True and 0 < int(value) < 2**31


def are_offsets(offsets: np.ndarray, total: int) -> bool:
    ends_fit = len(offsets) > 0 and offsets[0] == 0 and offsets[-1] == total
    return bool(ends_fit and (offsets[1:] >= offsets[:-1]).all())


def _numbers(value: Any) -> np.ndarray:
    try:
        is_listed = isinstance(value, list | tuple) and value and hasattr(value[0], "detach")
        array = to_numpy(list(map(to_numpy, value)) if is_listed else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SampleError(f"is not an array: {error}") from None
    if kind_of(array.dtype) not in "biuf":
        raise SampleError(f"has dtype {array.dtype}, but must hold numbers")
    return array


def checked(
    value: Any, dtype: str, shape: tuple[int | None, ...], *, part: str = "", cast: bool = False
) -> np.ndarray:
    """`value` as a contiguous array. Only plain lists, or `cast`, may change dtype on the way."""
    dtype = dtype_of(dtype).name
    array, subject = _numbers(value), f"has {part} of" if part else "has"
    if array.shape == (0,) and shape[0] in (None, 0):
        array = np.empty([size or 0 for size in shape], dtype)
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        expected = str(shape).replace("None", "n")
        raise SampleError(f"{subject} shape {array.shape}, but must have shape {expected}")
    if array.dtype.name == dtype:
        return np.ascontiguousarray(array, dtype)
    if cast or isinstance(value, list | tuple):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if kind_of(converted.dtype) == "f":
            if (np.isfinite(converted) != np.isfinite(array)).any():
                raise SampleError(f"{subject} numbers too large for {dtype}. Use a wider dtype")
            return converted
        if np.array_equal(converted, array):
            return converted
    raise SampleError(f"{subject} dtype {array.dtype}, but must be {dtype}. Convert it first")


def pcm(value: Any, channels: int) -> np.ndarray:
    """Sound as int16, time first. Floats are taken as -1..1."""
    array = _numbers(value)
    if array.ndim == 2 and array.shape[0] == channels != array.shape[1]:
        array = array.T  # Decoders put the channels first.
    if channels == 1 and array.shape[1:] == (1,):
        array = array[:, 0]
    if kind_of(array.dtype) == "f":
        _check_level(array)
        array = as_pcm(array)
    elif array.dtype.name != "int16":
        raise SampleError(f"has dtype {array.dtype}, but must be int16, or float in -1..1")
    return checked(array, "int16", (None,) if channels == 1 else (None, channels))


def _check_level(sound: np.ndarray) -> None:
    """Nothing becomes a square wave or silence without a word."""
    peak = max(sound.max(initial=0), -sound.min(initial=0))
    if not np.isfinite(peak):
        raise SampleError("has NaN or infinite values. Replace them")
    if peak > MAX_FLOAT_PEAK:
        raise SampleError(
            f"has floats that reach {peak:,.0f}, but they must lie in -1..1. If they are in int16 "
            "units, divide them by 32768"
        )
    if peak > 1 and (clipped := np.count_nonzero(abs(sound) > 1)) > MUCH_CLIPPED * sound.size:
        warnings.warn(
            f"{clipped:,} of {sound.size:,} values of a sample's sound lie beyond -1..1, and are "
            f"clipped. Divide it by its peak, {peak:.2f}.",
            stacklevel=2,
        )


def levels(sound: np.ndarray) -> tuple[float, float, float]:
    meter = LevelMeter()
    meter.add(sound)
    return meter.levels()
