"""`speed`: the index lists each sample once for each factor, as if it had been recorded so.

Only its clocks differ, so whatever cuts, measures or reads a sample follows by itself. Samples and
spans are numbered alike: row `n` is played at factor `n % len(factors)`.
"""

import numpy as np
import pyarrow as pa

from streamdata import rng
from streamdata.batch.records import draw_keys
from streamdata.config.settings import Config
from streamdata.format import index
from streamdata.format.fields import STILL_FPS


class Speeds:
    """Without `speed`, there is the one factor 1."""

    def __init__(self, config: Config) -> None:
        self.factors = np.array(config.speed.factors if config.speed else [1.0])
        self.count, self._seed = len(self.factors), config.seed
        # Of how many neighbouring rows an epoch plays one.
        self.choices = 1 if config.speed is None or config.speed.each else self.count

    def of(self, rows: np.ndarray) -> np.ndarray:
        return self.factors[rows % self.count]

    def clocks(self, table: pa.Table) -> dict[str, pa.Array]:
        """The index's `source_fps` and `source_duration`, as they are played."""
        factors = self.of(np.arange(len(table)))
        fps, seconds = (index.numbers(table[n], np.nan) for n in ("source_fps", "source_duration"))
        is_still = (index.numbers(table["source_frames"]) == 1) & (fps == STILL_FPS)
        played = {
            "source_fps": np.where(is_still, fps, fps * factors),
            "source_duration": seconds / factors,
        }
        return {name: pa.array(values, from_pandas=True) for name, values in played.items()}

    def stands_for_all(self, rows: int) -> np.ndarray:
        """True for one row of each choice: the slowest, which has frames if any has."""
        return np.arange(rows) % self.choices == self.factors.argmin() % self.choices

    def drawn(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        """In place of each row, the one of its choice that this draw of it plays."""
        if self.choices == 1:
            return rows
        firsts = rows - rows % self.choices
        (chance,) = rng.uniform(draw_keys(self._seed, epoch, firsts, draws), "speed", 1)
        return firsts + (chance * self.choices).astype(rows.dtype)

    def in_play(self, is_served: np.ndarray) -> np.ndarray:
        """True for the served samples, and for one of each choice that has none of those."""
        idle = ~is_served.reshape(-1, self.choices).any(axis=1)
        return is_served | (self.stands_for_all(len(is_served)) & idle.repeat(self.choices))
