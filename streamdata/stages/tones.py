"""Changing the values of pictures' pixels. The operations are called as those in `pixels` are."""

import numpy as np

from streamdata.batch.arrays import Array, counting, library_of
from streamdata.stages.pixels import tall

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLUR = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_LEVELS = np.arange(256, dtype=np.uint8)


def grey(frames: Array, out: Array) -> Array:
    import cv2

    if frames.dtype.name in ("uint8", "uint16", "float32"):
        cv2.cvtColor(tall(frames), cv2.COLOR_RGB2GRAY, dst=tall(out))
    else:
        cv2.transform(tall(frames[..., :3]), LUMA[None], dst=tall(out))
    return out


def mix_channels(matrix: np.ndarray, frames: Array, out: Array) -> Array:
    """Each uint8 pixel times `matrix`, clipped."""
    import cv2

    cv2.transform(tall(frames), matrix, dst=tall(out))
    return out


def contrast(factor: float, frames: Array, out: Array) -> Array:
    """Moves uint8 pixels away from their frame's mean grey, or towards it."""
    weights = LUMA if frames.shape[3] == 3 else np.ones(1, np.float32)
    import cv2

    for frame, result in zip(frames, out, strict=True):
        mean = float(np.dot(cv2.mean(frame)[: len(weights)], weights))
        cv2.addWeighted(frame, factor, frame, 0, mean * (1 - factor), dst=result)
    return out


def shift_hue(turns: float, frames: Array, out: Array) -> Array:
    """Turns the hue of uint8 RGB pixels."""
    import cv2

    hsv: Array = cv2.cvtColor(tall(frames).astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[..., 0] += 360 * (turns % 1)  # OpenCV wraps angles above 360 round.
    cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), dst=tall(out))
    return out


def sharpen(factor: float, frames: Array, out: Array) -> Array:
    """Moves uint8 pixels away from a blurred picture, or towards it. The border stays."""
    if min(frames.shape[1:3]) <= 2:
        return frames
    import cv2

    pictures = tall(frames)
    cv2.addWeighted(pictures, factor, cv2.filter2D(pictures, -1, _BLUR), 1 - factor, 0, tall(out))
    out[:, [0, -1]], out[:, :, [0, -1]] = frames[:, [0, -1]], frames[:, :, [0, -1]]
    return out


def posterize(kept_bits: int, frames: Array, out: Array) -> Array:
    return np.bitwise_and(frames, kept_bits, out=out)


def solarize(threshold: float, frames: Array, out: Array) -> Array:
    import cv2

    cv2.LUT(tall(frames), np.where(threshold > _LEVELS, _LEVELS, ~_LEVELS), tall(out))
    return out


def autocontrast(frames: Array, out: Array) -> Array:
    """Stretches each channel of each frame to run from 0 to 255."""
    return _look_up(stretching(_cumulative_counts(frames)), frames, out)


def stretching(below: Array) -> Array:
    """Its tables, from `_cumulative_counts`."""
    darkest, levels = (below == 0).sum(1)[:, None], counting(below, 256)[:, None]
    span = (below < below[:, -1:]).sum(1)[:, None] - darkest
    return library_of(below).where(span > 0, (levels - darkest) * 255 // span.clip(1), levels)


def equalize(frames: Array, out: Array) -> Array:
    """Flattens the histogram of each channel of each frame, in Pillow's way."""
    return _look_up(flattening(_cumulative_counts(frames)), frames, out)


def flattening(below: Array) -> Array:
    """Its tables, from `_cumulative_counts`."""
    xp, levels = library_of(below), counting(below, 256)[:, None]
    step = xp.amax(below * (below < below[:, -1:]), 1)[:, None] // 255  # less the brightest
    darker = xp.roll(below, 1, 1) * (levels > 0)
    return xp.where(step > 0, (darker + step // 2) // step.clip(1), levels)


def _cumulative_counts(frames: Array) -> Array:
    """`[N, 256, channels]`: how many pixels have at most each value."""
    count, *_, channels = frames.shape
    import cv2

    each = [cv2.calcHist([f], [c], None, [256], [0, 256]) for f in frames for c in range(channels)]
    return np.array(each, np.int64).reshape(count, channels, 256).cumsum(2).swapaxes(1, 2)


def _look_up(tables: Array, frames: Array, out: Array) -> Array:
    """`tables` is `[N, 256, channels]`."""
    tables = tables.clip(0, 255)
    import cv2

    for frame, table, result in zip(frames, tables.astype(np.uint8, order="C"), out, strict=True):
        cv2.LUT(frame, table[None], result)
    return out
