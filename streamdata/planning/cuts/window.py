"""`window`: scored parts of about equal length that tile a sample, each after its `context`.

sample    |-------------------------------------|
chunk 0   |== scored ==|
chunk 1         |context|== scored ==|
chunk 2                      |context|= scored =|
"""

import numpy as np

from streamdata import rng
from streamdata.batch.records import draw_keys
from streamdata.config.windows import check_window
from streamdata.planning.cuts.base import Cut
from streamdata.planning.lengths import Lengths


class WindowCut(Cut):
    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        self.longest, self._context = lengths.in_frames("window"), lengths.in_frames("context")
        check_window(self.longest, self._context)
        self._part = self.longest - self._context  # the most scored frames
        self.overlaps |= self._config.score == "all"

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        return -(-self.frames[rows] // self._part)

    def place(self, chunks: np.ndarray, numbers: np.ndarray, epoch: int) -> None:
        long = np.flatnonzero(chunks["end"] > self._part)
        numbers, parts = numbers[long], _Parts(chunks["end"][long], self._part)
        if self._config.jitter and self._part > 1:
            keys = draw_keys(self._config.seed, epoch, chunks["sample"][long], chunks["draw"][long])
            begin, end = parts.jittered(numbers, keys)
        else:
            begin, end = parts.boundary(numbers), parts.boundary(numbers + 1)
        chunks["start"][long] = np.maximum(begin - self._context, 0)
        chunks["begin"][long], chunks["end"][long] = begin, end
        if self._config.score == "all":  # Several may then begin at frame 0.
            chunks["excerpt"][long] = numbers


class _Parts:
    """Samples in the fewest equal parts of at most `most` frames. Boundary n begins part n."""

    def __init__(self, frames: np.ndarray, most: int) -> None:
        self._most, self._counts = most, -(-frames // most)
        self._length = frames / self._counts

    def boundary(self, numbers: np.ndarray) -> np.ndarray:
        return np.rint(numbers * self._length).astype(np.int64)

    def jittered(self, numbers: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these parts begin and end. Odd boundaries move first, and then the even ones."""
        reach = (self._length / 4).astype(np.int64)

        def moved(numbers: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
            still = self.boundary(numbers)
            low = np.maximum(still - reach, np.maximum(before + 1, after - self._most))
            high = np.minimum(still + reach, np.minimum(after - 1, before + self._most))
            (chance,) = rng.uniform(rng.fold(keys, still), "jitter", 1)
            is_inner = (numbers > 0) & (numbers < self._counts)
            return np.where(is_inner, low + (chance * (high - low + 1)).astype(np.int64), still)

        is_odd = numbers & 1
        even = numbers + is_odd
        still = self.boundary(even)
        before = moved(even - 1, self.boundary(even - 2), still)
        after = moved(even + 1, still, self.boundary(even + 2))
        middle = moved(even, before, after)
        return np.where(is_odd, before, middle), np.where(is_odd, middle, after)
