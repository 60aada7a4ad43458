"""`stride`: windows of one length. The last is moved back to end with its sample."""

import numpy as np

from streamdata.config.windows import check_stride
from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class StrideCut(Cut):
    for_less_context = "Raise stride, or set score=all"

    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest, self._stride = self._window(lengths), lengths.in_frames("stride")
        check_stride(self._stride, self.longest)
        self.overlaps |= self._scores_all

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        frames = self.frames[rows]
        return np.minimum(frames, 1) - np.minimum(self.longest - frames, 0) // self._stride

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        reach = self.longest + numbers * self._stride
        chunks["begin"] = np.where(numbers > 0, reach - self._stride, 0)
        chunks["end"] = np.minimum(reach, chunks["end"])
        chunks["start"] = np.maximum(chunks["end"] - self.longest, 0)
