"""Moving the pixels of pictures `[N, height, width, channels]`: by OpenCV, or on a device by torch.

Each operation gives its result in `out`, which is contiguous, or elsewhere.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamdata.batch.arrays import Array, beside, library_of, new_rows, on_device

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


def _in_turn(operations: Sequence[Operation], frames: Array, out: Array) -> Array:
    for operation in operations[:-1]:
        frames = operation(frames, new_rows(out, out.shape))
    return operations[-1](frames, out)


def tall(frames: np.ndarray) -> np.ndarray:
    """All frames as one picture, which saves a call for each."""
    return frames.reshape(-1, *frames.shape[2:])


def as_floats(frames: Array) -> Array:
    return frames if frames.is_floating_point() else frames.float()


def rounded_for(out: Array, floats: Array) -> Array:
    if out.is_floating_point():
        return floats
    limits = library_of(out).iinfo(out.dtype)
    return floats.round_().clamp_(limits.min, limits.max)


def cut(box: Box, frames: Array) -> Array:
    return frames[:, *box.slices]


def keep(frames: Array, _: Array) -> Array:
    return frames


def flip(frames: Array, out: Array) -> Array:
    if on_device(frames):
        return frames.flip(2)
    import cv2

    cv2.flip(tall(frames), 1, dst=tall(out))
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
    if interpolation == "area":
        shrinks = frames.shape[1] >= out.shape[1] and frames.shape[2] >= out.shape[2]
        return _average(frames, out) if shrinks else resize("bicubic", frames, out)
    import torch

    source, target = frames, out
    if not on_device(frames):
        # torch is slow on strided pixels, and warns about those that it could not write.
        if not (frames.flags.c_contiguous and frames.flags.writeable):
            frames = frames.copy()
        source, target = torch.from_numpy(frames), torch.from_numpy(out)
    source, target = source.permute(0, 3, 1, 2), target.permute(0, 3, 1, 2)
    if not (source.is_cpu and source.dtype == torch.uint8):
        source = as_floats(source)
    elif source.shape[1] == 1 and len(source) % 4 == 0:  # The uint8 kernel works on four channels.
        source, target = (part.unflatten(0, (-1, 4)).squeeze(2) for part in (source, target))
    resized = torch.nn.functional.interpolate(
        source, target.shape[2:], mode=interpolation, antialias=True
    )
    target[...] = rounded_for(target, resized) if resized.is_floating_point() else resized
    return out


def _average(frames: Array, out: Array) -> Array:
    """Each new pixel is the mean of what it covers. torch's own `area` rounds that outwards."""
    if not on_device(frames):
        import cv2

        for frame, result in zip(frames, out, strict=True):
            shrunk = cv2.resize(frame, out.shape[2:0:-1], interpolation=cv2.INTER_AREA)
            result[...] = shrunk.reshape(result.shape)
        return out
    floats = as_floats(frames)
    for axis in (1, 2):
        old, new = frames.shape[axis], out.shape[axis]
        covered = (np.linspace(0, old, new + 1) - np.arange(old)[:, None]).clip(0, 1)
        shares = floats.new_tensor(np.diff(covered) * new / old)
        floats = (floats.movedim(axis, -1) @ shares).movedim(-1, axis)
    out[...] = rounded_for(out, floats)
    return out


def enlarge(interpolation: str, frames: Array, out: Array) -> Array:
    """As `resize`, to one level. Without antialiasing, OpenCV does it several times as fast."""
    if on_device(frames) or interpolation != "bilinear":
        return resize(interpolation, frames, out)
    import cv2

    return _warp(lambda frame, to: cv2.resize(frame, out.shape[2:0:-1], to), frames, out)


def rotation(sides: Sequence[int], interpolation: str, degrees: float) -> Operation | None:
    """Anticlockwise about the centre."""
    import cv2

    matrix = cv2.getRotationMatrix2D(((sides[1] - 1) / 2, (sides[0] - 1) / 2), degrees, 1)
    return partial(_move, matrix, interpolation) if degrees else None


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
    return None if (matrix == np.eye(2, 3)).all() else partial(_move, matrix, interpolation)


def _move(matrix: np.ndarray, interpolation: str, frames: Array, out: Array) -> Array:
    """Each pixel goes from `(x, y)` to `matrix @ (x, y, 1)`. Where none comes, it is black."""
    height, width = frames.shape[1:3]
    if on_device(frames):
        from torch.nn.functional import affine_grid, grid_sample

        # torch wants the way back, on axes from -1 to 1.
        to_pixels = [[width / 2, 0, (width - 1) / 2], [0, height / 2, (height - 1) / 2], [0, 0, 1]]
        back = np.linalg.solve(np.vstack([matrix, [0, 0, 1]]) @ to_pixels, to_pixels)[None, :2]
        floats = as_floats(frames).permute(0, 3, 1, 2)
        grid = affine_grid(floats.new_tensor(back), [1, 1, height, width], align_corners=False)
        grid = grid.expand(len(floats), -1, -1, -1)
        moved = grid_sample(floats, grid, interpolation, align_corners=False)
        out[...] = rounded_for(out, moved.permute(0, 2, 3, 1))
        return out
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
