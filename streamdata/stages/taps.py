"""The weights by which pictures are resized along one side, as the CPU's kernels have them."""

import math
from functools import lru_cache

import numpy as np

_MOST_BITS = 22


@lru_cache(1 << 11)
def taps(interpolation: str, old: int, new: int, for_bytes: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel: the first old one that it reads, and the weights from there on."""
    steps, scale = np.arange(new), old / new
    if interpolation == "nearest":
        return (2 * steps + 1) * old // (2 * new), np.ones((new, 1))
    centres, stretch = (steps + 0.5) * scale, max(scale, 1)
    reach = stretch * (2 if interpolation == "bicubic" else 1)
    firsts = np.floor(centres - reach + 0.5).astype(np.int64).clip(0)
    sources = firsts[:, None] + np.arange(2 * math.ceil(reach) + 1)
    far = np.abs(sources - centres[:, None] + 0.5) * (1 / stretch)
    if interpolation == "area":
        weights = ((scale + 1) / 2 - far * stretch).clip(0, 1)
    elif interpolation == "bilinear":
        weights = (1 - far).clip(0)
    else:  # Keys's cubic, with a = -0.5
        outer = (1 - far) * (2 - far).clip(0) ** 2 / 2
        weights = np.where(far < 1, (1.5 * far - 2.5) * far**2 + 1, outer)
    weights *= sources < old
    weights /= weights.sum(1, keepdims=True)
    return firsts, _in_int16(weights) if for_bytes and interpolation != "area" else weights


def _in_int16(weights: np.ndarray) -> np.ndarray:
    """Rounded as torch's kernel for uint8 rounds them, so that the same bytes come out."""
    unit = 2.0 ** min(math.floor(math.log2((2**15 - 0.5) / weights.max())), _MOST_BITS)
    return np.trunc(weights * unit + np.copysign(0.5, weights)) / unit
