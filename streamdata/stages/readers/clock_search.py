"""Finding the rows of a span of time in a long `Timed` sample, without reading all its times.

Times need not be in order, so they can't be bisected. Instead, a process reads a long sample's
times once, and keeps three numbers for each block of rows.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.requests import RowRequest
from streamdata.format import Timed
from streamdata.lru import Lru

_BLOCK_ROWS = 128
_SHORT_ROWS = 8 * _BLOCK_ROWS  # A clock this short is read whole.
_PIECE_ROWS = _BLOCK_ROWS << 12  # read at a time
_CACHE_BYTES = 64 << 20  # 350 million rows
_THREADS = 8

# The rows of a summary. Each rises from block to block, so it can be bisected.
_REACHED = 0  # the latest moment up to the block's end, by `usable_times`
_LATEST = 1  # the latest end of a valid row up to the block's end
_EARLIEST = 2  # the earliest start of a valid row from the block's start on


def likely_rows(chunks: Chunks, rows: np.ndarray, slack: int) -> tuple[np.ndarray, np.ndarray]:
    """Where a chunk's rows lie if they are evenly spread; only the data can say for sure."""
    rows = rows[chunks.samples]
    start = chunks.start * rows // chunks.total
    stop = (chunks.start + chunks.extent) * rows // chunks.total
    slack = (stop - start) // 8 + slack
    return np.maximum(start - slack, 0), stop + slack


def usable_times(times: np.ndarray) -> np.ndarray:
    """For sharing rows among chunks: a row without a time stays with the one before it."""
    return np.where(np.isfinite(times), times, -np.inf)


class ClockSearch:
    """Of the `Timed` field `name`, of which each sample has `rows`."""

    def __init__(self, name: str, field: Timed, rows: np.ndarray) -> None:
        self._name, self._rows, self.intervals = name, rows, field.intervals
        self.columns = f"{name}.{field.clock}", f"{name}.valid"
        self._summaries = Lru[int, np.ndarray](_CACHE_BYTES, _bytes_kept)

    def times(self, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's start, its middle and its end."""
        if not self.intervals:
            return clock, clock, clock
        with np.errstate(all="ignore"):  # Rows that are not valid may hold anything.
            return clock[..., 0], (clock[..., 0] + clock[..., 1]) / 2, clock[..., 1]

    def needs(self, chunks: Chunks, low: np.ndarray, high: np.ndarray) -> dict[str, RowRequest]:
        """The rows that are likely to be read for the times from `low` to `high`."""
        starts, stops = likely_rows(chunks, self._rows, 2 * _BLOCK_ROWS)
        for at in (long := self._in_long_samples(chunks)):
            if (summary := self._summaries.find(chunks.samples.item(at))) is not None:
                starts[at], stops[at] = _rows_between(summary, low[at], high[at])
        searched = 0 * starts, self._rows[chunks.samples]
        searched[0][long], searched[1][long] = starts[long], stops[long]
        requests = {name: RowRequest(name, chunks.samples, *searched) for name in self.columns}
        return requests | {self._name: RowRequest(self._name, chunks.samples, starts, stops)}

    def read(
        self, batch: Batch, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Rows that take in these times: the first, their count, their clock and their mask."""
        samples, long = batch.chunks.samples, self._in_long_samples(batch.chunks)
        starts, stops = 0 * samples, self._rows[samples]
        for at, summary in zip(long, self._summaries_of(batch, long), strict=True):
            starts[at], stops[at] = _rows_between(summary, low[at], high[at])
        clock, valid = (
            batch.read(RowRequest(name, samples, starts, stops)) for name in self.columns
        )
        width = max(int(clock.lengths.max()), 1)
        return starts, clock.lengths, clock.padded(width, np.empty), valid.padded(width, np.empty)

    def _in_long_samples(self, chunks: Chunks) -> list[int]:
        long = (self._rows[chunks.samples] > _SHORT_ROWS) & ~chunks.cover_samples
        return np.flatnonzero(long).tolist()

    def _summaries_of(self, batch: Batch, places: list[int]) -> list[np.ndarray]:
        """For the chunks at these places. New ones are read side by side."""
        samples = batch.chunks.samples[places].tolist()
        found = {sample: self._summaries.find(sample) for sample in samples}
        if new := {s: at for s, at in zip(samples, places, strict=True) if found[s] is None}:
            with ThreadPoolExecutor(_THREADS, "streamdata-clocks") as threads:
                read = threads.map(self._summarise, [batch] * len(new), new.values())
                found |= zip(new, read, strict=True)
        return [found[sample] for sample in samples]  # type: ignore[misc]

    def _summarise(self, batch: Batch, at: int) -> np.ndarray:
        sample, parts = batch.chunks.samples[at : at + 1], []
        for first in range(0, self._rows.item(sample.item()), _PIECE_ROWS):
            requests = (
                RowRequest(name, sample, first, first + _PIECE_ROWS) for name in self.columns
            )
            clock, valid = (batch.read(request, chunk=at).chunk(0) for request in requests)
            (starts, middles, ends), blocks = (
                self.times(clock),
                np.arange(0, len(clock), _BLOCK_ROWS),
            )
            reached = np.maximum.reduceat(usable_times(middles), blocks)
            latest = np.maximum.reduceat(np.where(valid, np.fmax(middles, ends), -np.inf), blocks)
            earliest = np.minimum.reduceat(
                np.where(valid, np.fmin(starts, middles), np.inf), blocks
            )
            parts.append([reached, latest, earliest])
        summary: np.ndarray = np.concatenate(parts, axis=1)
        summary[:_EARLIEST] = np.maximum.accumulate(summary[:_EARLIEST], axis=1)
        summary[_EARLIEST] = np.minimum.accumulate(summary[_EARLIEST, ::-1])[::-1]
        return summary if batch.damaged[at] else self._summaries.keep(sample.item(), summary)


def _bytes_kept(summary: np.ndarray) -> int:
    return summary.nbytes + 256  # what Python needs beside it


def _rows_between(summary: np.ndarray, low: float, high: float) -> tuple[int, int]:
    """Rows that hold every valid row between these times, and the points where the clock passes
    them."""
    first, last = summary[_REACHED].searchsorted([low, high]).tolist()
    first = min(first, int(summary[_LATEST].searchsorted(low)))
    stop = max(last + 1, int(summary[_EARLIEST].searchsorted(high)))
    return first * _BLOCK_ROWS, stop * _BLOCK_ROWS
