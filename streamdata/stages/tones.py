"""Changing the values of pictures' pixels. The operations are called as those in `pixels` are."""

import numpy as np

from streamdata.batch.arrays import Array, beside, copied_into, library_of, on_device
from streamdata.stages.pixels import as_floats, rounded_for, tall

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLUR = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13
_LEVELS = np.arange(256, dtype=np.uint8)


def grey(frames: Array, out: Array) -> Array:
    if on_device(frames):
        floats = as_floats(frames[..., :3]) * beside(frames, LUMA)
        out[...] = rounded_for(out, floats.sum(-1, keepdim=True))
        return out
    import cv2

    if frames.dtype.name in ("uint8", "uint16", "float32"):
        cv2.cvtColor(tall(frames), cv2.COLOR_RGB2GRAY, dst=tall(out))
    else:
        cv2.transform(tall(frames[..., :3]), LUMA[None], dst=tall(out))
    return out


def mix_channels(matrix: np.ndarray, frames: Array, out: Array) -> Array:
    """Each uint8 pixel times `matrix`, clipped."""
    if on_device(frames):
        mixed = (frames.float()[..., None, :] * beside(frames, matrix)).sum(-1)
        out[...] = mixed.clamp_(0, 255).round_()
        return out
    import cv2

    cv2.transform(tall(frames), matrix, dst=tall(out))
    return out


def contrast(factor: float, frames: Array, out: Array) -> Array:
    """Moves uint8 pixels away from their frame's mean grey, or towards it."""
    weights = LUMA if frames.shape[3] == 3 else np.ones(1, np.float32)
    if on_device(frames):
        floats = frames.float()
        mean = (floats.mean((1, 2), keepdim=True) * beside(frames, weights)).sum(3, keepdim=True)
        out[...] = (floats * factor + mean * (1 - factor)).clamp_(0, 255).round_()
        return out
    import cv2

    for frame, result in zip(frames, out, strict=True):
        mean = float(np.dot(cv2.mean(frame)[: len(weights)], weights))
        cv2.addWeighted(frame, factor, frame, 0, mean * (1 - factor), dst=result)
    return out


def shift_hue(turns: float, frames: Array, out: Array) -> Array:
    """Turns the hue of uint8 RGB pixels."""
    if on_device(frames):
        out[...] = _shift_hue_in_torch(turns, frames.float()).round_()
        return out
    import cv2

    hsv: Array = cv2.cvtColor(tall(frames).astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[..., 0] += 360 * (turns % 1)  # OpenCV wraps angles above 360 round.
    cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), dst=tall(out))
    return out


def _shift_hue_in_torch(turns: float, rgb: Array) -> Array:
    """Hue is counted in sixths of a turn, from red."""
    value, largest = rgb.max(-1, keepdim=True)
    chroma = value - rgb.amin(-1, keepdim=True)
    lean = (rgb.roll(-1, -1) - rgb.roll(-2, -1)).gather(-1, largest)
    hue = 2 * largest + lean / chroma.clamp(min=1) + 6 * turns
    sector = (hue + rgb.new_tensor([5, 3, 1])) % 6
    return value - chroma * sector.minimum(4 - sector).clamp(0, 1)


def sharpen(factor: float, frames: Array, out: Array) -> Array:
    """Moves uint8 pixels away from a blurred picture, or towards it. The border stays."""
    if min(frames.shape[1:3]) <= 2:
        return frames
    if on_device(frames):
        floats = frames.float()
        rows = floats[:, :-2] + floats[:, 1:-1] + floats[:, 2:]
        inner = floats[:, 1:-1, 1:-1]
        blurred = ((rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:] + 4 * inner) / 13).round_()
        copied_into(out, frames)[:, 1:-1, 1:-1] = rounded_for(out, blurred.lerp_(inner, factor))
        return out
    import cv2

    pictures = tall(frames)
    cv2.addWeighted(pictures, factor, cv2.filter2D(pictures, -1, _BLUR), 1 - factor, 0, tall(out))
    out[:, [0, -1]], out[:, :, [0, -1]] = frames[:, [0, -1]], frames[:, :, [0, -1]]
    return out


def posterize(bits: int, frames: Array, out: Array) -> Array:
    return library_of(frames).bitwise_and(frames, 256 - (256 >> bits), out=out)


def solarize(threshold: float, frames: Array, out: Array) -> Array:
    if on_device(frames):
        return frames.where(frames < threshold, 255 - frames)
    import cv2

    cv2.LUT(tall(frames), np.where(threshold > _LEVELS, _LEVELS, ~_LEVELS), tall(out))
    return out


def autocontrast(frames: Array, out: Array) -> Array:
    """Stretches each channel of each frame to run from 0 to 255."""
    xp, below = library_of(frames), _cumulative_counts(frames)
    darkest = (below == 0).sum(1)[:, None]
    span = (below < below[:, -1:]).sum(1)[:, None] - darkest
    levels = beside(frames, _LEVELS[:, None].astype(np.int64))
    tables = xp.where(span > 0, (levels - darkest) * 255 // span.clip(1), levels)
    return _look_up(tables, frames, out)


def equalize(frames: Array, out: Array) -> Array:
    """Flattens the histogram of each channel of each frame, in Pillow's way."""
    xp, below = library_of(frames), _cumulative_counts(frames)
    step = xp.amax(below * (below < below[:, -1:]), 1)[:, None] // 255  # less the brightest
    levels = beside(frames, _LEVELS[:, None].astype(np.int64))
    darker = xp.roll(below, 1, 1) * (levels > 0)
    return _look_up(xp.where(step > 0, (darker + step // 2) // step.clip(1), levels), frames, out)


def _cumulative_counts(frames: Array) -> Array:
    """`[N, 256, channels]`: how many pixels have at most each value."""
    count, *_, channels = frames.shape
    if on_device(frames):
        values = frames.reshape(count, -1, channels).long()
        counts = values.new_zeros((count, 256, channels))
        return counts.scatter_add_(1, values, values.new_ones(1).expand_as(values)).cumsum(1)
    import cv2

    each = [cv2.calcHist([f], [c], None, [256], [0, 256]) for f in frames for c in range(channels)]
    return np.array(each, np.int64).reshape(count, channels, 256).cumsum(2).swapaxes(1, 2)


def _look_up(tables: Array, frames: Array, out: Array) -> Array:
    """`tables` is `[N, 256, channels]`."""
    tables = tables.clip(0, 255)
    if on_device(frames):
        values = frames.reshape(len(frames), -1, frames.shape[3]).long()
        return tables.to(out.dtype).gather(1, values).reshape(out.shape)
    import cv2

    for frame, table, result in zip(frames, tables.astype(np.uint8, order="C"), out, strict=True):
        cv2.LUT(frame, table[None], result)
    return out
