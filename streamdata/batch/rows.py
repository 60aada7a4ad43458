"""Rows that are copied only once: when the finished batch is written.

A field's rows stay where they were read, and stages add steps to be done on the way. The source
then hands over one small block after another. So each step finds its input in the CPU's cache, a
video is never held at its full size, and rows that cropping removes are never touched.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Allocate = Callable[[Shape, Any], np.ndarray]
# `step(rows, out, start)` gives the changed rows: in `out`, which is contiguous, or elsewhere.
# `start` is the place of the first of them in its chunk.
RowStep = Callable[[Any, Any, int], Any]
Steps = RowStep | Sequence[RowStep | None]  # one for all chunks, or one for each
Shapes = Shape | list[Shape]  # likewise
Part = tuple[slice, slice]  # of a picture

_BLOCK_BYTES = 1 << 20  # Smaller blocks fit a faster cache, but lose more than that in Python.
_SMALL_CHUNK_BYTES = 128 << 10  # Up to this, one copy more is cheaper than a call for each chunk.


class Slots(NamedTuple):
    """Where each chunk's rows go in a flat array of `total` rows. All the rest is padding."""

    places: np.ndarray
    total: int

    @classmethod
    def even(cls, chunks: int, width: int) -> "Slots":
        return cls(np.arange(chunks) * width, chunks * width)

    @classmethod
    def of(cls, widths: np.ndarray) -> "Slots":
        ends = widths.cumsum()
        return cls(ends - widths, int(ends[-1]))

    def padding(self, counts: np.ndarray) -> np.ndarray:
        """`[total]`: false on the first `counts` rows of each slot."""
        edges = np.empty(2 * len(counts) + 2, np.int64)
        edges[0], edges[1:-1:2], edges[-1] = 0, self.places, self.total
        np.add(self.places, counts, out=edges[2:-1:2])
        return (np.arange(len(edges) - 1) % 2 == 0).repeat(edges[1:] - edges[:-1])


class _Step(NamedTuple):
    function: RowStep
    shape: Shape
    dtype: np.dtype
    in_place: bool  # It can take its `out` as its `rows`.
    direct: bool  # It may write into the target's own array.


class Target(NamedTuple):
    """Rows of chunk `at` from `start` on are wanted in `out`, after these steps.

    If the first of them reads only a `part` of each picture, it may be given just that.
    """

    at: int
    start: int
    out: np.ndarray
    steps: tuple[_Step, ...] = ()
    part: Part | None = None

    def put(self, done: int, rows: np.ndarray) -> None:
        """Take a block of the source's rows, which belongs `done` rows into `out`."""
        out, room = self.out[done : done + len(rows)], None
        for function, shape, dtype, in_place, direct in self.steps:
            if direct:
                room = out
            elif not (in_place and rows is room):
                room = np.empty((len(out), *shape), dtype)
            rows = function(rows, room, self.start + done)
        if rows is not out:
            out[...] = rows


class Rows(ABC):
    """The rows of each chunk of a batch, time first. Row 0 is where the chunk starts.

    `shape` is that of a row. If it differs by chunk, `shapes` has each chunk's own, and `shape`
    holds them all. A chunk's rows are never padded to another's before they are served.
    """

    gaps_hold: Any = None  # the value that all rows which are not valid are known to have

    def __init__(self, shape: Shapes, dtype: np.dtype) -> None:
        self.dtype, self.shapes = dtype, shape if isinstance(shape, list) else None
        if isinstance(shape, list):
            shape = tuple(map(max, zip(*shape, strict=True)))
        self.shape: Shape = shape
        self.row_bytes = dtype.itemsize * math.prod(shape)

    @abstractmethod
    def copy_into(self, targets: Sequence[Target]) -> None:
        """`put` each target's rows, a block at a time and in any order."""

    def shape_of(self, at: int) -> Shape:
        return self.shapes[at] if self.shapes else self.shape

    def read(self, at: int, start: int, stop: int) -> Any:
        """Rows `start..stop` of chunk `at`. They must not be changed."""
        out = np.empty((stop - start, *self.shape_of(at)), self.dtype)
        self.copy_into([Target(at, start, out)] if out.size else [])
        return out

    def mapped(self, steps: Steps, shape: Shapes, dtype: np.dtype, in_place: bool) -> "Rows":
        return MappedRows(self, steps, shape, dtype, in_place)

    def write(self, starts: Any, counts: np.ndarray, outs: Sequence[np.ndarray], pad: Any) -> None:
        """Fill each of `outs` with `counts` rows of its chunk from `starts` on, and then `pad`."""
        firsts = starts.tolist() if isinstance(starts, np.ndarray) else itertools.repeat(starts)
        targets = []
        for at, (start, count, out) in enumerate(zip(firsts, counts.tolist(), outs)):  # noqa: B905
            if self.shapes and self.shapes[at] != self.shape:
                _fill(out, pad)
                out = out[:count, *map(slice, self.shapes[at])]
            elif count < len(out):
                _fill(out[count:], pad)
                out = out[:count]
            if out.size:
                targets.append(Target(at, start, out))
        self.copy_into(targets)

    def gather(
        self, starts: Any, counts: np.ndarray, slots: Slots, allocate: Allocate, pad: Any = 0
    ) -> np.ndarray:
        """`[slots.total, ...]`: `counts` rows of each chunk from `starts` on, amid `pad`.

        With a `pad` of None, the padding may hold anything.
        """
        out = allocate((slots.total, *self.shape), self.dtype)
        edges = [*slots.places.tolist(), slots.total]
        _fill(out[: edges[0]], pad)
        self.write(starts, counts, [out[a:b] for a, b in itertools.pairwise(edges)], pad)
        return out

    def has_small_chunks(self, slots: Slots) -> bool:
        """Whether all chunks are best handled in one call."""
        size = slots.total * self.row_bytes
        return not self.shapes and 0 < size <= _SMALL_CHUNK_BYTES * len(slots.places)


class MappedRows(Rows):
    """Other rows, after a step. Where a chunk's step is None, its rows are only reshaped."""

    def __init__(
        self, source: Rows, steps: Steps, shape: Shapes, dtype: np.dtype, in_place: bool
    ) -> None:
        super().__init__(shape, dtype)
        self._source, self._steps = source, steps
        self.parts: Sequence[Part | None] = ()  # as in `Target`: one for all chunks, or for each
        self._alike = (self.shape, self.shapes, dtype) == (
            source.shape,
            source.shapes,
            source.dtype,
        )
        self._in_place = in_place and self._alike

    def copy_into(self, targets: Sequence[Target]) -> None:
        self._source.copy_into(list(map(self._with_step, targets)))

    def _with_step(self, target: Target) -> Target:
        at, start, out, later, _ = target
        function = self._steps if callable(self._steps) else self._steps[at]
        if function is None and self._alike:
            return target
        direct = later[0].direct and later[0].in_place if later else out.flags.c_contiguous
        step = _Step(function or reshape, self.shape_of(at), self.dtype, self._in_place, direct)
        part = self.parts[at % len(self.parts)] if self.parts else None
        return Target(at, start, out, (step, *later), part)

    def gather(
        self, starts: Any, counts: np.ndarray, slots: Slots, allocate: Allocate, pad: Any = 0
    ) -> np.ndarray:
        source, step = self._source, self._steps
        if not (callable(step) and source.has_small_chunks(slots)) or self.shapes:
            return super().gather(starts, counts, slots, allocate, pad)
        # One step for all chunks can take their rows end to end.
        rows = source.gather(starts, counts, slots, allocate)
        out = rows if self._in_place else allocate((slots.total, *self.shape), self.dtype)
        block = block_rows(max(source.row_bytes, self.row_bytes))
        for first in range(0, slots.total, block):
            piece = out[first : first + block]
            changed = step(piece if self._in_place else rows[first : first + block], piece, 0)
            if changed is not piece:
                piece[...] = changed
        if pad is not None and counts.sum() < slots.total:
            fill_rows(out, slots.padding(counts), pad)
        return out


def reshape(rows: Any, out: Any, _: int) -> Any:
    """The step that changes no value."""
    if rows.dtype == out.dtype:
        return rows.reshape(out.shape)
    out[...] = rows.reshape(out.shape)
    return out


def block_rows(row_bytes: int) -> int:
    """How many rows to work on at a time. Small grey pictures are warped in fours."""
    count = _BLOCK_BYTES // max(row_bytes, 1)
    return count - count % 4 or max(count, 1)


def fill_rows(rows: np.ndarray, chosen: np.ndarray, value: Any) -> None:
    """`rows[chosen] = value`. For rows of several values, their numbers are much quicker."""
    rows[chosen.nonzero() if rows.ndim > chosen.ndim else chosen] = value


def _fill(rows: np.ndarray, value: Any) -> None:
    if value is None:
        return
    if not value and rows.flags.c_contiguous:
        rows = rows.view(np.uint8)  # Bytes are cleared by memset.
        value = 0
    rows[...] = value
