"""Reading ahead: the ranges of many batches, merged into few requests and fetched at once."""

import contextlib
import resource
from collections.abc import Callable, Iterable

import numpy as np

from streamdata.errors import DamageError
from streamdata.reading.downloads import Downloads
from streamdata.reading.files import DataFiles, Ranges
from streamdata.reading.finding import Fetched, Held
from streamdata.reading.range_merging import FILE_SHIFT, ByteSpans

READ_AHEAD = "256MiB"  # unless a stream is given another
_MOST_CHUNKS = 1 << 15  # in a part, so that tiny samples don't delay the first batch
_MOST_LOCATED = 1 << 12, 1 << 18  # chunks and frames at a time, which bounds the planning's memory
_ESTIMATED_BYTES = 64 << 20  # in a part that holds nothing. After it, the disk is looked at again.
_QUIET_CHECKS = 2
ANY_NUMBER = 1 << 40  # of batches in a part

# The ranges that batches `first..stop` need, each with the batch that needs it.
Locate = Callable[[int, int], list[tuple[Ranges, np.ndarray]]]


class Parts:
    """Cuts batches into parts, whose bytes are fetched and held together.

    A part has one batch at least, however large that is. It never crosses a shuffle window's end.
    """

    def __init__(self, batches: np.ndarray, read_ahead: int, window: int | None) -> None:
        # Two shuffle windows are held, or else the four quarters of `read_ahead`.
        self.held, self._room = (2, 1.5 * window) if window else (4, read_ahead / 4)
        self._chunks = np.append(0, np.cumsum(batches["size"], dtype=np.int64))
        self._frames = np.append(0, np.cumsum(batches["size"] * batches["length"].astype(np.int64)))
        self._turns = np.append(
            np.flatnonzero(np.diff(batches["shuffle_buffer"])) + 1, len(batches)
        )
        self._most_chunks, self._guess = self._chunks[-1] if window else _MOST_CHUNKS, 1

    def estimated(self, first: int, bytes_before: np.ndarray, most: int) -> int:
        """Where a part ends that need not be located, given about how large the batches are."""
        by_bytes = _reach(bytes_before, first, _ESTIMATED_BYTES)
        return min(_reach(self._chunks, first, _MOST_CHUNKS), by_bytes, first + most)

    def located(self, first: int, locate: Locate, most: int = ANY_NUMBER) -> tuple[int, ByteSpans]:
        """Where the part from batch `first` on ends, and its bytes. `most` bounds its batches."""
        end = int(self._turns[self._turns.searchsorted(first, "right")])
        end = min(end, _reach(self._chunks, first, self._most_chunks), first + most)
        spans, stop, step = ByteSpans.none(), first, self._guess
        while stop < end and step:
            reach = min(map(_reach, (self._chunks, self._frames), (stop, stop), _MOST_LOCATED))
            step = min(step, end - stop, reach - stop)
            more = spans.including(locate(stop, stop + step))
            size = max(int(more.merged().sizes.sum()), 1)
            if size > self._room and (step > 1 or stop > first):
                step //= 2
                continue
            spans, stop = more, stop + step
            step = int((stop - first) * np.clip(self._room / size - 1.1, 0, 64))  # likely to fit
        self._guess = stop - first
        return stop, spans.merged()


def _reach(totals: np.ndarray, first: int, most: float) -> int:
    """One past the last batch from `first` on that keeps a total's growth within `most`."""
    return max(int(totals.searchsorted(totals[first] + most, "right")) - 1, first + 1)


def fetch_now(files: DataFiles, ranges: Iterable[tuple[Ranges, np.ndarray]]) -> list[Held]:
    """The remote ones of these ranges, fetched side by side."""
    spans = ByteSpans.none().including(ranges).merged().where(files.remote)
    with Downloads() as downloads, contextlib.suppress(DamageError):  # Reading raises it again.
        fetched = Fetched(files, spans, downloads, lambda size: np.empty(size, np.uint8))
        fetched.wait(spans.starts, spans.stops)
        return [fetched]
    return []


class DiskWatch:
    """Notices whether this process reads from disk. If not, announcing ranges is wasted work."""

    def __init__(self) -> None:
        self._reads, self._quiet_checks = 0, 0

    def is_busy(self) -> bool:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        reads = usage.ru_majflt + usage.ru_inblock
        self._quiet_checks = self._quiet_checks + 1 if reads == self._reads else 0
        self._reads = reads
        return self._quiet_checks < _QUIET_CHECKS


def announce(files: DataFiles, spans: ByteSpans) -> None:
    """Have the kernel start reading these spans of local files."""
    for low, high in zip(spans.starts.tolist(), spans.stops.tolist(), strict=True):
        number, start = divmod(low, 1 << FILE_SHIFT)
        try:
            files[number].store.will_need(files[number].file, start, start + high - low)
        except DamageError:
            continue  # It is raised again, for the chunks that it concerns, when they are read.
