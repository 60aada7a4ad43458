"""Finding bytes in memory: in a mapped file, among those fetched ahead, or by fetching them now."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from streamdata.array_tools import distinct, least, ranks_within
from streamdata.batch.memory import address_of
from streamdata.batch.stopwatch import Stopwatch
from streamdata.errors import DamageError
from streamdata.reading.downloads import Downloads
from streamdata.reading.files import NOT_MAPPED, DataFiles, Ranges
from streamdata.reading.range_merging import FILE_SHIFT, ByteSpans, places

REQUEST_BYTES = 8 << 20
_ALIGN = 64


class Located(NamedTuple):
    """Where some ranges begin in memory, the stamp of the copy that each is in, and its owners."""

    addresses: np.ndarray
    stamps: np.ndarray
    owners: Any


def requests_for(sizes: np.ndarray) -> np.ndarray:
    """How many requests fetch each span of these sizes."""
    return -(-sizes // REQUEST_BYTES)


def offsets_for(sizes: np.ndarray) -> np.ndarray:
    """Where spans of these sizes lie in one buffer, and then where the last ends."""
    return np.append(0, np.cumsum(sizes + -sizes % _ALIGN))


def new_stamp() -> int:
    return int.from_bytes(os.urandom(4)) | 1


class Held:
    """ByteSpans of remote files, at these `addresses`."""

    def __init__(self, spans: ByteSpans, addresses: np.ndarray, stamp: int, owners: Any) -> None:
        self.spans, self.addresses, self.stamp, self.owners = spans, addresses, stamp, owners

    def find(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The address of each range of places, or `NOT_MAPPED` if it is not here."""
        if not len(self.addresses):
            return np.full(len(starts), NOT_MAPPED)
        span = self.spans.starts.searchsorted(starts, side="right") - 1
        is_here = (span >= 0) & (stops <= self.spans.stops[span])
        return np.where(
            is_here, self.addresses[span] + (starts - self.spans.starts[span]), NOT_MAPPED
        )


class Fetched(Held):
    """ByteSpans that are on their way, those that are needed first first.

    They arrive in the memory that `room(size)` gives. What the cache holds stays where it is.
    """

    def __init__(
        self,
        files: DataFiles,
        spans: ByteSpans,
        downloads: Downloads,
        room: Callable[[int], np.ndarray],
        use_cache: bool = True,
    ) -> None:
        ends = zip(spans.starts.tolist(), spans.stops.tolist(), strict=True)
        cached = [_cached(files, *pair) if use_cache else None for pair in ends]
        missing = np.array([view is None for view in cached], bool)
        offsets = offsets_for(spans.sizes * missing)
        memory = room(int(offsets[-1]))
        addresses = address_of(memory) + offsets[:-1]
        addresses[~missing] = [address_of(view) for view in cached if view is not None]
        super().__init__(spans, addresses, new_stamp(), (memory, cached))

        pieces = requests_for(spans.sizes * missing)
        span, piece = np.arange(len(pieces)).repeat(pieces), ranks_within(pieces)
        begin, end = (spans.sizes[span] * (piece + n) // pieces[span] for n in (0, 1))
        self._starts, self._stops = spans.starts[span] + begin, spans.starts[span] + end
        self._arrived = np.zeros(len(span), bool)
        self._requests: dict[int, Future[None]] = {}
        rooms = np.transpose([offsets[span] + begin, offsets[span] + end]).tolist()
        for at in np.argsort(spans.uses[span], kind="stable").tolist():
            file, start = divmod(self._starts.item(at), 1 << FILE_SHIFT)
            self._requests[at] = downloads.request(files[file], start, memory[slice(*rooms[at])])

    def wait(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Until these ranges of places have come."""
        if self._arrived.all():
            return
        first = self._stops.searchsorted(starts, side="right")
        counts = np.maximum(self._starts.searchsorted(stops) - first, 0)
        requests = first.repeat(counts) + ranks_within(counts)
        for at in distinct(requests[~self._arrived[requests]]):
            self._requests[at].result()
            self._arrived[at] = True

    def find(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        addresses = super().find(starts, stops)
        is_here = addresses != NOT_MAPPED
        self.wait(starts[is_here], stops[is_here])
        return addresses


def _cached(files: DataFiles, low: int, high: int) -> np.ndarray | None:
    number, start = divmod(low, 1 << FILE_SHIFT)
    data, stop = files[number], start + high - low
    try:
        if (view := data.store.peek(data.file, start, stop)) is not None:
            data.store.will_need(data.file, start, stop)
    except DamageError:
        return None  # The request raises it again, for the chunks that it concerns.
    return view


class Finder:
    """Finds ranges for one batch. Its `stopwatch` is told how long it waits for remote ones."""

    def __init__(self, files: DataFiles, held: Sequence[Held] = ()) -> None:
        self._files, self._held = files, held
        self.stopwatch: Stopwatch | None = None

    def find(self, ranges: Ranges) -> Located:
        maps = self._files.maps
        addresses = maps.addresses[ranges.file]
        if len(addresses) and least(addresses) != NOT_MAPPED:
            return Located(addresses + ranges.start, maps.stamps[ranges.file], maps)
        maps = self._files.mapped(ranges)
        addresses, stamps = maps.addresses[ranges.file], maps.stamps[ranges.file]
        left = np.flatnonzero((addresses == NOT_MAPPED) & (ranges.stop > ranges.start))
        located = Located(addresses + ranges.start, stamps, [maps])
        began = time.perf_counter()
        for held in self._held:
            left = _look_in(held, ranges, left, located)
        if len(left):  # Nobody foresaw these.
            spans = ByteSpans.none().including([(ranges.take(left), left)]).merged()
            with Downloads() as downloads:
                now = Fetched(self._files, spans, downloads, lambda size: np.empty(size, np.uint8))
                _look_in(now, ranges, left, located)
        if self.stopwatch:
            self.stopwatch.aside("seconds_fetch_wait", time.perf_counter() - began)
        return located


def _look_in(held: Held, ranges: Ranges, left: np.ndarray, located: Located) -> np.ndarray:
    """Fill in those of the `left` ranges that are held. Returns the others."""
    if not len(left):
        return left
    file, start, stop = ranges.take(left)
    addresses = held.find(places(file, start), places(file, stop))
    is_here = addresses != NOT_MAPPED
    located.addresses[left[is_here]], located.stamps[left[is_here]] = addresses[is_here], held.stamp
    located.owners.append(held.owners)
    return left[~is_here]
