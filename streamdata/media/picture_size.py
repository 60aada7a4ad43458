"""The size that `--size` asks for, and resizing to it."""

import re
from typing import NamedTuple, Self

import cv2
import numpy as np

from streamdata.errors import ConfigError


class PictureSize(NamedTuple):
    """A width and a height; or with no height, the length of the shorter side."""

    width: int
    height: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[1-9]\d{0,3}(x[1-9]\d{0,3})?", text.lower()):
            raise ConfigError(
                f"The size is {text!r}. Write the shorter side, such as 224, or WIDTHxHEIGHT."
            )
        return cls(*map(int, text.lower().split("x")))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}" if self.height else str(self.width)

    def of(self, height: int, width: int) -> tuple[int, int]:
        """The height and width that a picture gets."""
        if self.height:
            return self.height, self.width
        if min(height, width) == self.width:
            return height, width
        # An even length lets H.264 and JPEG halve the chroma, which decodes twice as fast.
        longer = max(
            2 * round(self.width * max(height, width) / min(height, width) / 2), self.width
        )
        if height == width:
            longer = self.width
        return (self.width, longer) if height < width else (longer, self.width)

    def resize(self, image: np.ndarray) -> np.ndarray:
        """Shrinks by averaging areas, so that nothing aliases, and enlarges bilinearly."""
        height, width = self.of(*image.shape[:2])
        if (height, width) == image.shape[:2]:
            return image
        shrinks = height * width < image.shape[0] * image.shape[1]
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        return cv2.resize(image, (width, height), interpolation=method)
