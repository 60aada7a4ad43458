"""Under `concatenate`: where each chunk of a batch lies."""

from typing import NamedTuple

import numpy as np


class Seats(NamedTuple):
    """Arrays hold one value for each chunk."""

    rows: np.ndarray
    segments: np.ndarray  # its number within its row
    offsets: np.ndarray  # the frame of its row at which it begins

    @property
    def row_count(self) -> int:
        return self.rows.item(-1) + 1

    @property
    def firsts(self) -> np.ndarray:
        """Each row's first chunk."""
        return np.flatnonzero(self.segments == 0)


def seats(lengths: np.ndarray, room: int, gap: int) -> Seats:
    """Chunks follow each other in rows of `room` frames. One that doesn't fit begins a new row."""
    found, row, segment, offset = [], 0, 0, 0
    for length in lengths.tolist():
        if segment and offset + length > room:
            row, segment, offset = row + 1, 0, 0
        found.append((row, segment, offset))
        segment, offset = segment + 1, offset + length + gap
    return Seats(*np.array(found, np.int64).T)
