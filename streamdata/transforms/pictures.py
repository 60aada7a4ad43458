"""Visual augmentation: one effect for all frames of a chunk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdata.planning.stages import Augment, Effect

DTYPES = ("uint8", "uint16", "int16", "float32", "float64")  # what OpenCV can warp
DRAWS = 4


class Draw(NamedTuple):
    effect: Effect
    box: tuple[int, int, int, int] = (0, 0, 0, 0)  # of a crop: top, left, height, width
    degrees: float = 0.0

    def __str__(self) -> str:
        top, left, height, width = self.box
        details = {"crop": f" {width}x{height} at {left},{top}", "rotate": f" {self.degrees:+.1f}°"}
        return self.effect + details.get(self.effect, "")


def draw(settings: Augment, shape: Sequence[int], chance: Sequence[float]) -> Draw:
    """The effect that `DRAWS` numbers in [0, 1) stand for."""
    which, amount, down, right = chance
    effect = settings.effects[int(which * len(settings.effects))]
    if effect == "crop":
        low, high = settings.crop_scale
        height, width = (max(int(side * (low + amount * (high - low))), 1) for side in shape[:2])
        top, left = int(down * (shape[0] - height + 1)), int(right * (shape[1] - width + 1))
        return Draw(effect, box=(top, left, height, width))
    return Draw(effect, degrees=(2 * amount - 1) * settings.rotate_degrees * (effect == "rotate"))


def apply(drawn: Draw, stored: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Write `stored[rows]`, with the effect, into `out`, which has the same dtype."""
    if drawn.effect == "none":
        stored.take(rows, axis=0, out=out, mode="clip")  # Any other mode goes through a buffer.
        return
    import cv2

    height, width = out.shape[1:3]
    if drawn.effect == "mirror":
        tall = out.reshape(-1, *out.shape[2:])
        stored.take(rows, axis=0, out=out, mode="clip")
        cv2.flip(tall, 1, dst=tall)
    elif drawn.effect == "crop":
        top, left, high, wide = drawn.box
        boxes = stored[:, top : top + high, left : left + wide]
        for row, frame in zip(rows.tolist(), out, strict=True):
            cv2.resize(boxes[row], (width, height), dst=frame)
    else:
        turn = cv2.getRotationMatrix2D((width / 2, height / 2), drawn.degrees, 1)
        for row, frame in zip(rows.tolist(), out, strict=True):
            cv2.warpAffine(stored[row], turn, (width, height), dst=frame)
