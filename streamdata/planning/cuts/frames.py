"""Each frame is an item, as under `offsets`."""

import numpy as np

from streamdata.planning.cuts.base import Cut


class FrameCut(Cut):
    longest = 1
    single_frames = True
    buckets = False

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        return self.frames[rows]

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        chunks["start"] = chunks["begin"] = numbers
        chunks["end"] = numbers + 1

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        return self.frames[:, None], np.ones(1)
