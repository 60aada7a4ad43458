"""Merging byte ranges that lie near each other, so that few requests fetch them."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from streamdata.reading.files import Ranges

FILE_SHIFT = 42  # A place in a pack is a file's number above an offset in it.

GAP_BYTES = 16 << 10  # Ranges this near are cheaper as one request.
_WIDEST_GAP_BYTES, _WASTE = 1 << 20, 0.1


def places(files: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Offsets in several files as single numbers, which sort by file and then by offset."""
    return (files.astype(np.int64) << FILE_SHIFT) + offsets


def run_starts(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Of ranges in rising order, the numbers of those that begin a run of near neighbours."""
    if not len(starts):
        return np.zeros(0, np.int64)
    reach = np.maximum.accumulate(stops)
    gaps = np.maximum(starts[1:] - reach[:-1], 0)
    # Wider gaps are bridged too, narrowest first, while the waste stays small.
    wider = np.sort(gaps[(gaps > GAP_BYTES) & (gaps <= _WIDEST_GAP_BYTES)])
    needed = reach[-1] - starts[0] - gaps.sum()
    unaffordable = wider[wider.cumsum() > _WASTE * needed]
    limit = unaffordable[0] if len(unaffordable) else _WIDEST_GAP_BYTES + 1
    return np.flatnonzero(np.append(True, gaps >= limit))


class ByteSpans(NamedTuple):
    """Ranges as places, in rising order and apart; and the first batch that uses each."""

    starts: np.ndarray
    stops: np.ndarray
    uses: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(*np.zeros((3, 0), np.int64))

    def including(self, more: Iterable[tuple[Ranges, np.ndarray]]) -> "ByteSpans":
        """With these ranges too, each of which comes with its use."""
        parts: list[tuple[np.ndarray, ...]] = [self]
        for (file, start, stop), uses in more:
            kept = np.flatnonzero(stop > start)
            parts.append((places(file, start)[kept], places(file, stop)[kept], uses[kept]))
        starts, stops, uses = map(np.concatenate, zip(*parts, strict=True))
        if not len(starts):
            return self
        order = np.argsort(starts)
        spans = ByteSpans(starts[order], stops[order], uses[order])
        apart = spans.starts[1:] > np.maximum.accumulate(spans.stops)[:-1] + GAP_BYTES
        return spans._joined(np.flatnonzero(np.append(True, apart)))

    def merged(self) -> "ByteSpans":
        """As they are best fetched."""
        return self._joined(run_starts(self.starts, self.stops))

    def _joined(self, firsts: np.ndarray) -> "ByteSpans":
        stops, uses = (
            np.maximum.reduceat(self.stops, firsts),
            np.minimum.reduceat(self.uses, firsts),
        )
        return ByteSpans(self.starts[firsts], stops, uses)

    def where(self, of_file: np.ndarray) -> "ByteSpans":
        """Those in the files for which `of_file` is true."""
        return ByteSpans(*(part[of_file[self.starts >> FILE_SHIFT]] for part in self))

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts
