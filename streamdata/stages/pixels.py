"""Operations on pictures `[N, height, width, channels]`: by OpenCV, or on a device by torch.

Each gives its result in `out`, which is contiguous, or elsewhere.
"""

import math
from collections.abc import Callable

import numpy as np

from streamdata.batch.arrays import Array, beside, library_of, on_device

# What OpenCV can warp.
DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Warp = Callable[[np.ndarray, np.ndarray], object]


def _tall(frames: np.ndarray) -> np.ndarray:
    """All frames as one picture, which saves a call for each."""
    return frames.reshape(-1, *frames.shape[2:])


def _as_floats(frames: Array) -> Array:
    return frames if frames.is_floating_point() else frames.float()


def _rounded_for(out: Array, floats: Array) -> Array:
    if out.is_floating_point():
        return floats
    limits = library_of(out).iinfo(out.dtype)
    return floats.round_().clamp_(limits.min, limits.max)


def flip(frames: Array, out: Array) -> Array:
    if on_device(frames):
        return frames.flip(2)
    import cv2

    cv2.flip(_tall(frames), 1, dst=_tall(out))
    return out


def grey(frames: Array, out: Array) -> Array:
    if on_device(frames):
        floats = _as_floats(frames[..., :3]) * beside(frames, LUMA)
        out[...] = _rounded_for(out, floats.sum(-1, keepdim=True))
        return out
    import cv2

    if frames.dtype.name in ("uint8", "uint16", "float32"):
        cv2.cvtColor(_tall(frames), cv2.COLOR_RGB2GRAY, dst=_tall(out))
    else:
        cv2.transform(_tall(frames[..., :3]), LUMA[None], dst=_tall(out))
    return out


def resize(interpolation: str, frames: Array, out: Array) -> Array:
    """With antialiasing, by the kernel that torchvision uses. `out` need not be contiguous."""
    if interpolation == "nearest":
        rows, columns = (
            beside(frames, (2 * np.arange(new) + 1) * old // (2 * new))
            for old, new in zip(frames.shape[1:3], out.shape[1:3], strict=True)
        )
        out[...] = frames[:, rows][:, :, columns]
        return out
    import torch

    source, target = frames, out
    if not on_device(frames):
        if not frames.flags.writeable:  # torch warns about such arrays, though it only reads.
            frames = frames.copy()
        source, target = torch.from_numpy(frames), torch.from_numpy(out)
    source, target = source.permute(0, 3, 1, 2), target.permute(0, 3, 1, 2)
    if not (source.is_cpu and source.dtype == torch.uint8):
        source = _as_floats(source)
    elif source.shape[1] == 1 and len(source) % 4 == 0:  # The uint8 kernel works on four channels.
        source, target = (part.unflatten(0, (-1, 4)).squeeze(2) for part in (source, target))
    resized = torch.nn.functional.interpolate(
        source, target.shape[2:], mode=interpolation, antialias=True
    )
    target[...] = _rounded_for(target, resized) if resized.is_floating_point() else resized
    return out


def enlarge(frames: Array, out: Array) -> Array:
    """As `resize`, to one level. Without antialiasing, OpenCV does it several times as fast."""
    if on_device(frames):
        return resize("bilinear", frames, out)
    import cv2

    return _warp(lambda frame, to: cv2.resize(frame, out.shape[2:0:-1], to), frames, out)


def rotate(degrees: float, frames: Array, out: Array) -> Array:
    """Anticlockwise about the centre, bilinear, with black corners."""
    height, width = frames.shape[1:3]
    if on_device(frames):
        from torch.nn.functional import affine_grid, grid_sample

        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        floats = _as_floats(frames).permute(0, 3, 1, 2)
        turn = floats.new_tensor(
            [[[cos, -sin * height / width, 0], [sin * width / height, cos, 0]]]
        )
        grid = affine_grid(turn, [1, 1, height, width], align_corners=False)
        turned = grid_sample(floats, grid.expand(len(floats), -1, -1, -1), align_corners=False)
        out[...] = _rounded_for(out, turned.permute(0, 2, 3, 1))
        return out
    import cv2

    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    return _warp(lambda frame, to: cv2.warpAffine(frame, turn, (width, height), to), frames, out)


def _warp(one: Warp, frames: np.ndarray, out: np.ndarray) -> np.ndarray:
    """`one(frame, out)` on each frame."""
    if frames.shape[3] > 1:
        return _warp_each(one, frames, out)
    flat = out.reshape(out.shape[:3])
    warped = _warp_grey(one, frames.reshape(frames.shape[:3]), flat)
    return out if warped is flat else warped.reshape(out.shape)


def _warp_each(one: Warp, frames: np.ndarray, out: np.ndarray) -> np.ndarray:
    for frame, result in zip(frames, out, strict=True):
        one(frame, result)
    return out


def _warp_grey(one: Warp, frames: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Four frames at once, as the channels of one picture, which OpenCV does twice as fast."""
    import cv2

    count, height, width = frames.shape
    if count % 4:
        frames = np.concatenate([frames, np.zeros((-count % 4, height, width), frames.dtype)])
        return _warp_grey(one, frames, np.empty((len(frames), *out.shape[1:]), out.dtype))[:count]
    before, after = (
        np.empty((count // 4, *part.shape[1:], 4), out.dtype) for part in (frames, out)
    )
    cv2.merge(list(frames.reshape(4, -1, width)), before.reshape(-1, width, 4))
    _warp_each(one, before, after)
    cv2.split(after.reshape(-1, out.shape[2], 4), list(out.reshape(4, -1, out.shape[2])))
    return out


def mix_channels(matrix: np.ndarray, frames: Array, out: Array) -> Array:
    """Each uint8 pixel times `matrix`, clipped."""
    if on_device(frames):
        mixed = (frames.float()[..., None, :] * beside(frames, matrix)).sum(-1)
        out[...] = mixed.clamp_(0, 255).round_()
        return out
    import cv2

    cv2.transform(_tall(frames), matrix, dst=_tall(out))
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

    hsv: Array = cv2.cvtColor(_tall(frames).astype(np.float32), cv2.COLOR_RGB2HSV)
    hsv[..., 0] += 360 * (turns % 1)  # OpenCV wraps angles above 360 round.
    cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), dst=_tall(out))
    return out


def _shift_hue_in_torch(turns: float, rgb: Array) -> Array:
    """Hue is counted in sixths of a turn, from red."""
    value, largest = rgb.max(-1, keepdim=True)
    chroma = value - rgb.amin(-1, keepdim=True)
    lean = (rgb.roll(-1, -1) - rgb.roll(-2, -1)).gather(-1, largest)
    hue = 2 * largest + lean / chroma.clamp(min=1) + 6 * turns
    sector = (hue + rgb.new_tensor([5, 3, 1])) % 6
    return value - chroma * sector.minimum(4 - sector).clamp(0, 1)
