"""Stages that cut, mirror and turn pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streamdata.batch.arrays import Array
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.errors import ConfigError
from streamdata.stages import pixels
from streamdata.stages.arguments import (
    Degrees,
    Effects,
    Interpolation,
    Positive,
    Scales,
    Share,
    Size,
    both_sides,
)
from streamdata.stages.base import FieldStage
from streamdata.stages.picture_stage import (
    PLANES,
    Change,
    Draw,
    PictureShape,
    PictureStage,
    require_pictures,
    to_planes,
)

_ATTEMPTS = 10  # to find a box of a drawn area and ratio that fits, as in torchvision


def _cut(top: int, left: int, height: int, width: int, frames: Array, _: Array) -> Array:
    return frames[:, top : top + height, left : left + width]


@dataclass(frozen=True)
class Crop(PictureStage):
    """Cuts a box out of the pictures.

    Args:
        size: `(height, width)`, or one number for a square.
        random: Draw the box's place for each chunk, rather than take the centre.
    """

    size: Size
    random: bool = False

    @property
    def draws(self) -> int:
        return 2 if self.random else 0

    @property
    def sides(self) -> tuple[int, int]:
        return both_sides(self.size)

    def check_dtype(self, key: str, dtype: np.dtype) -> None:
        """Any will do."""

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        height, width = both_sides(self.size)
        down, across = picture.height - height, picture.width - width
        if down < 0 or across < 0:
            raise ValueError(
                f"pictures of {picture.height} x {picture.width} are smaller than the crop of "
                f"{height} x {width}. Lower its size, or put Resize before it."
            )
        top, left = round(down / 2), round(across / 2)
        if self.random:
            top, left = int(draw.chances[0] * (down + 1)), int(draw.chances[1] * (across + 1))
        result = PictureShape(height, width, picture.channels)
        return Change(partial(_cut, top, left, height, width), result, f"at {left},{top}")


@dataclass(frozen=True)
class RandomResizedCrop(PictureStage):
    """Cuts out a random box for each chunk, and resizes it.

    Args:
        size: The result's `(height, width)`, or one number for a square.
        scale: The least and the greatest share of the picture's area that the box takes.
        ratio: The least and the greatest width of the box, over its height.
        interpolation: `nearest`, `bilinear` or `bicubic`.
    """

    size: Size
    scale: Scales = (0.08, 1.0)
    ratio: tuple[Positive, Positive] = (3 / 4, 4 / 3)
    interpolation: Interpolation = "bilinear"

    @property
    def draws(self) -> int:
        return 2 + 2 * _ATTEMPTS

    @property
    def sides(self) -> tuple[int, int]:
        return both_sides(self.size)

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        down, across = draw.chances[:2]
        if box := self._drawn_box(picture, draw.chances[2:]):
            height, width = box
            top = int(down * (picture.height - height + 1))
            left = int(across * (picture.width - width + 1))
        else:  # Take the largest box in the centre whose ratio is allowed.
            narrowest, widest = sorted(self.ratio)
            height = max(min(picture.height, round(picture.width / narrowest)), 1)
            width = max(min(picture.width, round(picture.height * widest)), 1)
            top, left = (picture.height - height) // 2, (picture.width - width) // 2
        result = PictureShape(*self.sides, picture.channels)
        resize = partial(pixels.resize, self.interpolation)
        return _resized_crop(top, left, height, width, result, resize)

    def _drawn_box(self, picture: PictureShape, chances: Sequence[float]) -> tuple[int, int] | None:
        (least, most), (narrowest, widest) = sorted(self.scale), sorted(self.ratio)
        for area_chance, ratio_chance in zip(chances[::2], chances[1::2], strict=True):
            area = picture.height * picture.width * (least + area_chance * (most - least))
            ratio = narrowest * (widest / narrowest) ** ratio_chance
            height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < height <= picture.height and 0 < width <= picture.width:
                return height, width
        return None


def _resized_crop(
    top: int, left: int, height: int, width: int, result: PictureShape, resize: Any
) -> Change:
    def operation(frames: Array, out: Array) -> Array:
        return resize(_cut(top, left, height, width, frames, out), out)

    return Change(operation, result, f"{width}x{height} at {left},{top}")


@dataclass(frozen=True)
class Flip(PictureStage):
    """Mirrors pictures from left to right.

    Args:
        prob: The chance that a chunk is mirrored.
    """

    prob: Share = 0.5

    @property
    def draws(self) -> int:
        return 1

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        if draw.chances[0] < self.prob:
            return Change(pixels.flip, picture, "mirrored")
        return Change(None, picture)


@dataclass(frozen=True)
class Rotate(PictureStage):
    """Turns pictures about their centre, bilinearly, with black corners.

    Args:
        degrees: The greatest angle either way; or the least and the greatest, anticlockwise.
    """

    degrees: Degrees | tuple[float, float] = 15.0

    @property
    def draws(self) -> int:
        return 1

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        degrees = self.degrees
        low, high = degrees if isinstance(degrees, tuple) else (-degrees, degrees)
        return _turned(low + draw.chances[0] * (high - low), picture)


def _turned(angle: float, picture: PictureShape) -> Change:
    return Change(partial(pixels.rotate, angle) if angle else None, picture, f"{angle:+.1f}°")


@dataclass(frozen=True)
class RandomEffect(PictureStage):
    """One of some effects for each chunk, each with equal chance. This is `augment` for pictures.

    Args:
        effects: Among `none`, `mirror`, `crop` and `rotate`.
        crop_scale: The least and the greatest share of each side that a crop keeps. It lies at a
            random place, and is resized back.
        rotate_degrees: The greatest angle either way.
    """

    effects: Effects = ("none", "mirror", "crop", "rotate")
    crop_scale: Scales = (0.7, 1.0)
    rotate_degrees: Degrees = 15.0

    @property
    def draws(self) -> int:
        return 4

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        which, amount, down, across = draw.chances
        effect, change = self.effects[int(which * len(self.effects))], Change(None, picture)
        if effect == "mirror":
            change = Change(pixels.flip, picture)
        elif effect == "rotate":
            change = _turned((2 * amount - 1) * self.rotate_degrees, picture)
        elif effect == "crop":
            scale = self.crop_scale[0] + amount * (self.crop_scale[1] - self.crop_scale[0])
            height, width = (max(int(side * scale), 1) for side in picture[:2])
            top = int(down * (picture.height - height + 1))
            left = int(across * (picture.width - width + 1))
            change = _resized_crop(top, left, height, width, picture, pixels.enlarge)
        return change._replace(words=f"{effect} {change.words}".strip())


@dataclass(frozen=True)
class ChannelsFirst(FieldStage):
    """Serves pictures as `[B, T, C, H, W]`. Grey ones get one channel.

    Args:
        before_time: Serve `[B, C, T, H, W]`, as 3-D convolutions take it. Further axes, such as
            speakers, then come before the channels.
    """

    before_time: bool = False

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_pictures(key, field)
        if field.axes[-3:] == PLANES:
            raise ConfigError(f"{key!r} has its channels first already. Keep one such stage.")
        field = to_planes(field)
        return field.described(time_axis=len(field.shape) - 1 if self.before_time else 1)


@dataclass(frozen=True)
class NameAxes(FieldStage):
    """Names the axes of a field's rows, where they are not [the usual ones](stages.md#axes).

    Args:
        axes: A name for each: `height`, `width` and `channel` for pictures, and any other for the
            rest.
    """

    is_light = True

    axes: tuple[str, ...]

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if len(self.axes) != len(field.axes):
            raise ConfigError(f"a row of {key!r} has shape {field.shape}. Give each axis a name.")
        return field.described(axes=self.axes, free_axes=self.axes if field.spec.free_axes else ())
