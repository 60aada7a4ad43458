"""Rows at irregular times: a chunk's share of them, or all that it pools."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from streamdata.format import Timed
from streamdata.loading.batching.batch_chunks import BatchChunks
from streamdata.loading.batching.field_readers import clock_search
from streamdata.loading.batching.field_readers.base import FieldReader, StoredRows
from streamdata.loading.batching.field_readers.clock_search import BLOCK_ROWS, ClockSearch, moments
from streamdata.loading.corpus import Corpus
from streamdata.loading.fetching.row_source import RowRequest, RowSource
from streamdata.stages.batch import Batch
from streamdata.stages.batch_field import BatchField
from streamdata.stages.pooling import PoolInput, TimeSpans, pool_input_key
from streamdata.stages.rows import fill_rows

_SHORT_ROWS = 8 * BLOCK_ROWS  # A clock this short is read whole.

Search = Callable[[np.ndarray, float, float], tuple[int, int]]


class _Picked(NamedTuple):
    """Each chunk's rows `starts..stops`, scored from `begins`, with their clock and mask padded."""

    starts: np.ndarray
    begins: np.ndarray
    stops: np.ndarray
    clock: np.ndarray
    valid: np.ndarray


def _seconds(chunks: BatchChunks, frames: np.ndarray) -> np.ndarray:
    """Frame edges `[B, n]` as times. The outer ones take in whatever lies beyond them."""
    inner = np.where(frames >= chunks.total[:, None], np.inf, frames / chunks.frame_rate[:, None])
    return np.where(frames <= 0, -np.inf, inner)


def _edges(chunks: BatchChunks) -> np.ndarray:
    """`[B, 3]`: the times at which a chunk starts, begins to score, and ends."""
    frames = np.stack([chunks.start, chunks.first_scored, chunks.records["end"]], axis=1)
    return _seconds(chunks, frames)


class TimedReader(FieldReader):
    """Chunks share out a sample's rows by their times. A row out of order stays in its place."""

    _search: Search = staticmethod(clock_search.rows_in_order)

    def __init__(self, name: str, corpus: Corpus, field: Timed) -> None:
        super().__init__(name, corpus)
        self._intervals = field.intervals
        self._clock_columns = [f"{name}.{field.clock}", f"{name}.valid"]
        self._clocks = ClockSearch(self._clock_columns, field.intervals, self.extents.rows)

    def requests(self, chunks: BatchChunks) -> Iterable[RowRequest]:
        long = self._in_long_samples(chunks)
        starts, stops = self.likely_rows(chunks, 2 * BLOCK_ROWS)
        edges = _edges(chunks)
        for at in long:
            if (summary := self._clocks.known(int(chunks.samples[at]))) is not None:
                starts[at], stops[at] = self._search(summary, edges[at, 0], edges[at, 2])
        clock_starts, clock_stops = 0 * starts, self.extents.rows[chunks.samples]
        clock_starts[long], clock_stops[long] = starts[long], stops[long]
        return [
            *(
                RowRequest(c, chunks.samples, clock_starts, clock_stops)
                for c in self._clock_columns
            ),
            RowRequest(self.name, chunks.samples, starts, stops),
        ]

    def read(self, chunks: BatchChunks, source: RowSource, batch: Batch) -> None:
        name, (starts, begins, stops, clock, valid) = self.name, self.pick(chunks, source)
        fetched = source.read(RowRequest(name, chunks.samples, starts, stops))
        lengths = fetched.counts
        batch[name] = BatchField(StoredRows(fetched), lengths, valid=valid)
        batch[f"{name}_valid"] = BatchField(valid, lengths)
        batch[f"{name}_times"] = BatchField(moments(clock, self._intervals), lengths)
        if self._intervals:
            batch[f"{name}_intervals"] = BatchField(clock, lengths)
        if not (self.catalog.cut.whole_samples or self.catalog.cut.single_frames):
            scored = valid & (np.arange(valid.shape[1]) >= (begins - starts)[:, None])
            batch[f"{name}_scored"] = BatchField(scored, lengths)

    def room(self, chunks: BatchChunks) -> tuple[np.ndarray, bool]:
        rows = -(-self.extents.rows[chunks.samples] * chunks.whole // chunks.total)
        return rows, bool((chunks.whole == chunks.total).all())

    def pick(self, chunks: BatchChunks, source: RowSource) -> _Picked:
        """Which rows belong to each chunk. The clock is zero where they are not valid."""
        if not chunks.are_whole_samples:
            edges = _edges(chunks)
            first, stop = self._rows_to_search(chunks, source, edges[:, 0], edges[:, 2])
            fetched = source.read(RowRequest(self._clock_columns[0], chunks.samples, first, stop))
            times = clock_search.usable_times(moments(fetched.padded(), self._intervals))
            reached = np.maximum.accumulate(times, axis=1)
            before = (reached[:, None] < edges[:, :, None]).sum(axis=2)
            starts, begins, stops = first + np.minimum(before.T, fetched.counts)
        else:
            starts = begins = np.zeros(len(chunks), np.int64)
            stops = self.extents.rows[chunks.samples]
        clock, valid = self._read_clock(chunks, source, starts, stops)
        fill_rows(clock, ~valid, 0)
        return _Picked(starts, begins, stops, clock, valid)

    def _read_clock(
        self, chunks: BatchChunks, source: RowSource, starts: np.ndarray, stops: np.ndarray
    ) -> list[np.ndarray]:
        requests = (RowRequest(name, chunks.samples, starts, stops) for name in self._clock_columns)
        return [source.read(request).padded() for request in requests]

    def _in_long_samples(self, chunks: BatchChunks) -> list[int]:
        long = (self.extents.rows[chunks.samples] > _SHORT_ROWS) & ~chunks.cover_samples
        return np.flatnonzero(long).tolist()

    def _rows_to_search(
        self, chunks: BatchChunks, source: RowSource, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each chunk, rows that take in the times from `low` to `high`."""
        rows = self.extents.rows[chunks.samples]
        starts, stops, long = 0 * rows, rows.copy(), self._in_long_samples(chunks)
        summaries = self._clocks.summaries(chunks.samples, long, source)
        for at, summary in zip(long, summaries, strict=True):
            starts[at], stops[at] = self._search(summary, low[at], high[at])
        return np.minimum(starts, rows), stops


class PoolingReader(TimedReader):
    """Gives `Pooling` the rows that fall in a chunk's frames or, given `onto`, in its intervals."""

    _search: Search = staticmethod(clock_search.rows_by_time)

    def __init__(self, name: str, corpus: Corpus, field: Timed, onto: TimedReader | None) -> None:
        super().__init__(name, corpus, field)
        self._onto = onto

    def read(self, chunks: BatchChunks, source: RowSource, batch: Batch) -> None:
        spans = self._spans(chunks, source)
        low = spans.starts.min(axis=1, initial=np.inf, where=spans.wanted)
        high = spans.stops.max(axis=1, initial=-np.inf, where=spans.wanted)
        first, stop = self._rows_to_search(chunks, source, low, high)
        clock, valid = self._read_clock(chunks, source, first, stop)
        times = moments(clock, self._intervals)
        used = valid & (times >= low[:, None]) & (times < high[:, None])
        # Only the values from the first row that is used to the last are read.
        places = np.broadcast_to(np.arange(used.shape[1]), used.shape)
        stops = places.max(axis=1, initial=-1, where=used) + 1
        starts = np.minimum(places.min(axis=1, initial=used.shape[1], where=used), stops)
        fetched = source.read(RowRequest(self.name, chunks.samples, first + starts, first + stops))
        cuts = list(map(slice, starts.tolist(), stops.tolist()))
        batch[pool_input_key(self.name)] = PoolInput(
            fetched.arrays,
            [row[cut] for row, cut in zip(times, cuts, strict=True)],
            [row[cut] for row, cut in zip(used, cuts, strict=True)],
            spans,
        )

    def room(self, chunks: BatchChunks) -> tuple[np.ndarray, bool]:
        return self._onto.room(chunks) if self._onto else (chunks.frames, True)

    def _spans(self, chunks: BatchChunks, source: RowSource) -> TimeSpans:
        if self._onto:
            starts, _, stops, intervals, valid = self._onto.pick(chunks, source)
            middles = moments(intervals, intervals=True)
            return TimeSpans(intervals[..., 0], intervals[..., 1], middles, valid, stops - starts)
        frames = chunks.start[:, None] + np.arange(chunks.frames + 1)
        edges, middles = _seconds(chunks, frames), (frames[:, :-1] + 0.5) / chunks.fps[:, None]
        return TimeSpans(edges[:, :-1], edges[:, 1:], middles, chunks.fed, chunks.length)
