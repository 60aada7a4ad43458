"""Stages that change the colours of pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from streamdata.batch.arrays import Array, new_rows
from streamdata.errors import ConfigError
from streamdata.stages import pixels
from streamdata.stages.picture_stage import Change, Draw, PictureShape, PictureStage

_Factor = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Turns = Annotated[float, Field(ge=-0.5, le=0.5)]
_Operation = Callable[[Array, Array], Array]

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
        return Change(pixels.grey if picture.channels > 1 else None, picture._replace(channels=1))


@dataclass(frozen=True)
class ColorJitter(PictureStage):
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

    def check_dtype(self, key: str, dtype: np.dtype) -> None:
        if dtype != np.uint8:
            raise ConfigError(
                f"it needs uint8 pictures, but {key!r} is {dtype} here. Put it before Standardize "
                "and before ToDevice, if `dtypes` names the field."
            )

    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        if picture.channels not in (1, 3):
            raise ValueError(f"the pictures have {picture.channels} channels. It takes 1 or 3.")
        amounts = {name: getattr(self, name) for name in _AMOUNTS}
        if all(amount is None for amount in amounts.values()):
            amounts |= dict.fromkeys(_AMOUNTS[:3], 0.4)
        operations, words = [], []
        for at in np.argsort(draw.chances[len(_AMOUNTS) :]).tolist():
            name = _AMOUNTS[at]
            if amounts[name] and (picture.channels == 3 or name in ("brightness", "contrast")):
                low, high = _bounds(name, amounts[name])
                value = low + draw.chances[at] * (high - low)
                operations.append(_operation(name, value, picture.channels))
                words.append(f"{name} {value:.2f}")
        return Change(
            partial(_in_turn, operations) if operations else None, picture, ", ".join(words)
        )


def _bounds(name: str, amount: float | tuple[float, float]) -> tuple[float, float]:
    if isinstance(amount, tuple):
        return amount
    return (-amount, amount) if name == "hue" else (max(1 - amount, 0), 1 + amount)


def _operation(name: str, value: float, channels: int) -> _Operation:
    if name == "contrast":
        return partial(pixels.contrast, value)
    if name == "hue":
        return partial(pixels.shift_hue, value)
    matrix = value * np.eye(channels) + ((1 - value) * pixels.LUMA if name == "saturation" else 0)
    return partial(pixels.mix_channels, matrix.astype(np.float32))


def _in_turn(operations: Sequence[_Operation], frames: Array, out: Array) -> Array:
    for operation in operations[:-1]:
        frames = operation(frames, new_rows(out, out.shape))
    return operations[-1](frames, out)
