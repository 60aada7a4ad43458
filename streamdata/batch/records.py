"""A chunk's record, and the keys of its random draws."""

import numpy as np

from streamdata import rng

# The model is fed frames `start` to `end`, and is scored from `begin` on. `draw` tells apart the
# copies of a sample that was drawn more than once, and `excerpt` those chunks of one draw that may
# have the same `begin`: it is a clip's or a window's number, or else 0. Under `spans` it also
# tells the row.
CHUNK = np.dtype(
    [(name, np.int32) for name in ("sample", "draw", "start", "begin", "end", "excerpt")]
)


def draw_keys(seed: int, epoch: int, samples: np.ndarray, draws: np.ndarray) -> np.ndarray:
    return rng.fold(rng.root(seed, epoch), draws.astype(np.int64) << 32 | samples)


def chunk_keys(seed: int, epoch: int, chunks: np.ndarray) -> np.ndarray:
    places = chunks["excerpt"].astype(np.int64) << 32 | chunks["begin"]
    return rng.fold(draw_keys(seed, epoch, chunks["sample"], chunks["draw"]), places)


def fed_lengths(chunks: np.ndarray) -> np.ndarray:
    """Each chunk's frames: its scored ones, and the context before them."""
    return chunks["end"] - chunks["start"]
