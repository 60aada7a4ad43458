"""Stages that change the colours of pictures."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from streamdata.errors import ConfigError
from streamdata.stages import tones
from streamdata.stages.arguments import Level, Range, Share, draw_level, share_in_effect
from streamdata.stages.base import ChanceStage
from streamdata.stages.picture_stage import Change, Draw, PictureShape, PictureStage
from streamdata.stages.pixels import Operation, in_turn

_Factor = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Turns = Annotated[float, Field(ge=-0.5, le=0.5)]

_AMOUNTS = ("brightness", "contrast", "saturation", "hue")


@dataclass(frozen=True)
class Grey(PictureStage):
    """Turns RGB pictures into `[..., height, width]` of 0.299 R + 0.587 G + 0.114 B.

    Pictures that are grey already stay as they are.
    """

    def without_pictures(self, picture: PictureShape) -> PictureShape:
        return picture._replace(channels=1)

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        if picture.channels == 2:
            raise ValueError("the pictures have two channels. Name a field of RGB pictures.")
        return Change(tones.grey if picture.channels > 1 else None, picture._replace(channels=1))


@dataclass(frozen=True)
class ColourStage(PictureStage):
    """One that takes RGB or grey pictures of uint8."""

    @abstractmethod
    def adjust(self, picture: PictureShape, draw: Draw) -> Change:
        """`plan`, for such pictures."""

    def check_dtype(self, key: str, dtype: np.dtype) -> None:
        if dtype != np.uint8:
            raise ConfigError(
                f"it needs uint8 pictures, but {key!r} is {dtype} here. Put it before Standardize "
                "and before ToDevice, if `dtypes` names the field."
            )

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        if picture.channels not in (1, 3):
            raise ValueError(f"the pictures have {picture.channels} channels. It takes 1 or 3.")
        return self.adjust(picture, draw)


@dataclass(frozen=True)
class ColorJitter(ChanceStage, ColourStage):
    """Changes the colours of uint8 pictures, in a random order, as torchvision's does.

    Each amount is the most that its factor strays from 1, or the factor's `(least, greatest)`.
    If none is given, all but `hue` are 0.4.

    Args:
        brightness: Scales the pixels.
        contrast: Scales their distance from their frame's mean.
        saturation: Scales their distance from grey. Grey pictures ignore it.
        hue: The greatest share of a full turn, up to 0.5. Grey pictures ignore it.
    """

    brightness: _Factor | tuple[_Factor, _Factor] | None = None
    contrast: _Factor | tuple[_Factor, _Factor] | None = None
    saturation: _Factor | tuple[_Factor, _Factor] | None = None
    hue: _Turns | tuple[_Turns, _Turns] | None = None

    @property
    def draws(self) -> int:
        return 2 * len(_AMOUNTS)

    def adjust(self, picture: PictureShape, draw: Draw) -> Change:
        amounts = {name: getattr(self, name) for name in _AMOUNTS}
        if all(amount is None for amount in amounts.values()):
            amounts |= dict.fromkeys(_AMOUNTS[:3], 0.4)
        operations, words = [], []
        for at in np.argsort(draw.chances[len(_AMOUNTS) :]).tolist():
            name = _AMOUNTS[at]
            low, high = _bounds(name, amounts[name] or 0)
            value = low + draw.chances[at] * (high - low)
            if amounts[name] and (operation := adjustment(name, value, picture.channels)):
                operations.append(operation)
                words.append(f"{name} {value:.2f}")
        return Change(in_turn(operations), picture, ", ".join(words))


def _bounds(name: str, amount: float | tuple[float, float]) -> tuple[float, float]:
    if isinstance(amount, tuple):
        return amount
    return (-amount, amount) if name == "hue" else (max(1 - amount, 0), 1 + amount)


def adjustment(name: str, value: float, channels: int) -> Operation | None:
    if channels == 1 and name in ("saturation", "hue"):
        return None
    others = {"contrast": tones.contrast, "hue": tones.shift_hue, "sharpness": tones.sharpen}
    if name in others:
        return partial(others[name], value)
    matrix = value * np.eye(channels) + ((1 - value) * tones.LUMA if name == "saturation" else 0)
    return partial(tones.mix_channels, matrix.astype(np.float32))


@dataclass(frozen=True)
class Sharpness(ColourStage):
    """Sharpens or blurs uint8 pictures, as torchvision's `adjust_sharpness` does.

    Args:
        factor: 0 blurs, 1 changes nothing, and 2 sharpens. A number, a range `{low, high}`, or a
            list of choices, in which None leaves the chunk as it is.
        prob: The chance that a chunk is changed.
    """

    factor: Level = Range(0.5, 1.5)  # noqa: RUF009  A tuple can't change.
    prob: Share = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(factor and factor < 0 for factor in self.factor):
            raise ConfigError("Sharpness, argument factor: it must be 0 or more.")

    @property
    def draws(self) -> int:
        return 2

    def adjust(self, picture: PictureShape, draw: Draw) -> Change:
        if draw.chances[0] >= self.prob * share_in_effect(self.factor):
            return Change(None, picture)
        factor = float(draw_level(self.factor, np.array(draw.chances[1])))
        return Change(partial(tones.sharpen, factor), picture, f"{factor:.2f}")
