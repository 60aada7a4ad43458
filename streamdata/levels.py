"""The scale of sound, in which full scale is -1..1, and its levels."""

import numpy as np

from streamdata.errors import SampleError

FULL_SCALE = 32768  # of int16
# Lossy codecs and mixers overshoot 1 a little. Sound in int16 units is far beyond this.
MAX_FLOAT_PEAK = 8.0
MUCH_CLIPPED = 0.01  # A smaller share of values beyond full scale is such overshoot.


def as_float(samples: np.ndarray) -> np.ndarray:
    """A float32 copy, in which the whole range of an integer type is -1..1."""
    floats = samples.astype(np.float32)
    if samples.dtype.kind != "f":
        floats *= np.float32(2.0 ** (1 - 8 * samples.itemsize))
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


def check_scale(samples: np.ndarray, name: str) -> None:
    """Refuse float sound that would be clipped to a square wave."""
    if (peak := max(samples.max(initial=0), -samples.min(initial=0))) > MAX_FLOAT_PEAK:
        raise SampleError(
            f"{name} has float sound that reaches {peak:,.0f}, but floats must lie in -1..1. "
            "If they are in int16 units, divide them by 32768."
        )


def as_pcm(sound: np.ndarray) -> np.ndarray:
    """Floats as int16, clipped."""
    scaled = sound * np.float32(FULL_SCALE)
    return (
        np.rint(scaled, out=scaled).clip(-FULL_SCALE, FULL_SCALE - 1, out=scaled).astype(np.int16)
    )


class LevelMeter:
    """Hears int16 sound a piece at a time. Integer sums make its levels equal on every machine."""

    def __init__(self) -> None:
        self._count = self._total = self._squares = 0
        self._least, self._most = FULL_SCALE, -FULL_SCALE

    def add(self, sound: np.ndarray) -> None:
        flat = sound.reshape(-1)
        for start in range(0, flat.size, 1 << 18):
            piece = flat[start : start + (1 << 18)].astype(np.int64)
            self._count, self._total = self._count + piece.size, self._total + int(piece.sum())
            self._squares += int(piece @ piece)
            self._least = min(self._least, int(piece.min()))
            self._most = max(self._most, int(piece.max()))

    def levels(self) -> tuple[float, float, float]:
        """The mean, and the RMS and peak about it."""
        if not self._count:
            return 0.0, 0.0, 0.0
        mean = self._total / self._count
        rms = ((self._count * self._squares - self._total**2) / self._count**2) ** 0.5
        peak = max(self._most - mean, mean - self._least)
        return mean / FULL_SCALE, rms / FULL_SCALE, peak / FULL_SCALE
