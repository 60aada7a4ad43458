"""`clips`: a few windows of each sample, at random places under `shuffle`, else evenly spread."""

import numpy as np

from streamdata import rng
from streamdata.batch.records import chunk_keys
from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class ClipCut(Cut):
    overlaps = True
    leaves_out = "clips picks only some windows, so use stride"

    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest, self._clips = lengths.in_frames("window"), self._config.clips or 1

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        return super().counts(rows, draws, epoch) * self._clips

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        chunks["excerpt"] = numbers
        lengths = np.minimum(chunks["end"], self.longest)
        room = (chunks["end"] - lengths).astype(np.int64)
        if self._config.shuffle:
            (chance,) = rng.uniform(chunk_keys(self._config.seed, epoch, chunks), "clips", 1)
            start = np.floor(chance * (room + 1))
        elif self._clips == 1:
            start = room // 2
        else:
            start = np.rint(room * numbers / (self._clips - 1))
        chunks["start"] = chunks["begin"] = start
        chunks["end"] = start + lengths
