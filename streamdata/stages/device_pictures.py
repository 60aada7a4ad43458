"""The operations of `pixels` and `tones` on a device, for all chunks at once.

Chunks that have drawn the same operation go through it together, with their arguments as arrays.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from streamdata.batch.arrays import all_beside, constant, counting, leading
from streamdata.stages import pixels, tones
from streamdata.stages.pixels import Box, Operation


class _Pictures(NamedTuple):
    frames: Tensor  # [chunks, frames, height, width, channels]
    boxes: Tensor  # [chunks, 4]: the part of each that the operation reads
    size: Sequence[int]  # the result's height, width and channels
    is_padded: bool

    def cleared(self) -> Tensor:
        """The frames, with zeros as their padding."""
        return (
            self.frames.where(_inside(self.boxes, self.frames), 0)
            if self.is_padded
            else self.frames
        )


def changed(
    frames: Tensor,
    operations: Sequence[Operation | None],
    boxes: Sequence[Box],
    size: Sequence[int],
) -> Tensor:
    """Each chunk's box after its operation, in the top left corner of pictures of `size`."""
    groups = _grouped(operations)
    arrays = [
        [np.array(list(own)), np.array([boxes[at] for at in own])]
        + [_stacked(values, frames) for values in zip(*own.values(), strict=True)]
        for own in groups.values()
    ]
    sent = iter(all_beside(frames, *(array for of_group in arrays for array in of_group)))
    is_padded = any(box[2:] != frames.shape[2:4] for box in boxes)
    source, result = frames, None
    for (turn, function, *names), of_group in zip(groups, arrays, strict=True):
        chosen, own_boxes, *values = (next(sent) for _ in of_group)
        takes_all = len(chosen) == len(frames)
        source = result if turn and result is not None else frames
        own = _Pictures(source if takes_all else source[chosen], own_boxes, size, is_padded)
        made = _as_type(_ON_DEVICE[function](own, *names, *values), frames.dtype)
        if takes_all:
            result = made.clone() if made is frames else made
        else:
            result = _fitted(frames, size) if result is None else result
            result.index_copy_(0, chosen, made)
    return _fitted(frames, size) if result is None else result


def _grouped(operations: Sequence[Operation | None]) -> dict[tuple[Any, ...], dict[int, list[Any]]]:
    """By turn, function and the arguments that are names: each chunk's other arguments."""
    groups: dict[tuple[Any, ...], dict[int, list[Any]]] = defaultdict(dict)
    for at, operation in enumerate(operations):
        for turn, one in enumerate(pixels.turns_of(operation)):
            function, given = (one.func, one.args) if isinstance(one, partial) else (one, ())
            names = [value for value in given if isinstance(value, str)]
            groups[turn, function, *names][at] = [v for v in given if not isinstance(v, str)]
    return dict(sorted(groups.items(), key=lambda group: group[0][0]))


def _stacked(values: Sequence[Any], frames: Tensor) -> np.ndarray:
    if not isinstance(values[0], pixels.Noise):
        return np.array(values)
    each = [noise.values(frames.itemsize) for noise in values]
    out = np.zeros((len(each), *np.max([one.shape for one in each], axis=0)), each[0].dtype)
    for room, one in zip(out, each, strict=True):
        room[: len(one), : one.shape[1]] = one
    return out


def _fitted(frames: Tensor, size: Sequence[int]) -> Tensor:
    """A copy that is cut or padded to `size`."""
    out = frames.new_empty((*frames.shape[:2], *size))
    common = (..., *map(slice, map(min, frames.shape[2:], size)))
    out[common] = frames[common]
    return out


def _floats(frames: Tensor) -> Tensor:
    return frames if frames.is_floating_point() else frames.float()


def _as_type(values: Tensor, dtype: torch.dtype) -> Tensor:
    if values.is_floating_point() and not dtype.is_floating_point:
        values = values.round_().clamp_(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return values.to(dtype)


def _along(frames: Tensor, axis: int, values: Tensor) -> Tensor:
    """`[chunks, n]` as `[chunks, 1, n, 1, 1]` for axis 0, the height; or likewise for the width."""
    return leading(values.reshape(len(values), *[1] * (axis + 1), -1), frames)


def _inside(boxes: Tensor, frames: Tensor) -> Tensor:
    masks = []
    for axis in (0, 1):
        places = counting(frames, frames.shape[axis + 2]) - boxes[:, axis, None]
        masks.append(_along(frames, axis, (places >= 0) & (places < boxes[:, axis + 2, None])))
    return masks[0] & masks[1]


def _picked(frames: Tensor, axis: int, places: Tensor) -> Tensor:
    """Each chunk's own rows or columns of pixels."""
    shape = list(frames.shape)
    places, shape[axis + 2] = places.clamp(0, shape[axis + 2] - 1), places.shape[1]
    return frames.gather(axis + 2, _along(frames, axis, places).expand(shape))


def _from_corner(frames: Tensor, corners: Tensor, size: Sequence[int]) -> Tensor:
    for axis in (0, 1):
        frames = _picked(frames, axis, corners[:, axis, None] + counting(frames, size[axis]))
    return frames


# Moving pixels


def _cut(pictures: _Pictures) -> Tensor:
    return _from_corner(pictures.frames, pictures.boxes, pictures.size)


def _flip(pictures: _Pictures) -> Tensor:
    frames, widths = pictures.frames, pictures.boxes[:, 3:]
    return _picked(frames, 1, widths - 1 - counting(frames, frames.shape[3]))


def _fill(pictures: _Pictures, boxes: Tensor, values: Tensor) -> Tensor:
    frames = pictures.frames
    if values.ndim > 1:
        values = _from_corner(values[:, None], -boxes, frames.shape[2:4])
    return leading(values, frames).to(frames.dtype).where(_inside(boxes, frames), frames)


def _resize(pictures: _Pictures, interpolation: str, places: Tensor) -> Tensor:
    """The width first, and bytes are rounded after each side, as in Pillow."""
    frames = pictures.frames
    for axis in (1, 0):
        start, old = pictures.boxes[:, axis::2, None].unbind(1)
        first, new = places[:, axis::2, None].unbind(1)
        steps = counting(frames, pictures.size[axis]) - first
        beyond = (steps < 0) | (steps >= new)
        if interpolation == "nearest":
            frames = _picked(frames, axis, start + (2 * steps + 1) * old // (2 * new))
            frames.masked_fill_(_along(frames, axis, beyond), 0)
            continue
        sources = (counting(frames, frames.shape[axis + 2]) - start)[..., None]
        weights = _weights(interpolation, sources, steps[:, None], (old / new)[..., None])
        weights.masked_fill_((sources < 0) | (sources >= old[..., None]) | beyond[:, None], 0)
        weights /= weights.sum(1, keepdim=True).clamp_(min=1e-9)
        lines = frames.movedim(axis + 2, -1)
        made = _product(lines.flatten(1, -2), weights, pictures.frames.is_floating_point())
        made = _as_type(made, frames.dtype) if frames.dtype == torch.uint8 else made
        frames = made.unflatten(1, lines.shape[1:-1]).movedim(-1, axis + 2)
    return frames


def _weights(interpolation: str, sources: Tensor, steps: Tensor, scale: Tensor) -> Tensor:
    """`[chunks, old, new]`: how much each old pixel counts in each new one, up to a factor."""
    if interpolation == "area":
        return ((steps + 1) * scale - sources).clamp(0, 1) - (steps * scale - sources).clamp(0, 1)
    far = ((sources + 0.5 - (steps + 0.5) * scale) / scale.clamp(min=1)).abs()
    if interpolation == "bilinear":
        return (1 - far).clamp(min=0)
    far = far.clamp(max=2)  # Keys's cubic, with a = -0.5
    return torch.where(far < 1, (1.5 * far - 2.5) * far**2 + 1, (1 - far) * (far - 2) ** 2 / 2)


def _product(lines: Tensor, weights: Tensor, may_have_holes: bool) -> Tensor:
    """A weight of 0 would spread a NaN, such as a hole in a depth map, over the whole picture."""
    lines = _floats(lines)
    weights = weights.to(lines.dtype)
    if not may_have_holes:
        return lines @ weights
    holes = (~lines.isfinite()).to(lines.dtype) @ weights.abs()
    return (lines.nan_to_num(0, 0, 0) @ weights).masked_fill_(holes > 0, torch.nan)


def _move(pictures: _Pictures, interpolation: str, matrices: Tensor) -> Tensor:
    planes = _floats(pictures.cleared()).movedim(4, 2)
    height, width = planes.shape[3:]
    # torch wants the way back, on axes from -1 to 1.
    a, b, right, c, d, down = matrices.flatten(1)[..., None, None].unbind(1)
    x, y = counting(planes, width) - right, counting(planes, height)[:, None] - down
    half = (a * d - b * c) / 2
    back = ((d * x - b * y) / half + 1) / width, ((a * y - c * x) / half + 1) / height
    grid = torch.stack(back, -1) - 1
    moved = functional.grid_sample(planes.flatten(1, 2), grid, interpolation, align_corners=False)
    return moved.reshape(planes.shape).movedim(2, 4)


# Changing their values


def _grey(pictures: _Pictures) -> Tensor:
    return _luma(_floats(pictures.frames))


def _luma(floats: Tensor) -> Tensor:
    if floats.shape[-1] == 1:
        return floats
    return (floats[..., :3] * constant(floats, tones.LUMA)).sum(-1, keepdim=True)


def _mix_channels(pictures: _Pictures, matrices: Tensor) -> Tensor:
    frames = pictures.frames
    return (frames.flatten(1, 3).float() @ matrices.mT).reshape(frames.shape)


def _contrast(pictures: _Pictures, factors: Tensor) -> Tensor:
    floats = pictures.cleared().float()
    factors, areas = leading(factors, floats), leading(pictures.boxes[:, 2:].prod(1), floats)
    means = _luma(floats.sum((2, 3), keepdim=True)) / areas
    return floats.mul_(factors).add_(means * (1 - factors))


def _shift_hue(pictures: _Pictures, turns: Tensor) -> Tensor:
    """Hue is counted in sixths of a turn, from red."""
    rgb = pictures.frames.float()
    value, largest = rgb.max(-1, keepdim=True)
    chroma = value - rgb.amin(-1, keepdim=True)
    lean = (rgb.roll(-1, -1) - rgb.roll(-2, -1)).gather(-1, largest)
    hue = 2 * largest + lean / chroma.clamp(min=1) + 6 * leading(turns, rgb)
    sector = (hue + constant(rgb, np.array([5, 3, 1]))) % 6
    return value - chroma * sector.minimum(4 - sector).clamp(0, 1)


def _sharpen(pictures: _Pictures, factors: Tensor) -> Tensor:
    floats = pictures.frames.float()
    rows = floats.roll(1, 2) + floats + floats.roll(-1, 2)
    blurred = ((rows.roll(1, 3) + rows + rows.roll(-1, 3) + 4 * floats) / 13).round_()
    inner = _inside(pictures.boxes + constant(floats, np.array([1, 1, -2, -2])), floats)
    return blurred.lerp_(floats, leading(factors, floats)).where(inner, floats)


def _posterize(pictures: _Pictures, kept_bits: Tensor) -> Tensor:
    return pictures.frames & leading(kept_bits.byte(), pictures.frames)


def _solarize(pictures: _Pictures, thresholds: Tensor) -> Tensor:
    frames = pictures.frames
    return frames.where(frames < leading(thresholds, frames), 255 - frames)


def _by_histogram(tables_for: Callable[[Tensor], Tensor], pictures: _Pictures) -> Tensor:
    shape, areas = pictures.frames.shape, pictures.boxes[:, 2:].prod(1)
    values = pictures.cleared().flatten(2, 3).long()
    counts = values.new_zeros((*shape[:2], 256, shape[4]))
    counts.scatter_add_(2, values, values.new_ones(1).expand_as(values))
    below = counts.cumsum(2) - leading(values.shape[2] - areas, counts)  # less the padding
    tables = tables_for(below.flatten(0, 1)).clip(0, 255).byte().reshape(counts.shape)
    return tables.gather(2, values).reshape(shape)


_ON_DEVICE: dict[Any, Callable[..., Tensor]] = {
    pixels.keep: _cut,
    pixels.flip: _flip,
    pixels.fill: _fill,
    pixels.resize: _resize,
    pixels.enlarge: _resize,
    pixels.move: _move,
    tones.grey: _grey,
    tones.mix_channels: _mix_channels,
    tones.contrast: _contrast,
    tones.shift_hue: _shift_hue,
    tones.sharpen: _sharpen,
    tones.posterize: _posterize,
    tones.solarize: _solarize,
    tones.autocontrast: partial(_by_histogram, tones.stretching),
    tones.equalize: partial(_by_histogram, tones.flattening),
}
