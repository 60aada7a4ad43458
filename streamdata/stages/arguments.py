"""The types of the built-in stages' arguments, and how they are checked."""

import dataclasses
import functools
import math
import re
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field, PlainValidator

from streamdata.dtypes import dtype_of, kind_of
from streamdata.errors import ConfigError


def _span(value: Any) -> int | str:
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d+)? ?s", value.strip()):
        return value.strip()
    try:
        if not isinstance(value, bool) and 0 <= float(value) < 2**31 and float(value).is_integer():
            return int(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{value!r} is neither a whole number of frames, nor seconds such as '10s'")


def in_seconds(span: int | str, frame_rate: np.ndarray) -> np.ndarray:
    """A `Span` for each chunk."""
    if isinstance(span, str):
        return np.full(len(frame_rate), float(span[:-1]))
    return span / frame_rate


class Range(NamedTuple):
    low: float
    high: float


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _level(value: Any) -> Range | tuple[float | None, ...]:
    try:
        if isinstance(value, Range | Mapping):
            given = value._asdict() if isinstance(value, Range) else value
            ends = Range(**{str(key).lower(): _number(end) for key, end in given.items()})
            if ends.low <= ends.high:
                return ends
        elif not isinstance(value, list | tuple):
            return Range(_number(value), _number(value))
        elif value:
            return tuple(None if choice is None else _number(choice) for choice in value)
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"{value!r} is not a number, a range such as {{low: 0, high: 10}}, or a list of choices"
    )


def share_in_effect(level: Range | tuple[float | None, ...]) -> float:
    """How often a `Level` is not None."""
    return sum(choice is not None for choice in level) / len(level)


def draw_level(level: Range | tuple[float | None, ...], chances: np.ndarray) -> np.ndarray:
    """A number of a `Level` for each chance in [0, 1). `share_in_effect` deals with None."""
    if isinstance(level, Range):
        return level.low + chances * (level.high - level.low)
    choices = np.array([choice for choice in level if choice is not None] or [0.0])
    return choices[(chances * len(choices)).astype(np.int64)]


def _dtype(value: Any) -> str:
    try:
        if kind_of(dtype := dtype_of(value.lower() if isinstance(value, str) else value)) in "biuf":
            return dtype.name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError(f"{value!r} is not a NumPy dtype such as 'float32'")


def _keys(value: Any) -> str | tuple[str, ...]:
    if isinstance(value, str) and value:
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(key, str) for key in value):
        return tuple(value)
    raise ValueError(f"{value!r} is neither a key of the batch nor a list of them")


def listed(keys: str | tuple[str, ...]) -> tuple[str, ...]:
    return (keys,) if isinstance(keys, str) else keys


def both_sides(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


Count = Annotated[int, Field(ge=1, lt=2**31)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
AnyCase = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)
Scales = tuple[Annotated[Share, Field(gt=0)], Annotated[Share, Field(gt=0)]]
Degrees = Annotated[float, Field(ge=0, le=180)]
Side = Annotated[int, Field(ge=1, le=1 << 14)]
Size = Side | tuple[Side, Side]
Interpolation = Annotated[Literal["nearest", "bilinear", "bicubic"], AnyCase]
Resizing = Annotated[Literal["nearest", "bilinear", "bicubic", "area"], AnyCase]
_Effect = Annotated[Literal["none", "mirror", "crop", "rotate"], AnyCase]
Effects = Annotated[tuple[_Effect, ...], Field(min_length=1)]
Dtype = Annotated[str, PlainValidator(_dtype)]
Span = Annotated[int | str, PlainValidator(_span)]  # model frames, or seconds such as "10s"
Level = Annotated[Any, PlainValidator(_level)]  # a number, {low, high}, or a list of choices
Keys = Annotated[str | tuple[str, ...], PlainValidator(_keys)]


@functools.cache
def _validators(kind: type) -> dict[str, pydantic.TypeAdapter[Any]]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return {one.name: pydantic.TypeAdapter(hints[one.name]) for one in dataclasses.fields(kind)}


def check_arguments(stage: Any) -> None:
    """Hold the arguments of a frozen dataclass to their annotations, and make them plain."""
    for name, validator in _validators(stage.__class__).items():
        value = getattr(stage, name)
        try:
            object.__setattr__(stage, name, validator.validate_python(value))
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False)[0]
            cause = first["msg"].removeprefix("Value error, ")
            cause += "" if first["type"] == "value_error" else f", not {value!r}"
            raise ConfigError(f"{type(stage).__name__}, argument {name}: {cause}.") from None
