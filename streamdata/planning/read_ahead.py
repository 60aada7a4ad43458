"""Cutting a reader's schedule into parts, whose bytes are fetched and held together."""

from collections.abc import Iterator

import numpy as np

from streamdata.planning.plan import Planner, Schedule

READ_AHEAD = "256MiB"  # unless a stream is given another
_MOST_BATCHES, _MOST_CHUNKS = 1024, 1 << 15  # so that tiny samples don't delay the first batch


def buffers_held(planner: Planner) -> int:
    """Two shuffle buffers, or else the four quarters of `read_ahead`."""
    return 2 if planner.shuffle_buffers.size else 4


def split_for_prefetch(planner: Planner, schedule: Schedule, read_ahead: int) -> Iterator[Schedule]:
    """The parts of a compact schedule. Each has at least one batch, however large that is."""
    batches, first = schedule.batches, 0
    turns = np.append(np.flatnonzero(np.diff(batches["shuffle_buffer"])) + 1, len(batches))
    while first < len(batches):
        if size := planner.shuffle_buffers.size:
            stop = int(turns[np.searchsorted(turns, first, side="right")])
            yield from _split_long_samples(planner, schedule.take(np.arange(first, stop)), size)
        else:
            stop = first + _fitting(planner, schedule, first, read_ahead / buffers_held(planner))
            yield schedule.take(np.arange(first, stop))
        first = stop


def _split_long_samples(planner: Planner, buffer: Schedule, size: int) -> Iterator[Schedule]:
    """A shuffle buffer whole, or in parts if it holds a sample that is larger than it should be.

    A part then takes about half of `size` from such samples.
    """
    catalog, chunks = planner.catalog, buffer.chunks
    is_long = catalog.payload(chunks["sample"]) > size
    if catalog.cut.reads or not is_long.any():  # Each part would then read the whole sample.
        yield buffer
        return
    held = np.cumsum(catalog.chunk_bytes(chunks) * is_long)
    parts = held[np.cumsum(buffer.batches["size"]) - 1] // (size / 2)
    yield from map(buffer.take, np.split(np.arange(len(parts)), np.flatnonzero(np.diff(parts)) + 1))


def _fitting(planner: Planner, schedule: Schedule, first: int, room: float) -> int:
    catalog, ahead = planner.catalog, schedule.batches[first : first + _MOST_BATCHES]
    ends = np.cumsum(ahead["size"])
    ends = ends[: max(np.count_nonzero(ends <= _MOST_CHUNKS), 1)]
    chunks = schedule.chunks[ahead["first"][0] :][: ends[-1]]
    sizes = catalog.chunk_bytes(chunks)
    return max(int(np.searchsorted(np.cumsum(sizes)[ends - 1], room, side="right")), 1)
