"""Pooling rows at irregular times onto frames, or onto another field's intervals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdata.array_tools import greatest, ranks_within
from streamdata.batch.axes import usual_axes
from streamdata.batch.batch import Batch
from streamdata.batch.chunks import Chunks
from streamdata.batch.field import BatchField, FieldSpec, rows_of
from streamdata.batch.requests import RowRequest
from streamdata.errors import ConfigError
from streamdata.format import Timed
from streamdata.format.intervals import is_labelled, lists_in
from streamdata.stages.base import Needs, ReadingStage
from streamdata.stages.readers.base import Reading
from streamdata.stages.readers.clock_search import ClockSearch
from streamdata.stages.readers.timed import TimedReader, as_played, chunk_edges, edges_in_seconds
from streamdata.stages.selection import Selection


class _Bins(NamedTuple):
    """The times to pool into, in seconds, as `[B, bins]`; and how many each chunk has."""

    starts: np.ndarray
    middles: np.ndarray
    stops: np.ndarray
    wanted: np.ndarray
    counts: np.ndarray


class _Labels(NamedTuple):
    most: int  # that a sample has
    known: np.ndarray  # whether each sample has the field


@dataclass(frozen=True)
class Pool(ReadingStage):
    """Reads a `Timed` field as the mean of its valid rows in each frame. This is `pool`.

    A row counts where its time lies. An interval counts there too, by its middle, and in every
    frame whose middle it covers. `<field>_valid` is false where no row counts.

    Intervals with speakers, as from an RTTM file, are drawn instead. Each speaker of the sample has
    a column, which is 1 where one of their intervals counts. Silence is valid too.

    Args:
        onto: `frames`; or a `Timed` field with intervals, which then take the place of frames.
    """

    onto: str = "frames"

    def prepare(
        self, selection: Selection
    ) -> tuple[ClockSearch, TimedReader | None, _Labels | None]:
        field, labels = selection.field(self.field, Timed), None
        search = ClockSearch(self.field, field, selection.rows(self.field))
        if is_labelled(self.field, field, selection.index):
            names = lists_in(selection.index[f"{self.field}_labels"])
            most = max(map(len, filter(None, names)), default=1)
            labels = _Labels(most, np.array([one is not None for one in names]))
        if self.onto == "frames" and not (
            selection.timeline.config.fps or selection.timeline.spacing
        ):
            raise ConfigError(f"it puts {self.field!r} onto frames, so set fps.")
        if self.onto == "frames":
            return search, None, labels
        if not getattr(selection.schema.get(self.onto), "intervals", False):
            raise ConfigError(
                f"it can't put {self.field!r} onto {self.onto!r}. Name 'frames', or one of "
                "`fields` that has intervals."
            )
        return search, TimedReader(Reading(self.onto, selection)), labels

    def needs(self, chunks: Chunks) -> Needs:
        return self.prepared[0].needs(chunks, *chunk_edges(chunks)[::2])

    def apply(self, batch: Batch) -> None:
        (search, onto, labels), bins = self.prepared, self._bins(batch)
        low = bins.starts.min(axis=1, initial=np.inf, where=bins.wanted)
        high = bins.stops.max(axis=1, initial=-np.inf, where=bins.wanted)
        first, _, clocks, masks = search.read(batch, low, high)
        times = np.array(search.times(clocks))
        used = masks & (times.max(axis=0) >= low[:, None]) & (times.min(axis=0) < high[:, None])
        # Only the values from the first row that is used to the last are read.
        skipped, stop = used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1)
        stop = first + stop * used.any(axis=1)
        stored = batch.read(RowRequest(self.field, batch.chunks.samples, first + skipped, stop))

        shape = (labels.most,) if labels else stored.shape
        means = batch.allocate((*bins.wanted.shape, *shape), np.float64)
        means.fill(0)
        valid = np.zeros_like(bins.wanted)
        if labels:
            valid = bins.wanted & labels.known[batch.chunks.samples, None]
        for at in np.flatnonzero(used.any(axis=1)).tolist():
            rows, wanted = np.flatnonzero(used[at]), np.flatnonzero(bins.wanted[at])
            in_bin, row = _pairs(
                times[:, at, rows], np.array([part[at, wanted] for part in bins[:3]])
            )
            if len(row) and labels:
                means[at, wanted[in_bin], stored.chunk(at)[rows[row] - skipped[at], 0]] = 1
            elif len(row):
                filled, firsts, sizes = np.unique(in_bin, return_index=True, return_counts=True)
                # Each bin is summed by itself: differences of a running sum would lose digits.
                values = stored.chunk(at)[rows[row] - skipped[at]].astype(np.float64)
                sums = np.add.reduceat(values, firsts, axis=0)
                means[at, wanted[filled]] = sums / sizes.reshape(-1, *[1] * len(stored.shape))
                valid[at, wanted[filled]] = True

        rate = None if onto else batch.chunks.frame_rate
        spec, mask = FieldSpec((), "none" if onto else "frames"), rows_of(valid)
        rows_spec = spec._replace(axes=usual_axes(shape))
        batch[self.field] = BatchField(rows_of(means), rows_spec, bins.counts, rate, mask)
        batch[f"{self.field}_valid"] = BatchField(mask, spec, bins.counts, rate)
        middles = BatchField(rows_of(bins.middles), spec, bins.counts, rate, mask)
        batch[f"{self.field}_times"] = as_played(middles, batch.chunks)

    def _bins(self, batch: Batch) -> _Bins:
        chunks, onto = batch.chunks, self.prepared[1]
        if onto:
            clock = onto.own_rows(batch).clock
            width = greatest(clock.lengths)
            starts, stops = np.moveaxis(clock.padded(width, np.empty), 2, 0)
            return _Bins(starts, (starts + stops) / 2, stops, ~clock.gaps(width), clock.lengths)
        stride, ends = chunks.stride[:, None], (chunks.start + chunks.extent)[:, None]
        frames = chunks.start[:, None] + np.arange(greatest(batch.length) + 1) * stride
        frames = np.minimum(frames.round(6), ends)
        edges, middles = (
            edges_in_seconds(chunks, frames),
            (frames[:, :-1] + frames[:, 1:])
            / 2
            * chunks.speed[:, None]
            / chunks.clock_rate[:, None],
        )
        wanted = np.arange(middles.shape[1]) < batch.length[:, None]
        return _Bins(edges[:, :-1], middles, edges[:, 1:], wanted, batch.length)


def _pairs(rows: np.ndarray, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each bin with each row that counts in it, by bin and then by time.

    Both arguments are `[3, n]`: starts, middles and ends.
    """
    by_time = np.argsort(rows[1], kind="stable")
    rows = rows[:, by_time]
    holding, held = _middles_within(bins, rows)
    covering, covered = _middles_within(rows, bins)
    pairs = np.union1d(holding * len(by_time) + held, covered * len(by_time) + covering)
    return pairs // len(by_time), by_time[pairs % len(by_time)]


def _middles_within(outer: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each of `outer` with each of `inner` whose middle lies in it."""
    order = np.argsort(inner[1], kind="stable")
    first, stop = inner[1, order].searchsorted(outer[::2])
    counts = np.maximum(stop - first, 0)
    return np.arange(len(counts)).repeat(counts), order[first.repeat(counts) + ranks_within(counts)]
