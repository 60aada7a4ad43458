"""RandAugment: a few operations for each chunk, drawn from many."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from streamdata.stages import pixels, tones
from streamdata.stages.arguments import Interpolation, Share
from streamdata.stages.colour import ColourStage, adjustment
from streamdata.stages.picture_stage import Change, Draw, PictureShape
from streamdata.stages.pixels import Operation

_NAMES = (
    *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate"),
    *("brightness", "saturation", "contrast", "sharpness"),
    *("posterize", "solarize", "autocontrast", "equalize"),
)
_STRONGEST = 30


@dataclass(frozen=True)
class RandAugment(ColourStage):
    """Applies some of torchvision's 14 operations to uint8 pictures, the same to a whole chunk.

    They shear, shift or turn; change brightness, saturation, contrast or sharpness; posterize,
    solarize, stretch the contrast or equalize; or do nothing.

    Args:
        num_ops: How many are drawn. One may come twice.
        magnitude: Their strength, from 0 to 30. Its sign is drawn.
        prob: The chance that each drawn one is applied.
        interpolation: `nearest`, which is torchvision's default, `bilinear` or `bicubic`.
    """

    num_ops: Annotated[int, Field(ge=0, le=100)] = 2
    magnitude: Annotated[float, Field(ge=0, le=_STRONGEST)] = 9.0
    prob: Share = 1.0
    interpolation: Interpolation = "bilinear"

    @property
    def draws(self) -> int:
        return 3 * self.num_ops

    def adjust(self, picture: PictureShape, draw: Draw) -> Change:
        operations, words = [], []
        for at in range(0, self.draws, 3):
            which, whether, sign = draw.chances[at : at + 3]
            if whether < self.prob:
                name = _NAMES[int(which * len(_NAMES))]
                magnitude = -self.magnitude if sign < 0.5 else self.magnitude
                operations.append(self._operation(name, magnitude / _STRONGEST, picture))
                words.append(f"{name} {magnitude:+g}")
        return Change(pixels.in_turn(operations), picture, ", ".join(words))

    def _operation(self, name: str, share: float, picture: PictureShape) -> Operation | None:
        """`share` is that of the greatest strength, with a sign."""
        slant, shift = math.degrees(math.atan(0.3 * share)), share * 150 / 331
        warp = partial(pixels.affine, picture[:2], self.interpolation)
        match name:
            case "identity":
                return None
            case "shear_x" | "shear_y":  # about the corner
                return warp(shear=(slant, 0) if name == "shear_x" else (0, slant), centred=False)
            case "translate_x":
                return warp(shift=(int(shift * picture.width), 0))
            case "translate_y":
                return warp(shift=(0, int(shift * picture.height)))
            case "rotate":
                return warp(degrees=-30 * share)
            case "posterize":
                return partial(tones.posterize, 256 - (256 >> round(8 - 4 * abs(share))))
            case "solarize":
                return partial(tones.solarize, 255 * (1 - abs(share)))
            case "autocontrast":
                return tones.autocontrast
            case "equalize":
                return tones.equalize
        return adjustment(name, 1 + 0.9 * share, picture.channels)
