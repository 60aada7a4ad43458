"""Targets. They come from beyond the chunk too, so that its edge invents no silence."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from streamdata import rng
from streamdata.array_tools import greatest
from streamdata.batch.arrays import Array, beside, counting, leading
from streamdata.batch.axes import ENTRY, OTHER
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, rows_of
from streamdata.batch.memory_rows import MemoryRows
from streamdata.batch.requests import Margin, RowRequest
from streamdata.batch.running import call_user
from streamdata.batch.tensor_rows import TensorRows
from streamdata.errors import ConfigError
from streamdata.format import Frames
from streamdata.lru import Lru
from streamdata.stages.arguments import Positive, check_arguments, listed
from streamdata.stages.base import FieldStage, Needs, Stage
from streamdata.stages.selection import Selection
from streamdata.storage.process import PerProcess

_LOCKS = 64
_SMALL_SAMPLE_BYTES = 64 << 10
_CACHED_TARGET_BYTES = 256 << 20  # Six floats a frame at 25 fps: 120 hours.


@dataclass(frozen=True)
class Bins(FieldStage):
    """For each frame, which bins of its past and future are mostly active, as float32.

    Labels `[B, T]` give `[B, T, bins]`, and `[B, T, speakers]` give `[B, T, speakers, bins]`. A bin
    is 1 when at least half of its frames are not 0. Bins reach beyond the chunk, and all that is
    outside the sample is silence. This is `targets`.

        |--- 0.8 s ---|-- 0.6 --|- 0.4 -|0.2|0.2|- 0.4 -|
                                           ^ the frame itself ends the history

    Args:
        history: The seconds in each bin of the past, from the earliest on.
        future: Those in each bin of the future.
        shift: Moves all bins by this many frames. With -1, the future begins with the frame itself.
    """

    is_light = True

    history: tuple[Positive, ...] = (0.8, 0.6, 0.4, 0.2)
    future: tuple[Positive, ...] = (0.2, 0.4)
    shift: Annotated[int, Field(gt=-(1 << 16), lt=1 << 16)] = 0

    def margins(self) -> Mapping[str, Margin]:
        rounding = max(len(self.history), len(self.future))  # Each bin is whole frames.
        margin = Margin(sum(self.history), sum(self.future), rounding + abs(self.shift))
        return dict.fromkeys(listed(self.field), margin)

    def prepare(self, selection: Selection) -> None:
        timeline = selection.timeline
        if timeline.unclocked is not None:
            sample_id = timeline.sample_id(timeline.unclocked)
            raise ConfigError(f"bins are in seconds, but sample {sample_id!r} has no frame rate.")

    def change(self, key: str, field: BatchField, batch: Batch) -> BatchField:
        if field.spec.clock != "frames" or ENTRY in field.axes:
            raise ConfigError(f"{key!r} has no labels for each frame. Name a Frames field.")
        count_up = self._on_device if isinstance(field.rows, TensorRows) else self._by_rate
        out = count_up(field, batch, max(greatest(field.lengths), 1))
        shapes = field.rows.shapes and [(*shape, out.shape[-1]) for shape in field.rows.shapes]
        spec = field.spec._replace(axes=(OTHER,) * (out.ndim - 2), time_axis=1, says_lengths=False)
        return BatchField(
            rows_of(out, shapes), spec._replace(pad_value=0), field.lengths, field.rate
        )

    def _by_rate(self, field: BatchField, batch: Batch, frames: int) -> Array:
        chunks, count = batch.chunks, len(self.history) + len(self.future)
        out = batch.allocate((len(chunks), frames, *field.shape, count), np.float32)
        rates = set(chunks.frame_rate.tolist())
        for rate in rates:
            history, future = _in_frames(self.history, rate), _in_frames(self.future, rate)
            # The first bin begins, and the last ends, so many frames after the frame itself.
            first, last = 1 - sum(history) + self.shift, sum(future) + self.shift
            active = field.around(max(-first, 0), max(last, 0), frames) != 0
            active = active[:, max(first, 0) :][:, : frames + last - first]
            bins = _mostly_active(active, history + future)
            at_rate = slice(None) if len(rates) == 1 else chunks.frame_rate == rate
            out[at_rate] = bins[at_rate].transpose(0, *range(2, bins.ndim), 1)
        return out

    def _on_device(self, field: BatchField, batch: Batch, frames: int) -> Array:
        seconds, rates = self.history + self.future, batch.chunks.frame_rate.tolist()
        edges = np.cumsum([[0, *_in_frames(seconds, rate)] for rate in rates], axis=1)
        edges += 1 + self.shift - edges[:, len(self.history), None]  # from the frame itself
        before, after = max(-int(edges.min()), 0) + 1, max(int(edges.max()), 0)
        totals = (field.around(before, after, frames) != 0).cumsum(1)
        edges = beside(totals, edges[:, None] + (before - 1))
        places = counting(totals, frames)[:, None] + edges
        sums = totals[leading(counting(totals, len(totals)), places), places].diff(dim=2)
        return (2 * sums >= leading(edges.diff(dim=2), sums)).movedim(2, -1).float()


def _in_frames(seconds: Sequence[float], rate: float) -> list[int]:
    return [max(round(length * rate), 1) for length in seconds]


def _mostly_active(active: np.ndarray, bins: Sequence[int]) -> np.ndarray:
    """`[B, bins, T, ...]` from `[B, T + sum(bins) - 1, ...]`, which starts with a history."""
    totals = np.zeros((len(active), active.shape[1] + 1, *active.shape[2:]), np.int32)
    active.cumsum(axis=1, out=totals[:, 1:])
    edges = np.array([0, *itertools.accumulate(bins)])[:, None]
    before = totals.take(edges + np.arange(totals.shape[1] - edges[-1, 0]), axis=1)
    halves = ((edges[1:] - edges[:-1] + 1) // 2).astype(np.int32)
    return before[:, 1:] - before[:, :-1] >= halves.reshape(-1, *[1] * (active.ndim - 1))


class _Results(NamedTuple):
    selection: Selection
    kept: Lru[int, np.ndarray]  # by each sample's draw
    locks: PerProcess[list[Any]]


@dataclass(frozen=True)
class TargetFunction(Stage):
    """Targets from all of a sample's labels. This is `targets` with a `function`.

    The result is kept for the sample's other chunks in that epoch. Only a function that draws from
    the generator runs for each chunk, since each chunk has its own draws.

    Args:
        field: A stored `Frames` field.
        function: `function(labels, generator)` gets the whole sample's rows at the model's rate,
            and gives a row for each.
    """

    field: str
    function: Callable[..., Any]
    into: str = "targets"

    def __post_init__(self) -> None:
        check_arguments(self)

    def sources(self) -> Mapping[str, str]:
        return {self.into: self.field}

    def prepare(self, selection: Selection) -> _Results:
        selection.field(self.field, Frames)
        return _Results(selection, Lru(_CACHED_TARGET_BYTES, _bytes_kept), PerProcess(_new_locks))

    def needs(self, chunks: Chunks) -> Needs:
        # A long sample is read once for all its chunks, so it is not fetched ahead for each.
        reader = self.prepared.selection.reader
        rows = reader.extents[self.field].rows[chunks.samples]
        is_short = rows * reader.row_bytes(self.field, chunks.samples) <= _SMALL_SAMPLE_BYTES
        stops = rows * (is_short | chunks.cover_samples)
        return {self.field: RowRequest(self.field, chunks.samples, 0, stops)}

    def apply(self, batch: Batch) -> None:
        chunks, arrays = batch.chunks, list[np.ndarray]()
        for at in range(len(chunks)):
            rows = self._of_sample(batch, at)
            expected = (int(chunks.total[at]), *(arrays[0] if arrays else rows).shape[1:])
            if rows.shape != expected:
                raise ConfigError(
                    f"the target function gave shape {rows.shape} for sample "
                    f"{chunks.sample_id(at)!r}. It must give {expected[0]} equal rows, one for "
                    "each frame."
                )
            arrays.append(rows)
        before, after = margins = chunks.reach(batch.length)
        if chunks.timeline.spacing:
            shown = chunks.shown(-before, batch.length + after)
            arrays = [rows[own] for rows, own in zip(arrays, shown, strict=True)]
        field = batch.per_frame(MemoryRows.of_arrays(arrays, before), batch.length)
        batch.put(self.into, field._replace(margins=margins), replace=self.into == self.field)

    def _of_sample(self, batch: Batch, at: int) -> np.ndarray:
        (_, kept, locks), key = self.prepared, batch.chunks.draw_keys.item(at)
        with locks.value[key % _LOCKS]:  # A second thread waits, rather than compute it too.
            if (rows := kept.find(key)) is None:
                rows, may_keep = self._computed(batch, at)
                return kept.keep(key, rows) if may_keep else rows
            return rows

    def _computed(self, batch: Batch, at: int) -> tuple[np.ndarray, bool]:
        chunks = batch.chunks
        one = Chunks(chunks.timeline, chunks.epoch, chunks.records[at : at + 1])
        picks = one.stored(np.arange(one.total[0])[None])
        stored = batch.read(RowRequest(self.field, one.samples, picks=picks), chunk=at)
        labels = stored.rows.read(0, 0, picks.size).copy()  # zeros, if the sample lacks the field
        generator = rng.generator(chunks.keys[at], "targets")
        rows = np.array(call_user(self.function, chunks.sample_id(at), labels, generator))
        is_part = chunks.extent[at] < chunks.total[at]
        return rows, is_part and not (rng.has_drawn(generator) or batch.damaged[at])


def _new_locks() -> list[Any]:
    return [threading.Lock() for _ in range(_LOCKS)]


def _bytes_kept(rows: np.ndarray) -> int:
    return rows.nbytes + 256  # what Python needs beside them
