"""Stages that bring pictures to a size."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator

from streamdata.errors import ConfigError
from streamdata.stages import pixels
from streamdata.stages.arguments import (
    AnyCase,
    Positive,
    Range,
    Resizing,
    Side,
    Size,
    both_sides,
)
from streamdata.stages.picture_stage import Change, Draw, PictureShape, PictureStage
from streamdata.stages.pixels import Box

_MOST_PIXELS = 1 << 28
_MOST_RATIO = 50  # YAML reads 16:9 without quotes as 969, and 1:1 as 61.
_LEEWAY = 1.05  # `total` leaves this much room above `low`, as in Qwen-VL.


@dataclass(frozen=True)
class Resize(PictureStage):
    """Resizes pictures, with antialiasing.

    Args:
        size: `(height, width)`; or one number for the shorter side, which keeps the aspect ratio.
        fit: `pad` keeps the aspect ratio, and centres the whole picture on black. One number is
            then a square.
        interpolation: `nearest`, `bilinear`, `bicubic`, or `area`, which enlarges bicubically.
    """

    size: Size
    fit: Annotated[Literal["stretch", "pad"], AnyCase] = "stretch"
    interpolation: Resizing = "bilinear"

    @property
    def sides(self) -> tuple[int, int] | None:
        keeps_ratio = isinstance(self.size, int) and self.fit == "stretch"
        return None if keeps_ratio else both_sides(self.size)

    def resized(self, sizes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return self.size * sizes // sizes.min(axis=1, keepdims=True)

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        result = self.result(picture, draw)
        place = _within(picture, result) if self.fit == "pad" else Box(0, 0, *result[:2])
        operation = pixels.resizing(self.interpolation, picture, place)
        return Change(None if result == picture else operation, result)


def _within(picture: PictureShape, room: PictureShape) -> Box:
    """The largest place for the whole picture, in the centre."""
    shrink = max(picture.height / room.height, picture.width / room.width)
    height, width = (max(int(side / shrink + 1e-9), 1) for side in picture[:2])
    return Box((room.height - height) // 2, (room.width - width) // 2, height, width)


def _area(value: Any) -> int | Range:
    try:
        if isinstance(value, Range | Mapping):
            given = value._asdict() if isinstance(value, Range) else value
            ends = {"low": 0} | {str(key).lower(): int(end) for key, end in given.items()}
            if 0 <= (area := Range(**ends)).low <= area.high and 1 <= area.high <= _MOST_PIXELS:
                return area
        elif not isinstance(value, bool) and 1 <= int(value) <= _MOST_PIXELS:
            return int(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(
        f"{value!r} is neither an area such as 65536, nor a range such as {{low: 0, high: 65536}}"
    )


def _ratios(value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    try:
        ratios = tuple(map(_ratio, value if isinstance(value, list | tuple) else [value]))
        if ratios and all(1 / _MOST_RATIO <= ratio <= _MOST_RATIO for ratio in ratios):
            return ratios
    except (TypeError, ValueError, ArithmeticError):
        pass
    raise ValueError(
        f"{value!r} is neither 'all' nor a list of widths over heights, such as [1, '16:9']. "
        "In YAML, put '16:9' in quotes"
    )


def _ratio(value: Any) -> float:
    width, _, height = str(value).replace("/", ":").partition(":")
    return float(width) / float(height or 1)


@dataclass(frozen=True)
class Fit(PictureStage):
    """Resizes each sample to an area. The plan knows the result, so a batch can agree on it.

    Args:
        pixels: The area, which rounding only lowers. Or a range `{low, high}`, within which
            pictures keep their size, but for `multiple`.
        multiple: Both sides are a multiple of this.
        total: The most area for all of a chunk's frames together. It gives way to `low`.
        ratios: Widths over heights, such as `[1, "16:9"]`. A picture covers the nearest, and is
            cropped at the centre. `all` is each from about 1:4 to 4:1 that `multiple` allows.
        interpolation: `nearest`, `bilinear`, `bicubic`, or `area`, which enlarges bicubically.
    """

    pixels: Annotated[Any, PlainValidator(_area)]
    multiple: Side = 1
    total: Positive | None = None
    ratios: Annotated[Any, PlainValidator(_ratios)] | None = None
    interpolation: Resizing = "bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        most = self.pixels.high if isinstance(self.pixels, Range) else self.pixels
        if most < self.multiple**2:
            raise ConfigError(
                f"Fit: no picture of {most} pixels has sides in multiples of {self.multiple}. "
                "Give `pixels` as an area: height times width."
            )

    @property
    def goes_by_length(self) -> bool:
        return self.total is not None

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        result = self.result(picture, draw)
        place = _covering(picture, result) if self.ratios else Box(0, 0, *result[:2])
        operation = pixels.resizing(self.interpolation, picture, place)
        words = f"{result.width}x{result.height}"
        return Change(None if result == picture else operation, result, words)

    def resized(self, sizes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        is_range = isinstance(self.pixels, Range)
        low, high = self.pixels if is_range else (0, self.pixels)
        most = np.full(len(sizes), float(high))
        if self.total:
            most = most.clip(max=(self.total / frames.clip(1)).clip(int(low * _LEEWAY)))
        box = self._box(sizes) if isinstance(self.ratios, tuple) else sizes
        shrunk = self._bucket(sizes, most) if self.ratios == "all" else None
        if not is_range:
            # Pictures of one ratio must get one size, whatever floats make of their own.
            return self._scaled(box, most * (1 + 1e-9), np.floor) if shrunk is None else shrunk
        if shrunk is None:
            shrunk = self._scaled(box, most, np.floor)
        kept = self._in_multiples(box, np.floor if self.ratios else np.round)
        too_large = (box if self.ratios else kept).prod(axis=1) > most
        if (too_small := kept.prod(axis=1) < low).any():
            kept[too_small] = self._scaled(box[too_small], low, np.ceil)
        return np.where(too_large[:, None], shrunk, kept)

    def _in_multiples(self, sides: np.ndarray, rounded: Callable[..., Any]) -> np.ndarray:
        return rounded(sides / self.multiple).astype(np.int64).clip(1) * self.multiple

    def _scaled(self, sides: np.ndarray, area: Any, rounded: Callable[..., Any]) -> np.ndarray:
        """In the same order of operations as Qwen-VL, since a last bit can tip the rounding."""
        if rounded is np.ceil:
            return self._in_multiples(sides * np.sqrt(area / sides.prod(axis=1))[:, None], rounded)
        return self._in_multiples(sides / np.sqrt(sides.prod(axis=1) / area)[:, None], rounded)

    def _box(self, sizes: np.ndarray) -> np.ndarray:
        """The largest part of each picture that has the nearest of `ratios`."""
        ratios, (heights, widths) = np.array(self.ratios), sizes.T
        nearest = ratios[_nearest(ratios, widths / heights)]
        box = np.minimum(heights, widths / nearest), np.minimum(widths, heights * nearest)
        return np.stack(box, axis=1) + 1e-9

    def _bucket(self, sizes: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """The size of nearest ratio, among all in multiples that just fit into each area."""
        result, step = np.empty_like(sizes), self.multiple
        for area in np.unique(areas).tolist():
            side, these = math.isqrt(int(area)), areas == area
            short = np.arange(max(side // 2 // step, 1) * step, max(side, 1) + step, step)
            pairs = np.stack([short, self._in_multiples(area // short, np.floor)], axis=1)
            widths, heights = np.unique([*pairs, *pairs[:, ::-1]], axis=0).T
            nearest = _nearest(widths / heights, sizes[these, 1] / sizes[these, 0])
            result[these] = np.stack([heights, widths], axis=1)[nearest]
        return result


def _nearest(choices: np.ndarray, values: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(values, return_inverse=True)
    return np.abs(choices - distinct[:, None]).argmin(axis=1)[places]


def _covering(picture: PictureShape, room: PictureShape) -> Box:
    """The smallest place at which the picture fills the room, about the centre."""
    scale = max(room.height / picture.height, room.width / picture.width)
    height, width = (int(side * scale + 0.5) for side in picture[:2])
    return Box(-((height - room.height) // 2), -((width - room.width) // 2), height, width)
