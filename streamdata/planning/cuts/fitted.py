"""`lengths`: one chunk from the start, or with a `window`, full ones and then what is left.

Parts of about equal length would all be shortened, and so lose far more.
"""

import numpy as np

from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class FittedCut(Cut):
    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest = self._window(lengths) or int(self._fitted(self.most_frames))

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        if not self._config.window:
            return super().counts(rows, draws, epoch)
        full, rest = np.divmod(self.frames[rows], self.longest)
        return full + (self._fitted(rest) > 0)

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        chunks["start"] = chunks["begin"] = numbers * self.longest
        chunks["end"] = np.minimum((numbers + 1) * self.longest, chunks["end"])
