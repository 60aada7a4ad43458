"""`frame_step` and `frames`: which of a chunk's model frames are served, if not all.

A chunk's record still says which stretch of its sample it covers, and so what sound goes with it.
"""

from abc import ABC, abstractmethod

import numpy as np

from streamdata import rng
from streamdata.batch.records import chunk_keys, fed_lengths
from streamdata.config.sections import RateLimit, Spread
from streamdata.storage.kept import Kept


class Spacing(ABC):
    """`extents` count model frames. All arguments broadcast against each other."""

    leaves_out: str  # why some frames have no output, for an error
    steps: np.ndarray | None = None  # of each sample, if its served frames are evenly spaced

    @abstractmethod
    def counts(self, samples: np.ndarray, extents: np.ndarray) -> np.ndarray:
        """How many frames are served of such stretches."""

    @abstractmethod
    def strides(self, samples: np.ndarray, extents: np.ndarray) -> np.ndarray:
        """The model frames that each of those stands for."""

    @abstractmethod
    def frames(self, chunks: np.ndarray, places: np.ndarray, epoch: int) -> np.ndarray:
        """The model frames at these places among each chunk's served ones."""


class EvenSteps(Spacing):
    """`rates` are each sample's frames a second."""

    leaves_out = "frame_step skips frames, so use fps"
    steps: np.ndarray

    def __init__(self, step: int | RateLimit, rates: np.ndarray, kept: Kept) -> None:
        if isinstance(step, int):
            self.steps = np.broadcast_to(np.int64(step), len(rates))
        else:
            self.steps = kept.array("steps", lambda at: _steps_within(step, rates[at]))

    def counts(self, samples: np.ndarray, extents: np.ndarray) -> np.ndarray:
        return -(-extents // self.steps[samples])

    def strides(self, samples: np.ndarray, extents: np.ndarray) -> np.ndarray:
        return self.steps[samples]

    def frames(self, chunks: np.ndarray, places: np.ndarray, epoch: int) -> np.ndarray:
        return chunks["start"] + places * self.steps[chunks["sample"]]


def _steps_within(limit: RateLimit, rates: np.ndarray) -> np.ndarray:
    if limit.max_fps:
        steps = np.ceil(rates / limit.max_fps - 1e-9)
    else:  # 29.97 counts as 30.
        steps = np.floor(np.ceil(rates - 1e-9) / (limit.min_fps or 1) + 1e-9)
    return np.fmin(np.fmax(steps, 1), 2**31).astype(np.int64)


class SpreadFrames(Spacing):
    """`rates` are each sample's model frames a second."""

    leaves_out = "frames picks only some frames, so use fps"

    def __init__(self, spread: Spread, rates: np.ndarray, seed: int) -> None:
        self._spread, self._rates, self._seed = spread, rates, seed

    def counts(self, samples: np.ndarray, extents: np.ndarray) -> np.ndarray:
        spread, multiple = self._spread, self._spread.multiple
        if spread.fps is None:
            return np.where(extents > 0, spread.count or 0, 0)
        wanted = np.floor(extents / self._rates[samples] * spread.fps + 1e-9)
        wanted = np.fmax(wanted, spread.least + -spread.least % multiple)
        counts = np.minimum(wanted, np.minimum(extents, spread.most or extents)).astype(np.int64)
        return np.maximum(counts - counts % multiple, multiple) * (extents > 0)

    def strides(self, samples: np.ndarray, extents: np.ndarray) -> np.ndarray:
        return extents / self.counts(samples, extents)

    def frames(self, chunks: np.ndarray, places: np.ndarray, epoch: int) -> np.ndarray:
        start, extents = chunks["start"], fed_lengths(chunks).astype(np.int64)
        counts = self.counts(chunks["sample"], extents)
        if self._spread.place == "ends":
            step = (extents - 1) / np.maximum(counts - 1, 1)
            return np.rint(places * step + start).astype(np.int64)
        if self._spread.place == "middle":
            return start + (2 * places + 1) * extents // (2 * counts)
        low, high = places * extents // counts, (places + 1) * extents // counts
        keys = chunk_keys(self._seed, epoch, chunks) ^ rng.root("frames")
        return start + low + rng.below(rng.fold(keys, places), high - low)
