"""Stages that cut a box out of pictures, or blank one."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from streamdata.dtypes import kind_of
from streamdata.errors import ConfigError
from streamdata.stages import pixels
from streamdata.stages.arguments import (
    AnyCase,
    Positive,
    Resizing,
    Scales,
    Share,
    Size,
    both_sides,
)
from streamdata.stages.picture_stage import Change, Draw, PictureShape, PictureStage
from streamdata.stages.pixels import Box

_ATTEMPTS = 10  # to find a box of a drawn area and ratio that fits, as in torchvision


@dataclass(frozen=True)
class _Cutting(PictureStage):
    size: Size
    views: Annotated[int, Field(ge=1, le=256)] | None = dataclasses.field(
        default=None, kw_only=True
    )

    @property
    def sides(self) -> tuple[int, int]:
        return both_sides(self.size)

    @property
    def new_views(self) -> int:
        return self.views or 0


@dataclass(frozen=True)
class Crop(_Cutting):
    """Cuts a box out of the pictures.

    Args:
        size: `(height, width)`, or one number for a square.
        random: Draw the box's place for each chunk, rather than take the centre.
        views: Serve this many boxes, as `[B, V, T, ...]`. Unless they are random, they are spread
            evenly along the side that has more room.
    """

    random: bool = False

    @property
    def draws(self) -> int:
        return 2 if self.random else 0

    def check_dtype(self, key: str, dtype: np.dtype) -> None:
        """Any will do."""

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        height, width = self.sides
        down, across = picture.height - height, picture.width - width
        if down < 0 or across < 0:
            raise ValueError(
                f"pictures of {picture.height} x {picture.width} are smaller than the crop of "
                f"{height} x {width}. Lower its size, or put Resize before it."
            )
        top, left = round(down / 2), round(across / 2)
        if self.random:
            top, left, *_ = placed(height, width, picture, draw.chances)
        elif (gaps := self.view_count - 1) and down > across:
            top = draw.view * down // gaps
        elif gaps:
            left = draw.view * across // gaps
        box, result = Box(top, left, height, width), PictureShape(height, width, picture.channels)
        return Change(pixels.keep, result, f"at {left},{top}", box)


@dataclass(frozen=True)
class RandomResizedCrop(_Cutting):
    """Cuts out a random box for each chunk, and resizes it.

    Args:
        size: The result's `(height, width)`, or one number for a square.
        scale: The least and the greatest share of the picture's area that the box takes.
        ratio: The least and the greatest width of the box, over its height.
        interpolation: `nearest`, `bilinear`, `bicubic`, or `area`, which enlarges bicubically.
        views: Serve this many boxes, as `[B, V, T, ...]`.
    """

    scale: Scales = (0.08, 1.0)
    ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    interpolation: Resizing = "bilinear"

    @property
    def draws(self) -> int:
        return 2 + 2 * _ATTEMPTS

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        for width, height in _drawn_sides(picture, self.scale, self.ratio, draw.chances[2:]):
            if 0 < height <= picture.height and 0 < width <= picture.width:
                box = placed(height, width, picture, draw.chances)
                break
        else:  # Take the largest box in the centre whose ratio is allowed.
            narrowest, widest = sorted(self.ratio)
            height = max(min(picture.height, round(picture.width / narrowest)), 1)
            width = max(min(picture.width, round(picture.height * widest)), 1)
            box = Box((picture.height - height) // 2, (picture.width - width) // 2, height, width)
        result = PictureShape(*self.sides, picture.channels)
        operation = pixels.resizing(self.interpolation, box[2:], Box(0, 0, *self.sides))
        return Change(operation, result, str(box), box)


def placed(height: int, width: int, picture: PictureShape, chances: Sequence[float]) -> Box:
    """A box at the place that the first two chances stand for."""
    top = int(chances[0] * (picture.height - height + 1))
    return Box(top, int(chances[1] * (picture.width - width + 1)), height, width)


def _drawn_sides(
    picture: PictureShape, scale: Sequence[float], ratios: Sequence[float], chances: Sequence[float]
) -> Iterator[tuple[int, int]]:
    """For each two chances, two sides. Their ratio is that of the first to the second."""
    (least, most), (lowest, highest) = sorted(scale), sorted(ratios)
    for area_chance, ratio_chance in zip(chances[::2], chances[1::2], strict=True):
        area = picture.height * picture.width * (least + area_chance * (most - least))
        ratio = lowest * (highest / lowest) ** ratio_chance
        yield round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))


@dataclass(frozen=True)
class Erase(PictureStage):
    """Fills one random box in all frames of a chunk, as torchvision's `RandomErasing` does.

    Args:
        prob: The chance that a chunk gets a box.
        scale: The least and the greatest share of the picture's area that the box takes.
        ratio: The least and the greatest height of the box, over its width.
        value: A number; or `random` for noise that is the same in all frames. That is normal
            noise in floats, as after `Standardize`, and any byte in uint8.
    """

    prob: Share = 0.5
    scale: Scales = (0.02, 0.33)
    ratio: tuple[Positive, Positive] = (0.3, 3.3)
    value: FiniteFloat | Annotated[Literal["random"], AnyCase] = 0.0

    @property
    def draws(self) -> int:
        return 4 + 2 * _ATTEMPTS

    def check_dtype(self, key: str, dtype: np.dtype) -> None:
        if kind_of(dtype) == "f" or (self.value == "random" and dtype == np.uint8):
            return
        if self.value == "random" or np.array(self.value).astype(dtype) != self.value:
            raise ConfigError(
                f"{key!r} is {dtype} here, which can't hold the value {self.value!r}. Choose "
                "another, or put Standardize before it."
            )

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        whether, seed = draw.chances[2:4]
        attempts = draw.chances[4:] if whether < self.prob else ()
        for height, width in _drawn_sides(picture, self.scale, self.ratio, attempts):
            if height < picture.height and width < picture.width:
                box = placed(height, width, picture, draw.chances)
                noise = self.value == "random" and (height, width, picture.channels)
                value = pixels.Noise(seed, noise) if noise else self.value
                return Change(partial(pixels.fill, box, value), picture, str(box))
        return Change(None, picture)
