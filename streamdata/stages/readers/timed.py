"""Rows at irregular times.

Chunks share out a sample's points by their times, and one that is out of order stays in its place.
An interval is scored where its middle lies, and is served with every chunk that it overlaps.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamdata.batch.axes import OTHER
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, FieldSpec, rows_of
from streamdata.batch.requests import RowRequest
from streamdata.batch.rows import Rows
from streamdata.format import Timed
from streamdata.stages.base import Needs
from streamdata.stages.readers.base import FieldReader, Reading
from streamdata.stages.readers.clock_search import ClockSearch, usable_times

_NUMBERS, _PAIRS = FieldSpec((), "none"), FieldSpec((OTHER,), "none")
_TOUCH = 1e-9  # An interval that overlaps a chunk by fewer seconds only touches it.


class OwnRows(NamedTuple):
    """Each chunk's rows: the request for their values, their clock, and two masks."""

    request: RowRequest
    clock: BatchField
    valid: Rows
    scored: Rows


def edges_in_seconds(chunks: Chunks, frames: np.ndarray) -> np.ndarray:
    """Frame edges `[B, n]` as stored times. The outer ones take in whatever lies beyond them."""
    seconds = frames * chunks.speed[:, None] / chunks.clock_rate[:, None]
    inner = np.where(frames >= chunks.total[:, None], np.inf, seconds)
    return np.where(frames <= 0, -np.inf, inner)


def as_played(times: BatchField, chunks: Chunks) -> BatchField:
    """Stored times on the model's timeline."""
    if chunks.timeline.config.speed is None:
        return times
    return times.with_step([partial(_divided, speed) for speed in chunks.speed.tolist()])


def _divided(speed: float, times: np.ndarray, out: np.ndarray, _: int) -> np.ndarray:
    with np.errstate(all="ignore"):  # Rows that are not valid may hold anything.
        return np.divide(times, speed, out=out)


def chunk_edges(chunks: Chunks) -> np.ndarray:
    """`[3, B]`: the times at which a chunk starts, begins to score, and ends."""
    frames = np.stack([chunks.records[edge] for edge in ("start", "begin", "end")], axis=1)
    return edges_in_seconds(chunks, frames).T


class TimedReader(FieldReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        selection, field = self.selection, self.selection.field(self.name, Timed)
        self._search, self._spec = ClockSearch(self.name, field, self.rows), self.spec("none")
        is_shared = field.intervals or not selection.single_frames
        self._says_scored = is_shared and not selection.whole_samples

    def needs(self, chunks: Chunks) -> Needs:
        return self._search.needs(chunks, *chunk_edges(chunks)[::2])

    def apply(self, batch: Batch) -> None:
        name, (request, clock, valid, scored) = self.name, self.own_rows(batch)
        lengths, clock = clock.lengths, as_played(clock, batch.chunks)
        batch[name] = BatchField(batch.read(request).rows, self._spec, lengths, valid=valid)
        batch[f"{name}_valid"] = BatchField(valid, _NUMBERS, lengths)
        batch[f"{name}_times"] = clock
        if self._search.intervals:
            batch[f"{name}_intervals"] = clock
            batch[f"{name}_times"] = clock.with_step(self._middles, shape=())
        if self._says_scored:
            batch[f"{name}_scored"] = BatchField(scored, _NUMBERS, lengths)

    def _middles(self, intervals: np.ndarray, out: np.ndarray, _: int) -> np.ndarray:
        return self._search.times(intervals)[1]

    def own_rows(self, batch: Batch) -> OwnRows:
        chunks, spec = batch.chunks, _PAIRS if self._search.intervals else _NUMBERS
        if self.selection.whole_samples:
            clock, valid = (batch.read(RowRequest(c, chunks.samples)) for c in self._search.columns)
            times = BatchField(clock.rows, spec, clock.lengths, valid=valid.rows)
            return OwnRows(RowRequest(self.name, chunks.samples), times, valid.rows, valid.rows)

        start, begin, end = chunk_edges(chunks)[:, :, None]
        first, counts, clocks, masks = self._search.read(batch, start[:, 0], end[:, 0])
        starts, middles, ends = self._search.times(clocks)
        moments = np.maximum.accumulate(usable_times(middles), axis=1)
        if self._search.intervals:  # A long one's middle lies after those of the next few.
            moments = np.where(masks, middles, moments)
        before_end = (moments < end) & (np.arange(clocks.shape[1]) < counts[:, None])
        served, scored = before_end & (moments >= start), before_end & (moments >= begin) & masks
        if self._search.intervals:
            begun = masks & (starts < end - _TOUCH)
            served |= begun & (ends > start + _TOUCH)
            if not self.selection.tiles:  # No other chunk is sure to score it.
                scored |= begun & (ends > begin + _TOUCH)

        lengths = served.sum(axis=1)
        last = np.maximum(lengths - 1, 0)[:, None]
        places = np.argsort(~served, axis=1, kind="stable")
        places = np.take_along_axis(places, np.minimum(np.arange(last.max() + 1), last), axis=1)
        own = np.arange(len(chunks))[:, None], places
        request = RowRequest(self.name, chunks.samples, picks=first[:, None] + places)
        if (places[:, -1:] - places[:, :1] == last).all():  # They are consecutive.
            first = first + places[:, 0]
            request = RowRequest(self.name, chunks.samples, first, first + lengths)
        mask = rows_of(masks[own])
        times = BatchField(rows_of(clocks[own]), spec, lengths, valid=mask)
        return OwnRows(request, times, mask, rows_of(scored[own]))
