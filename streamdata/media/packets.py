"""A stream's packets as a table: their sizes and times, and where their bytes lie in the file."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import av
import numpy as np

from streamdata.array_tools import ranks_within
from streamdata.media import pyav
from streamdata.media.files import MediaFile
from streamdata.spool import Spool

# The containers that keep each packet's bytes as they are, as FFmpeg names them.
PLAIN_CONTAINERS = ("mov", "matroska", "wav", "flac", "mp3", "ogg")

NO_TIME = -(2**63)
PACKET = np.dtype(
    [
        ("size", np.int64),
        ("time", np.int64),  # when it is shown, in the stream's ticks
        ("duration", np.int64),
        ("place", np.int64),  # at or shortly before its first byte
        ("is_key", bool),
        ("is_hidden", bool),  # by an edit list
    ]
)
_BLOCK_HEADER_BYTES = 2048  # Matroska's, with the sizes of all packets in the block


def entry(packet: av.Packet) -> tuple[Any, ...]:
    """A row of the table."""
    time = packet.pts
    return (
        packet.size,
        NO_TIME if time is None else time,
        packet.duration or 0,
        packet.pos or 0,
        packet.is_keyframe,
        packet.is_discard,
    )


class Packets:
    """`table` has a `PACKET` for each, in the order of decoding, and `tick` is its unit in seconds.

    `read(start, size)` gives bytes of all packets end to end. `pieces` says where those lie in the
    file, as rows of a start and a size, or is None. `trims` are the samples of sound to drop at the
    start and at the end, if the container says.
    """

    def __init__(
        self,
        table: np.ndarray,
        tick: float,
        read: Callable[[int, int], bytes],
        trims: tuple[int, int] = (0, 0),
    ) -> None:
        self.table, self.tick, self._read, self.trims = table, tick, read, trims
        self._edges = np.append(0, table["size"].cumsum())
        self.pieces: np.ndarray | None = None

    @classmethod
    def spooled(cls, packets: Iterable[tuple[av.Packet, bytes]], tick: float) -> "Packets":
        """From each packet and its bytes, which wait on disk, so a long stream takes no memory."""
        spool, entries, ends = Spool(), [], list[av.Packet]()
        for packet, data in packets:
            spool.add(data)
            entries.append((len(data), *entry(packet)[1:]))
            ends[1:] = [packet]
        return cls(np.array(entries, PACKET), tick, spool.read, pyav.trims(ends))

    def __len__(self) -> int:
        return len(self.table)

    def read(self, first: int, stop: int, most: int | None = None) -> bytes:
        """Packets `first..stop` end to end, or the `most` bytes with which they begin."""
        start, end = self._edges.item(first), self._edges.item(stop)
        return self._read(start, min(end - start, most or end))

    def lie_in(self, pieces: np.ndarray) -> None:
        """Pieces that touch become one."""
        starts, sizes = pieces.T
        firsts = np.flatnonzero(np.append(True, starts[1:] != (starts + sizes)[:-1]))
        self.pieces = np.stack([starts[firsts], np.add.reduceat(sizes, firsts)], axis=1)
        self._piece_edges = np.append(0, self.pieces[:, 1].cumsum())

    def pieces_of(self, runs: Sequence[range]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where these runs of packets lie: each one's count of pieces, and all starts and sizes."""
        return self.pieces_at(
            *self._edges[np.array([(run.start, run.stop) for run in runs], int).reshape(-1, 2).T]
        )

    def pieces_at(
        self, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same for ranges of the bytes that `read` counts."""
        assert self.pieces is not None
        edges = self._piece_edges
        low = edges.searchsorted(starts, "right") - 1
        counts = (edges.searchsorted(ends) - low) * (ends > starts)
        numbers = low.repeat(counts) + ranks_within(counts)
        first = np.maximum(edges[numbers], starts.repeat(counts))
        sizes = np.minimum(edges[numbers + 1], ends.repeat(counts)) - first
        return counts, self.pieces[numbers, 0] + first - edges[numbers], sizes

    def locate(self, file: MediaFile, container: str) -> None:
        """Find the `pieces`, unless the container has changed the packets' bytes."""
        if container == "ogg":
            for pages in _ogg_pages(file):
                if (pieces := self._at_the_end_of(pages, file)) is not None:
                    self.lie_in(pieces)
        elif container in PLAIN_CONTAINERS and (pieces := self._near_places(file)) is not None:
            self.lie_in(pieces)

    def _near_places(self, file: MediaFile) -> np.ndarray | None:
        starts, end, earlier_place = [], 0, None
        for number, (size, place) in enumerate(self.table[["size", "place"]].tolist()):
            start = end if place in (earlier_place, 0) else place  # A block may hold several.
            found = file.read(start, size + _BLOCK_HEADER_BYTES).find(self.read(number, number + 1))
            if found < 0:
                return None
            starts.append(start + found)
            end, earlier_place = start + found + size, place
        return np.stack([starts, self.table["size"]], axis=1)

    def _at_the_end_of(self, pages: np.ndarray, file: MediaFile) -> np.ndarray | None:
        """An Ogg stream's pages hold its headers, and then its packets end to end."""
        ends = pages[:, 1].cumsum() - (pages[:, 1].sum() - self._edges[-1])
        sizes = np.minimum(pages[:, 1], ends)
        pieces = np.stack([pages.sum(axis=1) - sizes, sizes], axis=1)[sizes > 0]
        if pieces[:, 1].sum() != self._edges[-1]:
            return None
        places = itertools.accumulate(pieces[:, 1].tolist(), initial=0)
        pairs = zip(pieces.tolist(), places, strict=False)
        is_same = all(file.read(*piece) == self._read(at, piece[1]) for piece, at in pairs)
        return pieces if is_same else None


def _ogg_pages(file: MediaFile) -> Iterator[np.ndarray]:
    """For each stream, the start and size of what each of its pages holds."""
    pages, at = defaultdict(list), 0
    while len(header := file.read(at, 27 + 255)) >= 27 and header.startswith(b"OggS"):
        start, size = at + 27 + header[26], sum(header[27 : 27 + header[26]])
        pages[header[14:18]].append((start, size))
        at = start + size
    return map(np.array, pages.values())
