"""What a player does to decoded pixels before it shows them."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, Self

from streamdata.errors import SampleError

TRANSPOSED, FLIPS_X, FLIPS_Y = 1, 2, 4  # in this order
PQ, HLG = 16, 18  # the transfer curves of HDR, as H.273 numbers them


class Look(NamedTuple):
    """By default, nothing."""

    width: int = 0  # to which pixels that are not square are stretched, before the turn
    turn: int = 0
    hdr: int = 0  # the curve from which tones are mapped

    @classmethod
    def of(
        cls, name: str, width: int, aspect: Fraction | None, matrix: Sequence[int], transfer: int
    ) -> Self:
        """From the stored width, a pixel's aspect, the display matrix and the transfer curve."""
        # The matrix shows the stored point (x, y) at (a x + c y, b x + d y).
        a, b, _, c, d = matrix[:5] or (1, 0, 0, 0, 1)
        angle = math.degrees(math.atan2(b, a))
        if abs(angle - 90 * round(angle / 90)) > 1:
            raise SampleError(
                f"{name} is to be shown turned by {angle:.0f} degrees. Only quarter turns are "
                "read, so encode it again."
            )
        transposed = abs(b) > abs(a)
        flips_x, flips_y = (c < 0, b < 0) if transposed else (a < 0, d < 0)
        turn = TRANSPOSED * transposed + FLIPS_X * flips_x + FLIPS_Y * flips_y
        # Scaling to even sizes leaves pixels that are nearly square, and are meant to be so.
        is_stretched = aspect and 0.1 <= aspect <= 10 and abs(aspect - 1) * width >= 2
        stretched = max(2 * round(width * aspect / 2), 2) if aspect and is_stretched else 0
        return cls(stretched, turn, transfer if transfer in (PQ, HLG) else 0)

    def size(self, height: int, width: int) -> tuple[int, int]:
        """The height and width at which a stored picture is shown."""
        width = self.width or width
        return (width, height) if self.turn & TRANSPOSED else (height, width)

    def matrix(self) -> tuple[int, ...]:
        """The turn as a display matrix, in MP4's fixed point."""
        x, y = (-(1 << 16) if self.turn & flip else 1 << 16 for flip in (FLIPS_X, FLIPS_Y))
        a, b, c, d = (0, y, x, 0) if self.turn & TRANSPOSED else (x, 0, 0, y)
        return a, b, 0, c, d, 0, 0, 0, 1 << 30
