"""An epoch's chunks by number, so that any of them can be cut without the others.

A draw of a row has a *slot* for each chunk that it can give. Speeds and `positions` may leave some
of those empty, and so may the rounding of weighted draws. Every epoch has the same count of slots.
"""

from collections.abc import Iterator

import numpy as np

from streamdata.array_tools import stable_order
from streamdata.planning.batches import Ungrouped
from streamdata.planning.catalog import Catalog
from streamdata.planning.copies import Copies

_PIECE = 1 << 20


class EpochSlots:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, sampler, cut = catalog, catalog.weighted_sampler, catalog.cut
        self._choices, room = catalog.speeds.choices, catalog.room
        self.count = sampler.slots if sampler else room.total
        self.has_gaps = bool(sampler and sampler.leaves_gaps)
        self.has_gaps |= room.varies and not (sampler and cut.single_frames)
        self._edges = None  # of each row's slots, unless all have as many
        if not sampler and room.least < room.most:
            rows = len(cut.frames) // self._choices
            self._edges = cut.kept.edges(
                "slots", lambda at: catalog.room_of(np.arange(at.start, at.stop)), rows
            )

    def pieces(self) -> Iterator[np.ndarray]:
        """All slots in their order, some at a time."""
        return (np.arange(at, min(at + _PIECE, self.count)) for at in range(0, self.count, _PIECE))

    def cut(self, slots: np.ndarray, epoch: int) -> tuple[np.ndarray, Ungrouped]:
        """Those of these rising slots that hold a chunk, and the chunks."""
        catalog, sampler, cut = self._catalog, self._catalog.weighted_sampler, self._catalog.cut
        if sampler:
            rows, numbers, draws, counts = sampler.in_slots(slots, epoch)
        else:
            rows, numbers = self._rows_of(slots)
            draws, counts = np.zeros(len(rows), np.int32), None
        slots, units = slots[: len(rows)], rows // self._choices  # The last may be empty.
        if not (sampler and cut.single_frames):
            rows = catalog.speeds.drawn(rows, draws, epoch)
            if catalog.room.varies:
                filled = np.flatnonzero(numbers < cut.counts(rows, draws, epoch))
                slots, units, rows, numbers, draws = (
                    one[filled] for one in (slots, units, rows, numbers, draws)
                )
                counts = None if counts is None else counts[filled]
        chunks = cut.chunks(rows, draws, numbers, epoch)
        if counts is None or not sampler:
            return slots, Ungrouped(chunks, None)
        places = np.flatnonzero(counts > 1).astype(np.int32)
        places = places[np.lexsort((draws[places], numbers[places], units[places]))]
        copies = Copies(places, units[places], counts[places])
        if catalog.config.shuffle:
            return slots, Ungrouped(chunks, None, copies)
        times = (sampler.places_in_strata[rows] + draws) / counts
        return slots, Ungrouped(chunks, None, copies, stable_order((times * 2**32).astype(int)))

    def _rows_of(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each slot's row, and its number there."""
        if self._edges is None:
            units, numbers = np.divmod(slots, self._catalog.room.most)
        else:
            units = self._edges.searchsorted(slots, "right") - 1
            numbers = slots - self._edges[units]
        return (units * self._choices).astype(np.int32), numbers


class Numbered:
    """The chunks of one epoch as a Dataset numbers them: by their slots, without the empty ones."""

    def __init__(self, slots: EpochSlots, epoch: int) -> None:
        self._slots, self._epoch = slots, epoch
        empty = [np.zeros(0, np.int64)]
        for piece in slots.pieces() if slots.has_gaps else ():
            empty.append(np.delete(piece, slots.cut(piece, epoch)[0] - piece[0]))
        self._empty = np.concatenate(empty)
        self._filled_before = self._empty - np.arange(len(self._empty))

    def __len__(self) -> int:
        return self._slots.count - len(self._empty)

    def __getitem__(self, number: int) -> np.ndarray:
        number %= len(self)
        slot = number + self._filled_before.searchsorted(number, "right")
        return self._slots.cut(np.array([slot]), self._epoch)[1].chunks[0]

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        return slots - self._empty.searchsorted(slots)
