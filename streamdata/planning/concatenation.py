"""`concatenate`: an order of the chunks in which they fill rows well, and the batches of those.

A plan holds no rows. A batch's chunks are laid end to end, and a new row begins where the next
doesn't fit (`batch.seats`). That gives back the rows made here, as one is closed only when no
waiting chunk fits.
"""

import bisect
import itertools
from collections.abc import Iterator

import numpy as np

from streamdata import rng
from streamdata.array_tools import run_lengths, stable_order
from streamdata.batch.seats import seats
from streamdata.planning.batches import BATCH, Plan, Ungrouped, fixed_size, serving_order
from streamdata.planning.catalog import Catalog

_WAITING = 256  # the chunks among which a row's last is chosen


def form_rows(catalog: Catalog, ungrouped: Ungrouped, epoch: int, drop_last: bool) -> Plan:
    """As `batches.form`, with `batch_size` and the budgets counting rows."""
    config, chunks, length = catalog.config, ungrouped.chunks, catalog.padded(catalog.row_frames)
    order, classes = serving_order(catalog, ungrouped, epoch), catalog.classes(chunks)
    order = order[stable_order(classes[order])]
    needs, room = catalog.served(chunks) + catalog.gap, catalog.row_frames + catalog.gap
    taken, sizes = [order[:0]], []
    for own in np.split(order, np.cumsum(run_lengths(classes[order]))[:-1]) if len(order) else ():
        rows = fixed_size(catalog) or _rows_in_budget(catalog, chunks[own[:1]], length)
        names = _copies_to_part(ungrouped, own, needs[own].sum() / room / rows)
        waiting = 1 if config.bucket is False else _WAITING
        batches = list(_Queue(needs[own].tolist(), names, waiting).batches(rows, room))
        if drop_last and len(batches[-1]) < (fixed_size(catalog) or config.min_batch):
            batches.pop()
        taken.append(own[[at for batch in batches for row in batch for at in row]])
        sizes += [sum(map(len, batch)) for batch in batches]
    order, made = np.concatenate(taken), np.zeros(len(sizes), BATCH)
    made["size"], made["length"], made["first"] = sizes, length, np.cumsum(sizes) - sizes
    if ungrouped.shuffle_buffers is not None:
        made["shuffle_buffer"] = ungrouped.shuffle_buffers[order[made["first"]]]
    if config.shuffle and catalog.has_classes:
        made = made[rng.permutation(rng.root(config.seed, epoch, "batches"), len(made))]
    return Plan(chunks, order, made[stable_order(made["shuffle_buffer"])])


def row_counts(catalog: Catalog, sizes: np.ndarray, chunks: np.ndarray) -> np.ndarray:
    """The rows of each batch, given their chunks end to end."""
    if not (catalog.row_frames and len(sizes)):
        return sizes
    each = np.split(catalog.served(chunks), np.cumsum(sizes)[:-1])
    return np.array([seats(own, catalog.row_frames, catalog.gap).row_count for own in each])


def _rows_in_budget(catalog: Catalog, chunk: np.ndarray, length: int) -> int:
    pixels = None
    if catalog.config.pixel_budget:  # The chunks of a class agree on their sizes.
        pixels = catalog.pictures.pixels(chunk["sample"], catalog.served(chunk))
    return int(catalog.fitting(np.array([length]), pixels)[0])


def _copies_to_part(ungrouped: Ungrouped, own: np.ndarray, batches: float) -> list[int]:
    """For each of `own`, a number that its copies share; or -1, if it has none or too many."""
    if not (copies := ungrouped.copies):
        return [-1] * len(own)
    names, few = np.full(len(ungrouped.chunks), -1), copies.counts <= batches
    places = copies.places[few]
    names[places] = copies.rows[few].astype(np.int64) << 32 | ungrouped.chunks["begin"][places]
    return names[own].tolist()


class _Queue:
    """Hands out chunks by their places. Only the first few that are left, which *wait*, can go."""

    def __init__(self, needs: list[int], names: list[int], waiting: int) -> None:
        self._needs, self._names, self._coming = needs, names, iter(range(len(needs)))
        self._by_turn: dict[int, None] = {}
        self._by_need: list[tuple[int, int]] = []  # Among equals, the earliest is last.
        self._in_batch: set[int] = set()  # the names of copies
        self._let_in(waiting)

    def batches(self, rows: int, room: int) -> Iterator[list[list[int]]]:
        while self._by_turn:
            self._in_batch.clear()
            yield [self._row(room) for _ in range(rows) if self._by_turn]

    def _row(self, room: int) -> list[int]:
        """Chunks come in turn while any would fit. Then the longest that fits closes the row."""
        row: list[int] = []
        while self._by_turn:
            at = next(filter(self._is_new, self._by_turn), None)
            if at is None:  # Only copies are waiting.
                self._in_batch.clear()
                continue
            if row and room <= self._by_need[-1][0] and (at := self._longest(room)) is None:
                break
            row.append(at)
            room -= self._take(at)
        return row

    def _is_new(self, at: int) -> bool:
        return self._names[at] not in self._in_batch

    def _longest(self, room: int) -> int | None:
        fitting = reversed(range(bisect.bisect(self._by_need, (room, 1))))
        return next(filter(self._is_new, (-self._by_need[place][1] for place in fitting)), None)

    def _take(self, at: int) -> int:
        del self._by_turn[at], self._by_need[bisect.bisect_left(self._by_need, self._entry(at))]
        if self._names[at] >= 0:
            self._in_batch.add(self._names[at])
        self._let_in(1)
        return self._needs[at]

    def _let_in(self, count: int) -> None:
        for at in itertools.islice(self._coming, count):
            self._by_turn[at] = None
            bisect.insort(self._by_need, self._entry(at))

    def _entry(self, at: int) -> tuple[int, int]:
        return self._needs[at], -at
