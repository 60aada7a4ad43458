"""What the stages for pictures share: axes, sizes that differ, and the order of channels."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from streamdata.batch.arrays import Array, library_of
from streamdata.batch.axes import CHANNEL, HEIGHT, VIEW, WIDTH, Axes
from streamdata.batch.batch import Batch
from streamdata.batch.field import BatchField
from streamdata.batch.rows import MappedRows, Shape, reshape
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.stages import pixels
from streamdata.stages.arguments import listed
from streamdata.stages.base import FieldStage
from streamdata.stages.selection import Selection
from streamdata.stages.views import stacked, views_of

GREY, PIXELS, PLANES = (HEIGHT, WIDTH), (HEIGHT, WIDTH, CHANNEL), (CHANNEL, HEIGHT, WIDTH)

_WORTH_A_CALL = 1 << 13  # values of a picture


class PictureShape(NamedTuple):
    height: int
    width: int
    channels: int


class Draw(NamedTuple):
    """What a stage goes by for one chunk, beside the shape of its pictures."""

    chances: Sequence[float]
    frames: int
    view: int


class Change(NamedTuple):
    """What happens to one chunk's pictures. Without an `operation`, they stay as they are."""

    operation: pixels.Operation | None
    result: PictureShape
    words: str = ""
    box: pixels.Box | None = None  # It is cut out before the operation.


_Changes = list[tuple[PictureShape, Change]]


def require_pictures(key: str, field: BatchField) -> None:
    if field.axes[-2:] != GREY and field.axes[-3:] != PIXELS:
        raise ConfigError(
            f"it needs pictures, but a row of {key!r} has shape {field.shape}. Name a field with "
            "rows of (height, width) or (height, width, channels), or put NameAxes before it."
        )


def to_planes(field: BatchField) -> BatchField:
    """Rows of `[..., channels, height, width]`."""
    if field.axes[-1] == CHANNEL:
        return _channels_moved(field, -1, -3)
    shapes = _each_shape(field, lambda shape: (*shape[:-2], 1, *shape[-2:]))
    return field.with_batch_step(reshape, shape=shapes, axes=(*field.axes[:-2], *PLANES))


def _channels_moved(field: BatchField, source: int, target: int) -> BatchField:
    def moved(values: Sequence[Any]) -> tuple[Any, ...]:
        others = list(values)
        value = others.pop(source)
        others.insert(len(values) + target, value)
        return tuple(others)

    step = reshape if field.shape[source] == 1 else partial(_move_axis, source, target)
    return field.with_batch_step(step, shape=_each_shape(field, moved), axes=moved(field.axes))


def _each_shape(field: BatchField, change: Callable[[Shape], Shape]) -> Sequence[Any]:
    return list(map(change, field.rows.shapes)) if field.rows.shapes else change(field.shape)


def _move_axis(source: int, target: int, rows: Array, out: Array, _: int) -> Array:
    if target == -3 and _can_split(rows, out):
        import cv2

        for picture, planes in zip(rows, out, strict=True):
            cv2.split(picture, list(planes))  # Several times as fast as NumPy.
    else:
        out[...] = library_of(rows).moveaxis(rows, source, target)
    return out


def _can_split(rows: Array, out: Array) -> bool:
    is_simple = isinstance(rows, np.ndarray) and rows.ndim == 4 and rows.shape[3] <= 4
    return is_simple and rows.dtype in pixels.DTYPES and math.prod(rows.shape[1:]) >= _WORTH_A_CALL


@dataclass(frozen=True)
class PictureStage(FieldStage):
    """One draw serves all pictures of a chunk or view, whatever further axes they lie on."""

    @property
    def draws(self) -> int:
        """How many random numbers `plan` needs."""
        return 0

    @property
    def sides(self) -> tuple[int, int] | None:
        """The height and width of its results, if they are always the same."""
        return None

    @property
    def new_views(self) -> int:
        """How many it puts on a new axis."""
        return 0

    @property
    def view_count(self) -> int:
        return self.new_views or 1

    @abstractmethod
    def plan(self, picture: PictureShape, draw: Draw) -> Change:
        """What to do with one chunk. Raises a `ValueError` that says why, if it can't be done."""

    def sizes(self, key: str, sizes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if key not in self.sources():
            return sizes
        if self.sides:
            return np.tile(self.sides, (len(sizes), 1))
        result, present = np.zeros((len(sizes), 2), np.int64), sizes.all(axis=1)
        result[present] = self.resized(sizes[present].astype(np.int64), frames[present])
        return result

    def resized(self, sizes: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """What becomes of these heights and widths, if it has no `sides`."""
        return sizes

    def result(self, picture: PictureShape, draw: Draw) -> PictureShape:
        """`sizes`, for one chunk."""
        sides = self.sides or _resized(self, *picture[:2], draw.frames * self.goes_by_length)
        return PictureShape(*sides, picture.channels)

    @property
    def goes_by_length(self) -> bool:
        """Whether the result's size depends on the chunk's frames."""
        return False

    def without_pictures(self, picture: PictureShape) -> PictureShape:
        """The result for a sample that lacks the field, so that its size is not known."""
        return PictureShape(*(self.sides or (0, 0)), picture.channels)

    def check_dtype(self, key: str, dtype: np.dtype) -> None:
        if dtype not in pixels.DTYPES:
            names = ", ".join(one.name for one in pixels.DTYPES)
            raise ConfigError(f"{key!r} is {dtype}. Store it as {names}.")

    def prepare(self, selection: Selection) -> None:
        import cv2  # noqa: F401  Once here, rather than in each forked worker.

    def describe(self, batch: Batch) -> list[str]:
        field = batch.field(key := listed(self.field)[0])
        require_pictures(key, field)
        field = _channels_moved(field, -3, -1) if field.axes[-3:] == PLANES else field
        chunks = zip(*self._changes(key, field, batch), strict=True)
        words = [" | ".join(change.words for _, change in views) for views in chunks]
        words = [text if text.strip(" |") else "" for text in words]
        return words * (len(field.lengths) // len(words))

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        require_pictures(key, field)
        self.check_dtype(key, field.dtype)
        if self.new_views and views_of(field):
            raise ConfigError(f"{key!r} has views already. Give `views` to one stage only.")
        if field.axes[-3:] == PLANES:
            changed = to_planes(self._changed(key, _channels_moved(field, -3, -1), batch))
        else:
            changed = self._changed(key, field, batch)
        return changed.described(time_axis=field.time_axis + bool(self.new_views))

    def _changed(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        views, further = self._changes(key, field, batch), field.axes.index(HEIGHT)
        picture, change = views[0][0]
        is_grey = change.result.channels == 1 and (picture.channels > 1 or field.axes[-1] == WIDTH)
        new = (self.new_views,) if self.new_views else ()
        axes = (VIEW,) * len(new) + field.axes[:further] + (GREY if is_grey else PIXELS)
        shapes: Any = [
            (*new, *field.rows.shape_of(at)[:further], *change.result)[: len(axes)]
            for at, (_, change) in enumerate(views[0])
        ]
        free = self._free_axes(key, field, batch)
        is_even = not free and len(set(shapes)) == 1
        shapes = shapes[0] if is_even else shapes
        if isinstance(field.rows, TensorRows):
            tensor = _on_device(field.rows.tensor, further, views, bool(new))
            tensor = tensor.squeeze(-1) if is_grey else tensor
            rows = TensorRows(tensor, field.rows.origin, shapes)
            return field._replace(rows=rows).described(axes=axes, free_axes=free)
        each = [[c.operation and partial(_step, p, c) for p, c in changes] for changes in views]
        steps = stacked(each, not new) if new or len(each) > 1 else each[0]
        step = steps[0] or reshape if len(steps) == 1 else steps
        changed = field.with_step(step, shape=shapes, axes=axes)
        if isinstance(changed.rows, MappedRows) and axes == PIXELS:
            changed.rows.parts = [change.box and change.box.slices for _, change in views[0]]
        return changed.described(free_axes=free)

    def _free_axes(self, key: str, field: BatchField, batch: Batch) -> Axes:
        others = tuple(name for name in field.spec.free_axes if name not in GREY)
        if self.goes_by_length:
            agreed = batch.chunks.timeline.config.batch_by or ()
            targets = (new for new, old in self.sources().items() if old == key)
            return others if all(f"{new}_sizes" in agreed for new in targets) else others + GREY
        return others if self.sides else field.spec.free_axes

    def _changes(self, key: str, field: BatchField, batch: Batch) -> list[_Changes]:
        """For each view; or just one, if it is the same for all."""
        count = self.new_views or (views_of(field) if self.draws else 0) or 1
        return [self._changes_of_view(key, field, batch, view) for view in range(count)]

    def _changes_of_view(self, key: str, field: BatchField, batch: Batch, view: int) -> _Changes:
        """For each chunk; or just one, if it is the same for all."""
        first, changes = field.axes.index(HEIGHT), []
        differ = self.draws or field.rows.shapes or self.goes_by_length
        count = len(field.lengths) if differ else 1
        chances = batch.uniform(self.draws).T.tolist() if self.draws else [[]] * count
        for at, drawn in enumerate(chances):
            picture = PictureShape(*(*field.rows.shape_of(at)[first:], 1)[:3])
            try:
                if picture.height and picture.width:
                    draw = Draw(drawn, batch.chunks.whole.item(at), view)
                    changes.append((picture, self.plan(picture, draw)))
                else:
                    changes.append((picture, Change(None, self.without_pictures(picture))))
            except ValueError as error:
                sample_id = batch.chunks.sample_id(at)
                raise ConfigError(f"in {key!r} of sample {sample_id!r}, {error}") from None
        return changes


@lru_cache(1 << 12)
def _resized(stage: PictureStage, height: int, width: int, frames: int) -> tuple[int, int]:
    return tuple(stage.resized(np.array([[height, width]]), np.array([frames]))[0].tolist())


def _step(picture: PictureShape, change: Change, rows: Array, out: Array, _: int) -> Array:
    assert change.operation
    target, box = out.reshape(-1, *change.result), change.box
    if box and rows.shape[1:] == (box.height, box.width, 3) and picture.channels == 3:
        frames = rows  # A decoder has made only the box.
    else:
        frames = rows.reshape(-1, *picture)
        frames = pixels.cut(box, frames) if box else frames
    changed = change.operation(frames, target)
    return out if changed is target else changed.reshape(out.shape)


def _on_device(tensor: Array, further: int, views: list[_Changes], adds_views: bool) -> Array:
    """`tensor` has `further` axes between time and its pictures. The result has channels."""
    from streamdata.stages import device_pictures

    tensor = tensor if tensor.ndim == further + 5 else tensor[..., None]
    size, results = np.max([change.result for _, change in views[0]], axis=0).tolist(), []
    for view, changes in enumerate(views):
        source = tensor if adds_views or len(views) == 1 else tensor[:, :, view]
        if source.numel():
            frames = source.reshape(len(changes), -1, *source.shape[-3:])
            boxes = [change.box or pixels.Box(0, 0, *picture[:2]) for picture, change in changes]
            made = device_pictures.changed(frames, [c.operation for _, c in changes], boxes, size)
            results.append(made.reshape(*source.shape[:-3], *size))
        else:
            results.append(source.new_zeros((*source.shape[:-3], *size)))
    return library_of(tensor).stack(results, 2) if adds_views or len(views) > 1 else results[0]
