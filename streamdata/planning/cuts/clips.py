"""`clips`: a few windows of each sample, at random places under `shuffle`, else evenly spread."""

import numpy as np

from streamdata import rng
from streamdata.batch.records import chunk_keys
from streamdata.planning.cuts.base import Cut
from streamdata.planning.key_frames import KeyFrames
from streamdata.planning.lengths import Lengths


class ClipCut(Cut):
    overlaps = True

    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest, self._clips = self._window(lengths), self._config.clips or 1
        self.leaves_out = "clips picks only some windows, so use stride"
        self._keys = None
        if self._config.clips_at == "keyframes":
            self._keys = KeyFrames(lengths, lengths.groups)
            self.inputs += (self._keys.places,)

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        return super().counts(rows, draws, epoch) * self._clips

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        chunks["excerpt"] = numbers
        chunks["end"] = np.minimum(chunks["end"], self.longest)

    def shifts(self, chunks: np.ndarray, epoch: int) -> np.ndarray:
        rows, steps = chunks["sample"], self.steps[chunks["sample"]]
        room = self.extents[rows] - ((chunks["end"] - 1) * steps + 1)
        if self._config.shuffle:
            shifts = self._chosen(chunks, room, epoch)
        else:
            shifts = self._chosen(chunks, room // steps, epoch) * steps
        if self._keys is None:
            return shifts
        samples, firsts = self.sample_of(rows), self.firsts[rows]
        low, count = self._keys.within(samples, firsts, firsts + room)
        numbers, some = low + self._chosen(chunks, count - 1, epoch), count > 0
        # A span may hold no key frame. Its own start is then the nearest to the one before.
        shifts[self._keys.in_sample[samples]] = 0
        shifts[some] = self._keys.frames(samples[some], numbers[some]) - firsts[some]
        return shifts

    def _chosen(self, chunks: np.ndarray, last: np.ndarray, epoch: int) -> np.ndarray:
        """One of 0 to `last` for each clip."""
        config = self._config
        if config.shuffle:
            (chance,) = rng.uniform(chunk_keys(config.seed, epoch, chunks), "clips", 1)
            return np.floor(chance * (last + 1)).astype(np.int64)
        if self._clips == 1:
            return last // 2
        # The video models that step or list their lengths round down when they are tested.
        rounded = np.floor if config.frame_step or config.lengths else np.rint
        return rounded(last * chunks["excerpt"] / (self._clips - 1)).astype(np.int64)
