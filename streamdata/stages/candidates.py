"""Drawing other samples for a chunk: its partners, or its donor."""

import numpy as np

from streamdata.array_tools import stable_order


class Candidates:
    """For each row, the `able` rows that agree with it in `same` and differ in `other`.

    Those two hold a whole number from 0 for each row. Sorted by them, a row's candidates are one
    stretch with a hole in it, so a draw costs the same among ten rows and among millions.
    """

    def __init__(self, able: np.ndarray, other: np.ndarray, same: np.ndarray | None = None) -> None:
        self._cells, self._kinds = other, None
        if same is not None:
            pairs, cells = np.unique(same.astype(np.int64) << 32 | other, return_inverse=True)
            self._cells, self._kinds = cells.astype(np.int32), pairs >> 32
        rows = np.flatnonzero(able).astype(np.int32)
        self._rows = rows[stable_order(self._cells[rows])]
        sizes = np.bincount(self._cells[rows], minlength=self._cells.max() + 1)
        self._edges = np.append(0, sizes.cumsum())

    def _stretches(self, own: np.ndarray) -> tuple[np.ndarray, ...]:
        """Where each one's candidates begin, where their hole begins and ends, and their end."""
        cells, edges = self._cells[own], self._edges
        low, high = 0 * cells, 0 * cells - 1
        if (kinds := self._kinds) is not None:
            low, high = kinds.searchsorted(kinds[cells]), kinds.searchsorted(kinds[cells], "right")
        return edges[low], edges[cells], edges[cells + 1], edges[high]

    def counts(self, own: np.ndarray) -> np.ndarray:
        low, first, stop, high = self._stretches(own)
        return first - low + high - stop

    def of(self, own: int) -> np.ndarray:
        low, first, stop, high = (edge.item() for edge in self._stretches(np.array([own])))
        return np.append(self._rows[low:first], self._rows[stop:high])

    def drawn(self, own: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """`[count, B]`, as `chances` is: different rows for each of `own`, and then -1."""
        low, first, stop, high = self._stretches(own)
        numbers = without_repeats(chances, first - low + high - stop)
        places, found = low + numbers, np.full(numbers.shape, -1)
        places += (places >= first) * (stop - first)
        found[numbers >= 0] = self._rows[places[numbers >= 0]]
        return found


def without_repeats(chances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For `chances` of `[count, B]`, different numbers below each of `sizes`, and then -1."""
    numbers = np.empty(chances.shape, np.int64)
    for turn, chance in enumerate(chances):
        number = (chance * (sizes - turn)).astype(np.int64)
        for taken in np.sort(numbers[:turn], axis=0):
            number += number >= taken
        numbers[turn] = np.where(turn < sizes, number, -1)
    return numbers
