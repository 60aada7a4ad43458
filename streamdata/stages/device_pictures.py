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
from streamdata.stages.taps import taps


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
    arrays = []
    for (_, function, *names), each in groups.items():
        read, given = [boxes[at] for at in each], list(zip(*each.values(), strict=True))
        if _ON_DEVICE[function] is _resize:
            values = _resizing(names[0], read, given[0], size, frames.dtype == torch.uint8)
        else:
            values = [_stacked(one, frames) for one in given]
        arrays.append([np.array(list(each)), np.array(read), *values])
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
    common: Any = (..., *map(slice, map(min, frames.shape[2:], size)))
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


def _resizing(
    interpolation: str,
    boxes: Sequence[Box],
    places: Sequence[Box],
    size: Sequence[int],
    for_bytes: bool,
) -> list[np.ndarray]:
    """For the height and then the width: each chunk's `taps`, from its box to its place."""
    arrays = []
    for axis, room in enumerate(size[:2]):
        sides = [(box[axis + 2], place[axis + 2]) for box, place in zip(boxes, places, strict=True)]
        each = [taps(interpolation, old, new, for_bytes) for old, new in sides]
        firsts = np.zeros((len(each), room), np.int64)
        weights = np.zeros((*firsts.shape, max(own.shape[1] for _, own in each)))
        for at, (own_firsts, own) in enumerate(each):
            shift = places[at][axis]
            start, stop = max(shift, 0), min(shift + len(own), room)
            firsts[at, start:stop] = boxes[at][axis] + own_firsts[start - shift : stop - shift]
            weights[at, start:stop, : own.shape[1]] = own[start - shift : stop - shift]
        arrays += [firsts, weights]
    return arrays


def _resize(pictures: _Pictures, interpolation: str, *sides: Tensor) -> Tensor:
    """A matrix product for each side. As on the CPU, bytes are rounded after the width."""
    frames = pictures.frames
    for axis in (1, 0):
        firsts, weights = sides[2 * axis : 2 * axis + 2]
        if interpolation == "nearest":
            frames = _picked(frames, axis, firsts)
            frames.masked_fill_(_along(frames, axis, weights[..., 0] == 0), 0)
            continue
        lines = frames.movedim(axis + 2, -1)
        sources = firsts[..., None] + counting(frames, weights.shape[2])
        matrices = weights.new_zeros((*firsts.shape, lines.shape[-1]))
        matrices.scatter_add_(2, sources.clamp_(max=lines.shape[-1] - 1), weights)
        made = _product(lines.flatten(1, -2), matrices.mT, pictures.frames.is_floating_point())
        if frames.dtype == torch.uint8 and interpolation != "area":
            made = made.add_(0.5).clamp_(0, 255).byte()
        frames = made.unflatten(1, lines.shape[1:-1]).movedim(-1, axis + 2)
    return frames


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
