"""`lanes`: exact windows with no overlap. A window's `excerpt` says whether it has a past."""

from typing import Any

import numpy as np

from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class LaneCut(Cut):
    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest = lengths.in_frames("window")

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        return -(-self.frames[rows] // self.longest)

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        chunks["start"] = chunks["begin"] = numbers * self.longest
        chunks["end"] = np.minimum(chunks["end"], (numbers + 1) * self.longest)
        chunks["excerpt"] = numbers

    def first_excerpts(self, chunks: np.ndarray) -> Any:
        """The `excerpt` of the first window of each chunk's row."""
        return 0 if self._spans is None else self._excerpts[self.row_of(chunks)]  # type: ignore[index]

    def resets(self, chunks: np.ndarray) -> np.ndarray:
        """Whether each window follows none."""
        return chunks["excerpt"] == self.first_excerpts(chunks)

    def drawn_as(self, chunks: np.ndarray) -> np.ndarray:
        """Records that are the same for all windows of a row, and so give them the same draws."""
        chunks = chunks.copy()
        chunks["begin"], chunks["excerpt"] = 0, self.first_excerpts(chunks)
        return chunks
