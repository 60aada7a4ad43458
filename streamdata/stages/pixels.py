"""Moving the pixels of pictures `[N, height, width, channels]`: on the CPU.

Each operation gives its result in `out`, which is contiguous, or elsewhere. Its other arguments
come first, by `partial`, which is where `device_pictures` finds them.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamdata import rng
from streamdata.batch.arrays import Array, copied_into

# What OpenCV can warp.
DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))

Warp = Callable[[np.ndarray, np.ndarray], object]
Operation = Callable[[Array, Array], Array]


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def __str__(self) -> str:
        return f"{self.width}x{self.height} at {self.left},{self.top}"


def in_turn(operations: Sequence[Operation | None]) -> Operation | None:
    """One after another. They must keep the pictures' shape."""
    kept = [operation for operation in operations if operation]
    return partial(_in_turn, kept) if kept else None


def turns_of(operation: Operation | None) -> Sequence[Operation]:
    if isinstance(operation, partial) and operation.func is _in_turn:
        return operation.args[0]
    return [operation] if operation else []


def _in_turn(operations: Sequence[Operation], frames: Array, out: Array) -> Array:
    for operation in operations[:-1]:
        frames = operation(frames, np.empty(out.shape, out.dtype))
    return operations[-1](frames, out)


def tall(frames: np.ndarray) -> np.ndarray:
    """All frames as one picture, which saves a call for each."""
    return frames.reshape(-1, *frames.shape[2:])


def cut(box: Box, frames: Array) -> Array:
    return frames[:, *box.slices]


def keep(frames: Array, _: Array) -> Array:
    return frames


def flip(frames: Array, out: Array) -> Array:
    import cv2

    cv2.flip(tall(frames), 1, dst=tall(out))
    return out


class Noise:
    """It is made when the first block of frames comes, and kept for the others."""

    def __init__(self, seed: float, shape: tuple[int, ...]) -> None:
        self._key, self._shape = np.array([seed * 2**53], np.uint64), shape
        self._values: np.ndarray | None = None

    def values(self, itemsize: int) -> np.ndarray:
        if self._values is None:
            chances = rng.uniform(self._key, "noise", 2 * math.prod(self._shape))
            first, second = chances.reshape(2, *self._shape)
            if itemsize == 1:
                self._values = (first * 256).astype(np.uint8)
            else:  # Box and Muller's way
                normal = np.sqrt(-2 * np.log1p(-first)) * np.cos(2 * np.pi * second)
                self._values = normal.astype(np.float32)
        return self._values


def fill(box: Box, value: float | str | Noise, frames: Array, out: Array) -> Array:
    filled = cut(box, copied_into(out, frames))
    filled[...] = value.values(frames.itemsize) if isinstance(value, Noise) else value
    return out


def resizing(interpolation: str, sides: Sequence[int], place: Box) -> Operation:
    """`resize`, for pictures of this height and width."""
    enlarges = place.height > sides[0] or place.width > sides[1]
    way = "bicubic" if interpolation == "area" and enlarges else interpolation
    return partial(resize, way, place)


def resize(interpolation: str, place: Box, frames: Array, out: Array) -> Array:
    """The pictures come to lie at `place`: within `out` and on black, or over all of it."""
    top, left, height, width = place
    room = out.shape[1:3]
    if (height, width) == room:
        return _resize(interpolation, frames, out)
    if height <= room[0] and width <= room[1]:
        out[...] = 0
        _resize(interpolation, frames, cut(place, out))
        return out
    if (height, width) != frames.shape[1:3]:
        scaled = np.empty((len(out), height, width, out.shape[3]), out.dtype)
        frames = _resize(interpolation, frames, scaled)
    return cut(Box(-top, -left, *room), frames)


def _resize(interpolation: str, frames: Array, out: Array) -> Array:
    """With antialiasing, by the kernel that torchvision uses. `out` need not be contiguous."""
    if interpolation == "nearest":
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(frames.shape[1:3], out.shape[1:3], strict=True)
        )
        out[...] = frames[:, rows][:, :, columns]
        return out
    if interpolation == "area":
        return _average(frames, out)
    import torch

    # torch is slow on strided pixels, and warns about those that it could not write.
    if not (frames.flags.c_contiguous and frames.flags.writeable):
        frames = frames.copy()
    source, target = (torch.from_numpy(part).permute(0, 3, 1, 2) for part in (frames, out))
    is_rounded = out.dtype.kind != "f" and out.dtype != np.uint8
    if is_rounded:
        source = source.float()
    elif out.dtype == np.uint8 and source.shape[1] == 1 and len(source) % 4 == 0:
        # The uint8 kernel works on four channels.
        source, target = (part.unflatten(0, (-1, 4)).squeeze(2) for part in (source, target))
    resized = torch.nn.functional.interpolate(
        source, target.shape[2:], mode=interpolation, antialias=True
    )
    if is_rounded:
        resized.round_().clamp_(np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    target[...] = resized
    return out


def _average(frames: Array, out: Array) -> Array:
    """Each new pixel is the mean of what it covers. torch's own `area` rounds that outwards."""
    import cv2

    for frame, result in zip(frames, out, strict=True):
        shrunk = cv2.resize(frame, out.shape[2:0:-1], interpolation=cv2.INTER_AREA)
        result[...] = shrunk.reshape(result.shape)
    return out


def enlarge(interpolation: str, place: Box, frames: Array, out: Array) -> Array:
    """As `resize` to all of `out`, to one level. OpenCV does it several times as fast."""
    if interpolation != "bilinear":
        return resize(interpolation, place, frames, out)
    import cv2

    return _warp(lambda frame, to: cv2.resize(frame, out.shape[2:0:-1], to), frames, out)


def rotation(sides: Sequence[int], interpolation: str, degrees: float) -> Operation | None:
    """Anticlockwise about the centre."""
    import cv2

    matrix = cv2.getRotationMatrix2D(((sides[1] - 1) / 2, (sides[0] - 1) / 2), degrees, 1)
    return partial(move, matrix, interpolation) if degrees else None


def affine(
    sides: Sequence[int],
    interpolation: str,
    degrees: float = 0,
    shift: Sequence[float] = (0, 0),
    scale: float = 1,
    shear: Sequence[float] = (0, 0),
    centred: bool = True,
) -> Operation | None:
    """Shears, turns clockwise, scales, then shifts. Pairs have x first, as in torchvision."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = np.tan(np.radians(shear))
    linear = scale * np.array([[cos, -sin], [sin, cos]]) @ [[1, 0], [-down, 1]]
    linear = linear @ [[1, -across], [0, 1]]
    pivot = (np.array(sides[::-1]) * centred - 1) / 2
    matrix = np.column_stack([linear, pivot - linear @ pivot + shift])
    return None if (matrix == np.eye(2, 3)).all() else partial(move, matrix, interpolation)


def move(matrix: np.ndarray, interpolation: str, frames: Array, out: Array) -> Array:
    """Each pixel goes from `(x, y)` to `matrix @ (x, y, 1)`. Where none comes, it is black."""
    height, width = frames.shape[1:3]
    import cv2

    ways = {"nearest": cv2.INTER_NEAREST, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
    size, way = (width, height), ways[interpolation]
    return _warp(lambda frame, to: cv2.warpAffine(frame, matrix, size, to, way), frames, out)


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
