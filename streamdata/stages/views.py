"""Several views of a chunk. They lie on the first axis of its rows, and are served before time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from streamdata.batch.arrays import Array
from streamdata.batch.axes import VIEW
from streamdata.batch.field import BatchField
from streamdata.batch.rows import RowStep

ChunkSteps = Sequence[RowStep | None]  # one for each chunk


def views_of(field: BatchField) -> int:
    """How many it has; 0 without that axis."""
    return field.shape[0] if field.axes[:1] == (VIEW,) else 0


def for_each_view(field: BatchField, drawn: Callable[[], ChunkSteps]) -> ChunkSteps:
    """Steps for the field's rows, from steps for rows without views, which are drawn anew."""
    if not (count := views_of(field)):
        return drawn()
    return stacked([drawn() for _ in range(count)], has_views=True)


def stacked(views: Sequence[ChunkSteps], has_views: bool) -> ChunkSteps:
    """Steps that give all views. Unless the rows have views, each starts from all of them."""
    return [
        partial(_each, steps, has_views) if any(steps) or not has_views else None
        for steps in zip(*views, strict=True)
    ]


def _each(steps: ChunkSteps, has_views: bool, rows: Array, out: Array, start: int) -> Array:
    room = np.empty((len(out), *out.shape[2:]), out.dtype)
    for view, step in enumerate(steps):
        source = rows[:, view] if has_views else rows
        out[:, view] = step(source, room, start) if step else source.reshape(room.shape)
    return out
