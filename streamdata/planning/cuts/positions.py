"""`positions`: some frames are items. The plan knows how many, and the data says which.

A planned chunk holds its item's number in place of a frame: first come the frames that are always
kept, and then the others that were picked. Weighted sampling picks for itself, among all others.
"""

import numpy as np
import pyarrow as pa

from streamdata import rng
from streamdata.batch.records import draw_keys
from streamdata.config.settings import Config
from streamdata.errors import ConfigError
from streamdata.format import Frames
from streamdata.planning import selection
from streamdata.planning.cuts.frames import FrameCut
from streamdata.planning.lengths import Lengths


class PositionCut(FrameCut):
    leaves_out = "positions picks only some frames, so turn it off"

    def __init__(self, lengths: Lengths) -> None:
        super().__init__(lengths)
        settings = lengths.config.positions
        assert settings is not None
        if not (isinstance(field := lengths.schema[settings.keep], Frames) and field.shape == ()):
            raise ConfigError(
                f"positions.keep needs one number for each frame, but {settings.keep!r} is {field}."
            )
        counts = selection.column(lengths.table, settings.count, "positions.count")
        is_count = pa.types.is_integer(counts.type)
        kept = self.kept.numbers("always kept", counts, -1) if is_count else -self.frames
        wrong = self.kept.first(
            "no count", lambda at: (kept[at] < 0) | (kept[at] > self.frames[at])
        )
        if wrong is not None:
            raise ConfigError(
                f"positions.count needs a count of frames in {settings.count!r}, but sample "
                f"{lengths.sample_id(wrong)!r} has {counts[wrong].as_py()!r}."
            )
        self._kept, self._rest, self.inputs = kept, settings.rest, (kept,)
        self.buckets = not self._config.offsets  # It changes only the order, which states rely on.

    @staticmethod
    def field_to_read(config: Config) -> str | None:
        return config.positions.keep if config.positions else None

    def counts(self, rows: np.ndarray, draws: np.ndarray, epoch: int) -> np.ndarray:
        kept, keys = self._kept[rows], draw_keys(self._config.seed, epoch, rows, draws)
        return kept + self._picked(self.frames[rows] - kept, keys)

    def most_chunks(self, rows: np.ndarray) -> np.ndarray:
        kept = self._kept[rows]
        return kept + np.ceil((self.frames[rows] - kept) * self._rest).astype(np.int64)

    def estimates(self, at: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        kept = self._kept[at]
        return kept + (self.frames[at] - kept) * self._rest, np.ones(len(kept))

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([self._kept, self.frames - self._kept], axis=1), np.array([1, self._rest])

    def settle(
        self, chunks: np.ndarray, values: np.ndarray, damaged: np.ndarray, epoch: int
    ) -> np.ndarray:
        samples, keep = chunks["sample"], values > 0
        kept, frames = keep.sum(axis=1), self.frames[samples]
        if (wrong := (kept != self._kept[samples]) & ~damaged).any():
            at = int(wrong.argmax())
            sample_id = self._table["sample_id"][int(samples[at])].as_py()
            raise ConfigError(
                f"positions.count says that sample {sample_id!r} keeps {self._kept[samples[at]]} "
                f"frames, but {self.reads!r} marks {kept[at]}. Name the column that counts them."
            )
        places = numbers = chunks["begin"]
        if not selection.is_weighted(self._config):
            keys = draw_keys(self._config.seed, epoch, samples, chunks["draw"])
            others = self._among_others(numbers, kept, np.maximum(frames - kept, 1), keys)
            places = np.where(numbers < kept, numbers, kept + others)
        kept_first = np.argsort(~keep, axis=1, kind="stable")
        settled = chunks.copy()
        self.place(settled, kept_first[np.arange(len(chunks)), places], epoch)
        return settled

    def _picked(self, others: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """How many of the frames that are not always kept are taken this epoch."""
        return (others * self._rest + rng.uniform(keys, "positions", 1)[0]).astype(np.int64)

    def _among_others(
        self, numbers: np.ndarray, kept: np.ndarray, others: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """Which of its sample's other frames each item is.

        One is picked from each of equal stretches of them, which are turned by a random amount. So
        each has the same chance, and none is picked twice.
        """
        stretches, stretch = np.maximum(self._picked(others, keys), 1), numbers - kept
        low, high = (stretch * others) // stretches, ((stretch + 1) * others) // stretches
        turn = rng.below(rng.fold(keys, -1), others)
        return (low + rng.below(rng.fold(keys, numbers), high - low) + turn) % others
