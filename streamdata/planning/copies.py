"""Keeping the copies of a sample that was drawn several times in different batches.

Copies have one length, so sorting puts them side by side. The sorted chunks are therefore cut into
bands, each of at least as many batches as any of its samples has copies. Those are dealt to the
band's batches like cards, one sample after another. The other chunks fill the gaps, in their order.
"""

from typing import NamedTuple, Self

import numpy as np

from streamdata import rng
from streamdata.array_tools import (
    computed,
    gathered,
    greatest,
    in_pieces,
    least,
    ranks_within,
    run_lengths,
    stable_order,
)

# Cropping a wide band loses many frames. So a sample may then ask for only this share of a pool.
_WIDEST_CROPPED = 1 / 32


class Copies(NamedTuple):
    """The chunks that an epoch has several times: row by row, and each beside its copies."""

    places: np.ndarray  # among all chunks
    rows: np.ndarray
    counts: np.ndarray  # how many times the epoch has it

    def take(self, places: np.ndarray) -> Self:
        return type(self)(*(gathered(column, places) for column in self))

    def in_order(self, order: np.ndarray, chunks: int) -> Self:
        """With their places in an `order` of all chunks, which may leave some out."""
        inverse = np.full(chunks, -1, np.int32)
        inverse[order] = np.arange(len(order), dtype=np.int32)
        moved = self._replace(places=gathered(inverse, self.places))
        return moved if len(order) == chunks else moved.take(np.flatnonzero(moved.places >= 0))

    def meet(self, firsts: np.ndarray) -> bool:
        """Do two neighbours share a row and a batch? `firsts` says where each batch begins."""
        batches = np.searchsorted(firsts, self.places, side="right")
        return len(run_lengths(batches, self.rows)) < len(batches)


def side_by_side(chunks: np.ndarray, draws: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`Copies.places` for draws that lie end to end: each has `chunks`, and is one of `counts`."""
    repeated = np.flatnonzero(counts > 1)
    firsts = np.cumsum(chunks, dtype=np.int32) - chunks
    chunks, draws, counts, firsts = (of[repeated] for of in (chunks, draws, counts, firsts))
    if not len(repeated) or chunks.max() == 1:
        return firsts
    # A row's chunks are a matrix of draws by numbers, which is to be read column by column.
    at = ranks_within(chunks) + np.repeat(draws * chunks, chunks)
    number, draw = np.divmod(at, np.repeat(counts, chunks))
    places = np.repeat(firsts - draws * chunks, chunks) + draw * np.repeat(chunks, chunks) + number
    return places.astype(np.int32)


def dealt_apart(
    copies: Copies, allowed: np.ndarray, pools: np.ndarray, key: np.uint64, crop: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A new order of the chunks, and where each batch begins in it.

    A batch stays within one of `pools`, and is no larger than `allowed` says for any of its chunks.
    Where a pool has too few batches for a sample's copies, they are spread evenly.
    """
    if pools[0] != pools[-1]:
        copies = copies.take(stable_order(gathered(pools, copies.places)))
    wanted = _batches_wanted(copies, allowed, pools, _WIDEST_CROPPED if crop else 1)
    needs = np.ones(len(pools), np.int32)
    needs[copies.places] = wanted
    firsts, sizes = _bands(needs, allowed, pools)
    counts = np.diff(firsts, append=len(pools))
    batches = -(-counts // sizes)
    band = gathered(np.repeat(np.arange(len(firsts), dtype=np.int32), counts), copies.places)
    most = int(wanted.max())

    def turns(at: slice) -> np.ndarray:
        """Band by band, the neediest samples first, and equals at random."""
        luck = rng.below(rng.fold(key, copies.rows[at]), 256)
        return (band[at].astype(np.int64) * most + most - wanted[at]) * 256 + luck

    cards = gathered(copies.places, stable_order(computed(turns, len(band), np.int64)))
    band.sort()
    first_cards = np.searchsorted(band, np.arange(len(firsts), dtype=np.int32))
    full_rounds = counts - (batches - 1) * sizes  # A short last batch sits out the later rounds.
    order = np.full(len(pools), -1, np.int32)

    def deal(at: slice) -> None:
        own = band[at]
        numbers = np.arange(at.start, at.stop) - first_cards[own]
        is_late = numbers >= full_rounds[own] * batches[own]
        turn, batch = np.divmod(numbers - is_late * full_rounds[own], batches[own] - is_late)
        order[firsts[own] + batch * sizes[own] + turn] = cards[at]

    in_pieces(deal, len(cards))
    needs[copies.places] = 0
    order[order < 0] = np.flatnonzero(needs)
    return order, np.repeat(firsts, batches) + ranks_within(batches) * np.repeat(sizes, batches)


def _batches_wanted(
    copies: Copies, allowed: np.ndarray, pools: np.ndarray, share: float
) -> np.ndarray:
    """One for each of a sample's chunks in a pool, if it has the room; else one for each copy."""
    own_pools = gathered(pools, copies.places)
    chunks = run_lengths(own_pools, copies.rows)
    firsts = np.cumsum(chunks) - chunks
    room = np.bincount(pools, np.divide(share, allowed)) + 1e-6
    most_copies = np.minimum(np.maximum.reduceat(copies.counts, firsts), chunks)
    wanted = np.where(chunks <= room[own_pools[firsts]], chunks, most_copies)
    return np.repeat(wanted.astype(np.int32), chunks)


def _bands(
    needs: np.ndarray, allowed: np.ndarray, pools: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each band begins, and the size of its batches. Only a pool's last may be short."""
    bands: list[tuple[int, int, int]] = []  # first chunk, batches needed, their size
    first = 0
    for end in np.cumsum(run_lengths(pools)).tolist():
        in_earlier_pools = len(bands)
        while first < end:
            seen, batches, size = first + 1, needs.item(first), allowed.item(first)
            while seen < (stop := min(first + batches * size, end)):
                batches = max(batches, greatest(needs[seen:stop]))
                seen, size = stop, min(size, least(allowed[seen:stop]))
            # A last band with too few chunks for its copies takes in those before it.
            while batches > 1 and first + batches * size > end and len(bands) > in_earlier_pools:
                first, other_batches, other_size = bands.pop()
                batches, size = max(batches, other_batches), min(size, other_size)
            bands.append((first, batches, size))
            first = stop
    firsts, _, sizes = np.array(bands).T
    return firsts, sizes
