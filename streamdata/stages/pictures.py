"""Stages that mirror, turn and shift pictures, or order their axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field, FiniteFloat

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
)
from streamdata.stages.base import ChanceStage, FieldStage
from streamdata.stages.boxes import placed
from streamdata.stages.picture_stage import (
    PLANES,
    Change,
    Draw,
    PictureShape,
    PictureStage,
    require_pictures,
    to_planes,
)

_Shear = Annotated[float, Field(gt=-90, lt=90)]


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
class Rotate(ChanceStage, PictureStage):
    """Turns pictures about their centre, with black corners.

    Args:
        degrees: The greatest angle either way; or the least and the greatest, anticlockwise.
        interpolation: `nearest`, `bilinear` or `bicubic`.
    """

    degrees: Degrees | tuple[float, float] = 15.0
    interpolation: Interpolation = "bilinear"

    @property
    def draws(self) -> int:
        return 1

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        return _turned(_within(self.degrees, draw.chances[0]), picture, self.interpolation)


def _within(ends: float | Sequence[float], chance: float) -> float:
    low, high = ends if isinstance(ends, Sequence) else (-ends, ends)
    return low + chance * (high - low)


def _turned(angle: float, picture: PictureShape, interpolation: str) -> Change:
    return Change(pixels.rotation(picture[:2], interpolation, angle), picture, f"{angle:+.1f}°")


@dataclass(frozen=True)
class Affine(ChanceStage, PictureStage):
    """Shears, turns, scales and shifts pictures, on black, as torchvision's `RandomAffine` does.

    If none of the four is given, they turn by up to 5 degrees and shift by up to 5%.

    Args:
        degrees: The greatest angle either way; or the least and the greatest, clockwise.
        translate: The greatest shift either way, as shares of the width and of the height.
        scale: The least and the greatest factor.
        shear: As `degrees`, along the width. Two more numbers are for the height.
        interpolation: `nearest`, which is torchvision's default, `bilinear` or `bicubic`.
    """

    degrees: Degrees | tuple[FiniteFloat, FiniteFloat] | None = None
    translate: Share | tuple[Share, Share] | None = None
    scale: tuple[Positive, Positive] | None = None
    shear: _Shear | tuple[_Shear, _Shear] | tuple[_Shear, _Shear, _Shear, _Shear] | None = None
    interpolation: Interpolation = "bilinear"

    @property
    def draws(self) -> int:
        return 6

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        degrees, shares, shear = self.degrees, self.translate, self.shear or 0
        if (degrees, shares, self.scale, self.shear) == (None,) * 4:
            degrees, shares = 5, 0.05
        across, down = shares if isinstance(shares, tuple) else (shares or 0,) * 2
        shears = (shear[:2], shear[2:] or 0) if isinstance(shear, tuple) else (shear, 0)
        shifts = across * picture.width, down * picture.height
        ends = degrees or 0, *shifts, self.scale or (1, 1), *shears
        angle, right, below, scale, *slants = map(_within, ends, draw.chances)
        shift = round(right), round(below)
        operation = pixels.affine(picture[:2], self.interpolation, angle, shift, scale, slants)
        words = f"{angle:+.1f}°, by {shift[0]},{shift[1]}, scale {scale:.2f}"
        return Change(operation, picture, f"{words}, shear {slants[0]:.1f},{slants[1]:.1f}")


@dataclass(frozen=True)
class RandomEffect(ChanceStage, PictureStage):
    """One of some effects for each chunk, each with equal chance. This is `augment` for pictures.

    Args:
        effects: Among `none`, `mirror`, `crop` and `rotate`.
        crop_scale: The least and the greatest share of each side that a crop keeps. It lies at a
            random place, and is resized back.
        rotate_degrees: The greatest angle either way.
        interpolation: `nearest`, `bilinear` or `bicubic`.
    """

    effects: Effects = ("none", "mirror", "crop", "rotate")
    crop_scale: Scales = (0.7, 1.0)
    rotate_degrees: Degrees = 15.0
    interpolation: Interpolation = "bilinear"

    @property
    def draws(self) -> int:
        return 4

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        which, amount, down, across = draw.chances
        effect, change = self.effects[int(which * len(self.effects))], Change(None, picture)
        if effect == "mirror":
            change = Change(pixels.flip, picture)
        elif effect == "rotate":
            change = _turned((2 * amount - 1) * self.rotate_degrees, picture, self.interpolation)
        elif effect == "crop":
            scale = self.crop_scale[0] + amount * (self.crop_scale[1] - self.crop_scale[0])
            height, width = (max(int(side * scale), 1) for side in picture[:2])
            box = placed(height, width, picture, (down, across))
            enlarge = partial(pixels.enlarge, self.interpolation, pixels.Box(0, 0, *picture[:2]))
            change = Change(enlarge, picture, str(box), box)
        return change._replace(words=f"{effect} {change.words}".strip())


@dataclass(frozen=True)
class ChannelsFirst(FieldStage):
    """Serves pictures as `[B, T, C, H, W]`. Grey ones get one channel.

    Args:
        before_time: Serve `[B, C, T, H, W]`, as 3-D convolutions take it. Further axes, such as
            speakers or views, then come before the channels.
    """

    before_time: bool = False

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_pictures(key, field)
        if field.axes[-3:] != PLANES:
            field = to_planes(field)
        elif not self.before_time or field.time_axis == len(field.shape) - 1:
            raise ConfigError(f"{key!r} has its channels first already. Keep one such stage.")
        return field.described(
            time_axis=len(field.shape) - 1 if self.before_time else field.time_axis
        )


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
